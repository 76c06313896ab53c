"""Scenarios that deal the classes out to the tasks."""

from typing import Literal

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count
from cl_runner.data import Label
from cl_runner.errors import UserError
from cl_runner.scenarios.scenario import Scenario, Source

ClassOrder = Literal["natural", "shuffled"] | list[int | str]


class TaskIncremental(Scenario):
    """A head a task. The heads are rows of one output layer, and a mask picks among them."""

    kind = "task_il"

    def __init__(
        self,
        source: Source,
        classes_per_task: Count,
        num_tasks: Count | None,
        train_per_class: Count | None,
        class_order: ClassOrder,
    ) -> None:
        if classes_per_task == 1:
            raise UserError(
                "scenario=task_il needs scenario.classes_per_task of 2 or more: a head with one "
                "class is always right. scenario=class_il takes 1."
            )
        order = _ordered(source, class_order)
        tasks = _dealt(order, classes_per_task)
        if reaches_a_lone_class(len(order), classes_per_task, num_tasks):
            tasks[-2:] = [tasks[-2] + tasks[-1]]
        super().__init__(source, _first(tasks, num_tasks), train_per_class)


class ClassIncremental(Scenario):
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
        tasks = _dealt(_ordered(source, class_order), classes_per_task)
        super().__init__(source, _first(tasks, num_tasks), train_per_class)
        self._loss_over = loss_over

    def _competes_in_loss(self, index: int) -> Tensor | None:
        is_seen = torch.arange(self.num_outputs) < self._outputs[index].stop
        return is_seen.expand(self.num_outputs, -1) if self._loss_over == "seen" else None


def reaches_a_lone_class(num_classes: int, classes_per_task: int, num_tasks: int | None) -> bool:
    """Whether the last task that is asked for would be left with a single class."""
    is_reached = num_tasks is None or num_tasks * classes_per_task >= num_classes
    return is_reached and num_classes % classes_per_task == 1


def _ordered(source: Source, class_order: ClassOrder) -> list[Label]:
    labels = source.labels
    if class_order == "natural":
        return labels
    if class_order == "shuffled":
        order = torch.randperm(len(labels), generator=source.seeds.generator("classes")).tolist()
    else:
        order = source.class_indices("scenario.class_order", class_order)
    return [labels[each] for each in order]


def _dealt(order: list[Label], per_task: int) -> list[list[Label]]:
    if per_task > len(order):
        raise UserError(
            f"scenario.classes_per_task={per_task} is more than the {len(order)} classes that "
            "there are."
        )
    return [order[start : start + per_task] for start in range(0, len(order), per_task)]


def _first(tasks: list[list[Label]], num_tasks: int | None) -> list[list[Label]]:
    if (num_tasks or 0) > len(tasks):
        raise UserError(
            f"scenario.num_tasks={num_tasks} is more than the {len(tasks)} tasks that "
            f"{sum(map(len, tasks))} classes give at this scenario.classes_per_task. The last of "
            f"them has {len(tasks[-1])}."
        )
    return tasks[:num_tasks]
