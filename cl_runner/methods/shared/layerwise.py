"""The step that OWM, AOP and GPM share: each layer's gradient G becomes G·P."""

import logging
from typing import Any, ClassVar

import torch
from torch import Tensor

from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.projection.gradients import factored_layers
from cl_runner.projection.layerwise.layers import (
    as_matrix,
    as_weights,
    input_rows,
    layers_of,
    weights_of,
    width_of,
)
from cl_runner.projection.network import Network
from cl_runner.projection.taps import Tap, tapping
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch

log = logging.getLogger(__name__)


class Layerwise(Method):
    """A linear layer's gradient is δᵀx, so G·P is δᵀ(xP), and G is never formed."""

    transient: ClassVar[tuple[str, ...]] = ("layers", "factored", "unprotected")

    def __init__(self, setup: Setup, clip_norm: float | None, bytes_per_entry: int) -> None:
        super().__init__(setup)
        shared = self.shared_parameters()
        self.layers = list(layers_of(self.model, shared.values()).values())
        if not self.layers:
            raise UserError("The tasks share no nn.Linear or nn.Conv2d layer to protect.")
        covered = {weights for layer in self.layers for weights in weights_of(layer)}
        self.unprotected = {name: each for name, each in shared.items() if each not in covered}
        self.clip_norm = clip_norm
        size = bytes_per_entry * sum(width_of(layer) ** 2 for layer in self.layers)
        advice = "It grows with the square of a layer's inputs: use smaller images, or features."
        setup.budget.reserve(size, "The projector", advice)

    def project_inputs(self, index: int, rows: Tensor, batch: Batch) -> Tensor:
        """xP, for the inputs of linear layer number `index`."""
        raise NotImplementedError

    def project_gradient(
        self, index: int, gradient: Tensor, calls: list[Tap], progress: Tensor
    ) -> Tensor:
        """G·P, for a convolution or any other layer whose gradient is not one product."""
        raise NotImplementedError

    def learn(self, task: Task) -> None:
        if task.index == 1 and self.unprotected:
            log.warning("No projector covers %s, so they stay fixed.", ", ".join(self.unprotected))
        network = Network(self.model, self.shared_parameters())
        is_known = self.setup.shortcuts.may_rewrite_step
        self.factored = set(factored_layers(network, task.x[:3]) if is_known else ())
        self.fit(task)

    def step(self, batch: Batch) -> Tensor:
        with tapping(self.layers) as taps:
            loss = self.task.loss(self.model(batch.x), batch.y)
        factored = [layer for layer in self.layers if layer in self.factored]
        skipped = {weights for layer in factored for weights in weights_of(layer)}
        whole = [weights for weights in self.optimizer.parameters if weights not in skipped]
        edges: list[Any] = [taps[layer][0].output for layer in factored]
        found = torch.autograd.grad(loss, [*edges, *whole], allow_unused=True)
        deltas = dict(zip(factored, found, strict=False))
        frozen = set(self.unprotected.values() if self.task.index else ())
        gradient = {
            weights: torch.zeros_like(weights) if slope is None or weights in frozen else slope
            for weights, slope in zip(whole, found[len(edges) :], strict=True)
        }

        inputs = {}
        for index, layer in enumerate(self.layers):
            if layer in self.factored:
                rows = input_rows(layer, taps[layer][0].inputs)
                inputs[layer] = self.project_inputs(index, rows, batch)
            else:
                matrix = as_matrix([gradient[weights] for weights in weights_of(layer)])
                matrix = self.project_gradient(index, matrix, taps[layer], batch.progress)
                gradient.update(zip(weights_of(layer), as_weights(layer, matrix), strict=True))

        if self.clip_norm is not None:
            squares = [slope.square().sum() for slope in gradient.values()]
            for layer, delta in deltas.items():  # ‖δᵀx‖² = Σ (δδᵀ ∘ xxᵀ)
                squares.append(((delta @ delta.T) * (inputs[layer] @ inputs[layer].T)).sum())
            scale = (self.clip_norm / torch.stack(squares).sum().abs().sqrt()).clamp(max=1)
            gradient = {weights: slope * scale for weights, slope in gradient.items()}
            deltas = {layer: delta * scale for layer, delta in deltas.items()}

        for layer, delta in deltas.items():
            gradient[layer.weight] = delta.T @ inputs[layer][:, : layer.in_features]
            if layer.bias is not None:
                gradient[layer.bias] = delta.T @ inputs[layer][:, -1]
        self.optimizer.update([gradient[weights] for weights in self.optimizer.parameters])
        return loss
