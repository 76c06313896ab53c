"""What all scenarios share: the choice of training and evaluation examples."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cl_runner.basics.seeds import Seeds
from cl_runner.data import Dataset, Split, stratified_split
from cl_runner.scenarios.task import Task

VALIDATION_FRACTION = 0.1


@dataclass(frozen=True)
class Source:
    dataset: Dataset
    seeds: Seeds
    device: torch.device
    tune: bool = False  # score on held-out training data, and never load the test data


class Scenario(ABC):
    head_per_task = False  # if so, predict is told the task
    num_tasks: int
    num_outputs: int

    def __init__(self, source: Source, train_per_class: int | None) -> None:
        self._source = source
        labels = source.dataset.train.y
        rows, self._held_out = torch.arange(len(labels)), torch.arange(0)
        if source.tune:
            generator = source.seeds.generator("validation")
            rows, self._held_out = stratified_split(labels, VALIDATION_FRACTION, generator)
        rows = rows[torch.randperm(len(rows), generator=source.seeds.generator("subset"))]
        self._rows_by_class = [
            rows[labels[rows] == label][:train_per_class]
            for label in range(source.dataset.num_classes)
        ]

    @abstractmethod
    def task_size(self, index: int) -> int:
        """The number of training examples."""

    @abstractmethod
    def task(self, index: int) -> Task: ...

    @abstractmethod
    def evaluation_data(self, index: int) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def competing_outputs(self, index: int, after: int) -> slice:
        """Where the prediction is looked for on task `index`, once task `after` is learned."""

    @cached_property
    def evaluation_split(self) -> Split:
        dataset = self._source.dataset
        return dataset.train.take(self._held_out) if self._source.tune else dataset.load_test()

    def _on_device(self, split: Split) -> tuple[Tensor, Tensor]:
        device = self._source.device
        return self._source.dataset.inputs(split.x.to(device)), split.y.to(device)
