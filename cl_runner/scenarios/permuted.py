"""Domain-incremental learning: the same classes under another order of the inputs."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count
from cl_runner.scenarios.codec import permute
from cl_runner.scenarios.scenario import Scenario, Source
from cl_runner.scenarios.task import Task


class Permuted(Scenario):
    """All tasks share one head and one subset of the data. The first is not permuted.

    This is no `transform`: it comes after normalising, so that the padding moves with the pixels
    and each feature keeps its own statistics.
    """

    kind = "domain_il"

    def __init__(self, source: Source, num_tasks: Count, train_per_class: Count | None) -> None:
        super().__init__(source, [source.labels] * num_tasks, train_per_class)

    def task(self, index: int) -> Task:
        task = super().task(index)
        return replace(task, x=permute(task.x, self.codec.permutations[index]))

    def evaluation_data(self, index: int) -> tuple[Tensor, Tensor]:
        x, y = super().evaluation_data(0)  # one copy serves all tasks
        return permute(x, self.codec.permutations[index]), y

    def _permutations(self) -> list[Tensor | None]:
        size, seeds = math.prod(self.source.dataset.input_shape[-2:]), self.source.seeds
        return [
            torch.randperm(size, generator=seeds.generator("permutation", index)) if index else None
            for index in range(self.num_tasks)
        ]
