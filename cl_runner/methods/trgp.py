"""TRGP (Lin, Yang, Fan and Zhang 2022): GPM, in which a task may rescale frozen weights."""

from typing import Any

import torch
from torch import Tensor, nn

from cl_runner.basics.ranges import Count, Fraction
from cl_runner.methods.base import Setup
from cl_runner.methods.gpm import GPM
from cl_runner.methods.shared.branches import branching
from cl_runner.projection.examples import sample_rows
from cl_runner.projection.layerwise import gpm
from cl_runner.projection.layerwise.base import Memory
from cl_runner.projection.layerwise.inputs import ROUNDING, Inputs
from cl_runner.projection.layerwise.layers import Layer, declared_layers
from cl_runner.projection.network import allowing_backward
from cl_runner.scenarios import Task

Scalings = dict[str, dict[int, Tensor]]  # Qⱼ − I, by the layer's name and j


class TaskBases(gpm.GPM):
    """A GPM guard that also keeps the basis of the latest task alone, as "latest"."""

    def _extended(self, layer: Layer, inputs: Inputs, threshold: float) -> Memory:
        """Choose this task's basis from M's columns and from new directions, by their energy."""
        basis = self._basis(layer)
        values, vectors = inputs.spectrum_outside(basis)
        energies, order = torch.cat([inputs.energy_along(basis), values.flip(0)]).sort(stable=True)
        chosen = order[energies.cumsum(0) > max(1 - threshold, ROUNDING) * inputs.energy]
        old = chosen[chosen < basis.shape[1]]
        extended = gpm.with_columns(basis, vectors.flip(1)[:, : len(chosen) - len(old)])
        latest = torch.cat([basis[:, old], extended[:, basis.shape[1] :]], dim=1)
        return {"basis": extended, "latest": latest}


class TRGP(GPM):
    """Trains as GPM does, and lets each task rescale the weights that similar old tasks froze.

    Task j has a basis Bⱼ of each layer's inputs, within GPM's M. A later task runs the layer with

        W + Σⱼ W·Bⱼ·(Qⱼ − I)·Bⱼᵀ,

    and learns its own square matrices Qⱼ. The sum is over its trust region, which holds the old
    tasks that are most like it. Training never changes W·Bⱼ, so the old tasks stay as they are.

    It must be told the task at test time, even with one head, and its state grows with the tasks.
    It acts on `nn.Linear` and `nn.Conv2d`.

    It departs from the authors' code as `method=gpm` does, and in two more ways. The strongest new
    direction enters M, which an off-by-one error prevents in their code. A task's inputs are
    collected with its scalings in place.

    Args:
        setup: The model and the training settings, which the runner supplies.
        trust: An old task can enter a layer's trust region if its basis holds more than this share
            of the length of the new task's gradient.
        region_size: The most old tasks in a layer's trust region.
        num_examples: The number of each task's examples from which its basis and that gradient are
            found.
        **guard_settings: The other arguments of `cl_runner.projection.GPM`.

    Example:
        cl-runner method=trgp method.trust=0.3
    """

    guard_class = TaskBases
    scenarios = ("task_il", "permuted", "rotated", "domain_il")
    needs_task = True
    static_step = True
    caches_stem = True
    predicts_with = ("bases", "scalings")
    unchanged_by_steps = ("guard", "bases", "scalings")
    transient = ("branches",)

    def __init__(
        self,
        setup: Setup,
        trust: Fraction,
        region_size: Count,
        num_examples: Count,
        **guard_settings: Any,
    ) -> None:
        super().__init__(setup, num_examples=num_examples, **guard_settings)
        self.trust, self.region_size, self.num_examples = trust, region_size, num_examples
        self.bases: list[dict[str, Tensor]] = []  # Bⱼᵀ, by j and the layer's name
        self.scalings: list[Scalings] = []  # by task
        square_bytes = sum(4 * layer.width**2 for layer in self._layers())
        most = setup.num_tasks * (1 + region_size) * square_bytes
        setup.budget.reserve(most, "The tasks' bases and scalings", "Lower method.region_size.")

    def learn(self, task: Task) -> None:
        scalings = self._trust_regions(task) if task.index else {}
        self.branches = self._branches(scalings)
        with branching(self.model, self.branches):
            super().learn(task)
        learned = {
            name: {j: scaling.detach() for j, scaling in region.items()}
            for name, region in scalings.items()
        }
        self.scalings = [*self.scalings, learned]

    def consolidate(self, task: Task) -> None:
        super().consolidate(task)
        memories = self.guard.memory.items()
        latest = {name: memory["latest"].T.contiguous() for name, memory in memories}
        self.bases = [*self.bases, latest]

    def consolidate_last(self, task: Task) -> None:
        with branching(self.model, self.branches):
            self.consolidate(task)

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        assert task is not None
        with branching(self.model, self._branches(self.scalings[task])):
            return self.model(x)

    def _trust_regions(self, task: Task) -> Scalings:
        """Return a zero Qⱼ − I for the tasks j with the largest ‖G·Bⱼ‖ above trust·‖G‖ (Def. 1)."""
        projected = [layer.wiring for layer in self.guard.layers]
        layers = [layer for layer in self._layers() if layer.wiring in projected]
        regions: Scalings = {}
        for layer, gradient in zip(layers, self._gradients(task, layers), strict=True):
            bases = {j: each[layer.name] for j, each in enumerate(self.bases) if layer.name in each}
            norms = {j: float((gradient @ basis.T).norm()) for j, basis in bases.items()}
            nearest = sorted(norms, key=lambda j: -norms[j])[: self.region_size]
            regions[layer.name] = {
                j: nn.Parameter(gradient.new_zeros(len(bases[j]), len(bases[j])))
                for j in nearest
                if norms[j] > self.trust * gradient.norm()
            }
        return regions

    def _gradients(self, task: Task, layers: list[Layer]) -> list[Tensor]:
        """Return each layer's gradient G on a sample of the task."""
        if not layers:
            return []
        generator = self.setup.seeds.generator("trust region", task.index)
        rows = sample_rows(len(task), self.num_examples, generator).to(task.y.device)
        sums = [layer.zeros(layer.outputs, layer.width) for layer in layers]
        parameters = [each for layer in layers for each in layer.parameters]
        for part in rows.split(self.guard.pass_size(self.setup.input_shape)):
            with allowing_backward(self.model.modules()):
                loss = task.loss(self.model(task.x[part]), task.y[part], reduction="sum")
            slopes = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
            for total, layer in zip(sums, layers, strict=True):
                total += layer.as_matrix([next(slopes) for _ in layer.parameters])
        return sums

    def _branches(self, scalings: Scalings) -> list[tuple[Layer, list[Tensor]]]:
        branches = []
        for layer in self._layers():
            for j, scaling in scalings.get(layer.name, {}).items():
                basis = self.bases[j][layer.name]
                branches.append((layer, [basis, scaling, layer.matrix() @ basis.T]))
        return branches

    def _layers(self) -> list[Layer]:
        """Return the layers that can be rescaled. Others, as in attention, get GPM alone."""
        return declared_layers(self.model, self.guard.candidates())
