"""GPM (Saha et al. 2021): each layer learns only outside the main subspace of its past inputs."""

import math

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count, Share
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.layerwise import Layerwise
from cl_runner.projection.layerwise.layers import input_rows
from cl_runner.projection.layerwise.subspace import Subspace, input_moments
from cl_runner.projection.taps import Tap
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch


class GPM(Layerwise):
    static_step = True
    caches_stem = True
    transient = (*Layerwise.transient, "projected_data")

    def __init__(
        self, setup: Setup, threshold: Share, first_threshold: Share, num_examples: Count
    ) -> None:
        # The moments and their decomposition, in float64.
        super().__init__(setup, clip_norm=None, bytes_per_entry=6 * 8)
        size = 2 * 4 * setup.largest_task * math.prod(setup.input_shape)  # x with its 1, and xP
        setup.budget.reserve(size, "GPM's projected data", "Lower scenario.train_per_class.")
        self.subspaces = [Subspace(layer) for layer in self.layers]
        self.thresholds = [first_threshold] + [threshold] * (len(self.layers) - 1)
        self.num_examples = num_examples

    def learn(self, task: Task) -> None:
        self.projected_data = self._project_data(task.x)
        super().learn(task)
        if task.is_last:
            return
        with self.setup.loop.stopwatch.phase("basis"):
            generator = self.setup.seeds.generator("basis", task.index)
            rows = torch.randperm(len(task), generator=generator)[: self.num_examples]
            moments = input_moments(self.model, self.layers, task.x[rows])
            for index, subspace in enumerate(self.subspaces):
                subspace.extend(moments[index], self.thresholds[index])

    def project_inputs(self, index: int, rows: Tensor, batch: Batch) -> Tensor:
        if index == 0 and self.projected_data is not None:
            return self.projected_data.index_select(0, batch.rows)
        return self.subspaces[index](rows)

    def project_gradient(
        self, index: int, gradient: Tensor, calls: list[Tap], progress: Tensor
    ) -> Tensor:
        return self.subspaces[index](gradient)

    def _project_data(self, x: Tensor) -> Tensor | None:
        """A first layer that reads the data itself has the same xP in every epoch."""
        first = self.layers[0]
        if first is self.setup.shortcuts.input_layer(self.model, x):
            return self.subspaces[0](input_rows(first, x.flatten(1)))
        return None
