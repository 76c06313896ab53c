"""Scenarios that deal the classes out to the tasks."""

import math
from typing import Literal

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count
from cl_runner.errors import UserError
from cl_runner.scenarios.scenario import Scenario, Source
from cl_runner.scenarios.task import MASKED, Task

ClassOrder = Literal["natural", "shuffled"] | list[int | str]


class _SplitClasses(Scenario):
    def __init__(
        self,
        source: Source,
        classes_per_task: Count,
        num_tasks: Count | None,
        train_per_class: Count | None,
        class_order: ClassOrder,
    ) -> None:
        super().__init__(source, train_per_class)
        if self.head_per_task and classes_per_task == 1:
            raise UserError(
                "scenario=task_il needs scenario.classes_per_task of 2 or more: a head with one "
                "class is always right. scenario=class_il takes 1."
            )
        order = _ordered_classes(class_order, source)
        if classes_per_task > len(order):
            raise UserError(
                f"scenario.classes_per_task={classes_per_task} is more than the {len(order)} "
                "classes that there are."
            )
        most = math.ceil(len(order) / classes_per_task)
        if (num_tasks or most) > most:
            raise UserError(
                f"scenario.num_tasks={num_tasks} is more than the {most} tasks that {len(order)} "
                f"classes give at scenario.classes_per_task={classes_per_task}."
            )
        self.num_tasks, self._per_task = num_tasks or most, classes_per_task
        self._order = order[: self.num_tasks * classes_per_task]
        self.num_outputs = len(self._order)
        self._output_of_class = torch.full((source.dataset.num_classes,), -1)
        self._output_of_class[self._order] = torch.arange(self.num_outputs)
        self._evaluation_data: dict[int, tuple[Tensor, Tensor]] = {}

    def task_size(self, index: int) -> int:
        return len(self._rows(index))

    def task(self, index: int) -> Task:
        x, y = self._on_device(self._source.dataset.train.take(self._rows(index)))
        competes = self._competes_in_loss(index)
        return Task(
            index=index,
            is_last=index + 1 == self.num_tasks,
            x=x,
            y=self._output_of_class.to(y.device)[y],
            classes=self._classes(index),
            outputs=self.competing_outputs(index, index),
            _masks=None if competes is None else torch.where(competes, 0.0, MASKED).to(y.device),
        )

    def evaluation_data(self, index: int) -> tuple[Tensor, Tensor]:
        if index not in self._evaluation_data:
            outputs, classes = self._output_of_class[self.evaluation_split.y], self._classes(index)
            rows = (outputs >= classes.start) & (outputs < classes.stop)
            if not rows.any():
                names = [self._source.dataset.class_names[self._order[each]] for each in classes]
                raise UserError(f"Task {index + 1} ({', '.join(names)}) has no examples to score.")
            x, y = self._on_device(self.evaluation_split.take(rows))
            self._evaluation_data[index] = x, outputs[rows].to(y.device)
        return self._evaluation_data[index]

    def _competes_in_loss(self, index: int) -> Tensor | None:
        """Entry (c, o) says whether output o competes for an example of class c. None: all do."""
        return None

    def _classes(self, index: int) -> range:
        return range(index * self._per_task, min((index + 1) * self._per_task, self.num_outputs))

    def _rows(self, index: int) -> Tensor:
        return torch.cat([self._rows_by_class[self._order[each]] for each in self._classes(index)])


class TaskIncremental(_SplitClasses):
    """A head a task. The heads are rows of one output layer, and a mask picks among them."""

    head_per_task = True

    def competing_outputs(self, index: int, after: int) -> slice:
        return slice(self._classes(index).start, self._classes(index).stop)

    def _competes_in_loss(self, index: int) -> Tensor:
        head = torch.arange(self.num_outputs) // self._per_task
        return head[:, None] == head


class ClassIncremental(_SplitClasses):
    """One head. A prediction is one of all the classes seen so far."""

    def __init__(
        self,
        source: Source,
        classes_per_task: Count,
        num_tasks: Count | None,
        train_per_class: Count | None,
        class_order: ClassOrder,
        loss_over: Literal["all", "seen"],
    ) -> None:
        super().__init__(source, classes_per_task, num_tasks, train_per_class, class_order)
        self._loss_over = loss_over

    def competing_outputs(self, index: int, after: int) -> slice:
        return slice(0, self._classes(after).stop)

    def _competes_in_loss(self, index: int) -> Tensor | None:
        is_seen = torch.arange(self.num_outputs) < self._classes(index).stop
        return is_seen.expand(self.num_outputs, -1) if self._loss_over == "seen" else None


def _ordered_classes(class_order: ClassOrder, source: Source) -> list[int]:
    names = source.dataset.class_names
    if class_order == "natural":
        return list(range(len(names)))
    if class_order == "shuffled":
        return torch.randperm(len(names), generator=source.seeds.generator("classes")).tolist()
    given = [str(name) for name in class_order]
    for name in given:
        if name not in names:
            known = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
            raise UserError(f"scenario.class_order names {name}, but the classes are {known}.")
        if given.count(name) > 1:
            raise UserError(f"scenario.class_order names {name} more than once.")
    return [names.index(name) for name in given]
