"""Domain-incremental learning: the same classes under another order of the inputs."""

from functools import cached_property

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count
from cl_runner.scenarios.scenario import Scenario, Source
from cl_runner.scenarios.task import Task


class Permuted(Scenario):
    """All tasks share one head and one subset of the data. The first is not permuted."""

    def __init__(self, source: Source, num_tasks: Count, train_per_class: Count | None) -> None:
        super().__init__(source, train_per_class)
        self.num_tasks, self.num_outputs = num_tasks, source.dataset.num_classes
        self._rows = torch.cat(self._rows_by_class)

    def task_size(self, index: int) -> int:
        return len(self._rows)

    def task(self, index: int) -> Task:
        x, y = self._on_device(self._source.dataset.train.take(self._rows))
        return Task(
            index=index,
            is_last=index + 1 == self.num_tasks,
            x=self._permute(x, index),
            y=y,
            classes=range(self.num_outputs),
            outputs=self.competing_outputs(index, index),
            _masks=None,
        )

    def evaluation_data(self, index: int) -> tuple[Tensor, Tensor]:
        x, y = self._unpermuted
        return self._permute(x, index), y

    def competing_outputs(self, index: int, after: int) -> slice:
        return slice(0, self.num_outputs)

    @cached_property
    def _unpermuted(self) -> tuple[Tensor, Tensor]:
        return self._on_device(self.evaluation_split)

    def _permute(self, x: Tensor, index: int) -> Tensor:
        """Pixels move, each with all its channels."""
        if index == 0:
            return x
        positions = x.flatten(2) if x.ndim == 4 else x
        generator = self._source.seeds.generator("permutation", index)
        order = torch.randperm(positions.shape[-1], generator=generator).to(x.device)
        return positions.gather(-1, order.expand_as(positions)).view_as(x)
