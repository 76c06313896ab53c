"""OWM, AOP and GPM in a user's own loop. They protect each linear and convolutional layer."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cl_runner.projection.guard import Guard, require_choice, require_positive
from cl_runner.projection.layerwise.layers import as_matrix, as_weights, layers_of, weights_of
from cl_runner.projection.layerwise.recursive import AlphaRule, projectors
from cl_runner.projection.layerwise.subspace import Subspace, input_moments
from cl_runner.projection.taps import tapping


class LayerGuard(Guard):
    def __init__(self, model: nn.Module, parameters: Iterable[Tensor] | None, seed: int) -> None:
        super().__init__(model, parameters, seed)
        self._layers = list(layers_of(model, self._protected.values()).values())
        if not self._layers:
            raise ValueError("There is no nn.Linear or nn.Conv2d layer to protect.")
        covered = {weights for layer in self._layers for weights in weights_of(layer)}
        if others := [name for name, each in self._protected.items() if each not in covered]:
            warnings.warn(
                f"{type(self).__name__} cannot protect {', '.join(others)}.", stacklevel=3
            )
        self._protected = {name: each for name, each in self._protected.items() if each in covered}
        self._anchors: list[Tensor] = []  # none until there is a task to protect

    def _set_anchors(self) -> None:
        self._anchors = [as_matrix(weights_of(layer)).detach().clone() for layer in self._layers]

    @torch.no_grad()
    def _project(self, projections: Sequence[Callable[[Tensor], Tensor]]) -> None:
        """W ← W₀ + (W − W₀)·P"""
        for layer, anchor, project in zip(self._layers, self._anchors, projections, strict=False):
            matrix = anchor + project(as_matrix(weights_of(layer)) - anchor)
            for weights, values in zip(weights_of(layer), as_weights(layer, matrix), strict=True):
                weights.copy_(values)


class OWM(LayerGuard):
    """Damps each layer's updates along its past inputs (Zeng et al. 2019).

    The projector changes only in `consolidate`, as in Eq. 11 of Guo et al. 2022. It is soft, so it
    acts on each step's own displacement: projecting the whole again would shrink it again.
    """

    def __init__(
        self,
        model: nn.Module,
        alpha: float = 1.0,
        *,
        alpha_rule: AlphaRule = "constant",
        parameters: Iterable[Tensor] | None = None,
    ) -> None:
        super().__init__(model, parameters, seed=0)
        require_positive(alpha=alpha)
        require_choice("alpha_rule", alpha_rule, AlphaRule)
        self._projectors = nn.ModuleList(projectors(self._layers, alpha_rule, alpha))
        self._is_active = False

    @torch.no_grad()
    def _consolidate(self, batches: Iterator[tuple[Tensor, Tensor]], outputs: slice) -> None:
        # The annealed rules need the number of batches, which a loader may not know.
        inputs = [x.cpu() for x, _ in batches]
        updated: Any = copy.deepcopy(self._projectors).to(self._layers[0].weight)
        for position, x in enumerate(inputs):
            with tapping(self._layers) as taps:
                self._model(x.to(self._device))
            progress = torch.tensor(position / len(inputs), device=self._device)
            for layer, projector in zip(self._layers, updated, strict=True):
                for call in taps[layer]:
                    projector.absorb(layer, call.inputs, progress)
        self._projectors, self._is_active = updated, True

    def _before_step(self) -> None:
        if self._is_active:
            self._set_anchors()

    def _after_step(self) -> None:
        if self._is_active:
            self._project(list(self._projectors))

    def _state(self) -> dict[str, Any]:
        return {"projectors": dict(self._projectors.state_dict()), "is_active": self._is_active}

    def _load(self, state: dict[str, Any]) -> None:
        self._projectors = copy.deepcopy(self._projectors).to(self._layers[0].weight)
        self._projectors.load_state_dict(state["projectors"])
        self._is_active = state["is_active"]


class AOP(OWM):
    """OWM with an α that follows each batch's inputs (Guo et al. 2022)."""

    def __init__(
        self,
        model: nn.Module,
        alpha: float = 1.0,
        *,
        alpha_rule: AlphaRule = "eq10",
        parameters: Iterable[Tensor] | None = None,
    ) -> None:
        super().__init__(model, alpha, alpha_rule=alpha_rule, parameters=parameters)


class GPM(LayerGuard):
    """Bars each layer's updates from the main subspace of its past inputs (Saha et al. 2021)."""

    def __init__(
        self,
        model: nn.Module,
        threshold: float = 0.99,
        *,
        num_examples: int = 300,
        parameters: Iterable[Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(model, parameters, seed)
        require_positive(threshold=threshold, num_examples=num_examples)
        if threshold > 1:
            raise ValueError(f"threshold is a share, up to 1, not {threshold}.")
        self._threshold, self._num_examples = threshold, num_examples
        self._subspaces = [Subspace(layer) for layer in self._layers]

    def _consolidate(self, batches: Iterator[tuple[Tensor, Tensor]], outputs: slice) -> None:
        x, _ = self._sample(batches, self._num_examples)
        moments = input_moments(self._model, self._layers, x)
        for layer, subspace, moment in zip(self._layers, self._subspaces, moments, strict=True):
            subspace.basis = subspace.basis.to(layer.weight)  # the model may have moved
            subspace.extend(moment, self._threshold)
        self._set_anchors()

    def _after_step(self) -> None:
        self._project(self._subspaces)

    def _state(self) -> dict[str, Any]:
        return {"bases": [subspace.basis for subspace in self._subspaces], "anchors": self._anchors}

    def _load(self, state: dict[str, Any]) -> None:
        for subspace, basis in zip(self._subspaces, state["bases"], strict=True):
            subspace.basis = basis.to(self._device)
        self._anchors = [anchor.to(self._device) for anchor in state["anchors"]]
