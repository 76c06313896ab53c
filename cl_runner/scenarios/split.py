"""Scenarios that deal the classes out to the tasks."""

from typing import Literal

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count
from cl_runner.data import Label
from cl_runner.errors import UserError
from cl_runner.scenarios.scenario import Order, Scenario, Source

# Of a list, the last repeats. None: the tasks that the data name.
Sizes = Count | list[Count] | None


class TaskIncremental(Scenario):
    """A head a task. The heads are rows of one output layer, and a mask picks among them."""

    kind = "task_il"

    def __init__(
        self,
        source: Source,
        classes_per_task: Sizes,
        num_tasks: Count | None,
        train_per_class: Count | None,
        class_order: Order,
    ) -> None:
        if 1 in (classes_per_task if isinstance(classes_per_task, list) else [classes_per_task]):
            raise UserError(
                "scenario=task_il needs scenario.classes_per_task of 2 or more: a head with one "
                "class is always right. scenario=class_il takes 1."
            )
        classes, tasks = _dealt(source, classes_per_task, num_tasks, class_order, fewest=2)
        super().__init__(source, classes, train_per_class, tasks)


class ClassIncremental(Scenario):
    """One head. A prediction is one of all the classes seen so far."""

    def __init__(
        self,
        source: Source,
        classes_per_task: Sizes,
        num_tasks: Count | None,
        train_per_class: Count | None,
        class_order: Order,
        loss_over: Literal["all", "seen"],
    ) -> None:
        classes, tasks = _dealt(source, classes_per_task, num_tasks, class_order, fewest=1)
        super().__init__(source, classes, train_per_class, tasks)
        self._loss_over = loss_over

    def _competes_in_loss(self, index: int) -> Tensor | None:
        is_seen = torch.arange(self.num_outputs) < self._outputs[index].stop
        return is_seen.expand(self.num_outputs, -1) if self._loss_over == "seen" else None


def _dealt(
    source: Source, per_task: Sizes, num_tasks: int | None, order: Order, fewest: int
) -> tuple[list[list[Label]], list[Label] | None]:
    """The labels of each task, and the data's names for the tasks if they are the data's."""
    if per_task is None:
        tasks = source.ordered_tasks("scenario.class_order", order, num_tasks)
        return [source.labels_of(task) for task in tasks], tasks
    left = source.ordered("scenario.class_order", order, source.labels, "classes")
    sizes, count = per_task if isinstance(per_task, list) else [per_task], len(left)
    if not 0 < sum(sizes) <= count:
        problem = f"is more than the {count} classes that there are" if sizes else "is empty"
        raise UserError(f"scenario.classes_per_task={per_task} {problem}.")
    classes: list[list[Label]] = []
    while left and len(classes) != num_tasks:
        size = sizes[min(len(classes), len(sizes) - 1)]
        classes, left = [*classes, left[:size]], left[size:]
    if len(classes[-1]) < fewest:
        classes[-2:] = [classes[-2] + classes[-1]]
    if (num_tasks or 0) > len(classes):
        raise UserError(
            f"scenario.num_tasks={num_tasks} is more than the {len(classes)} tasks that {count} "
            f"classes give at this scenario.classes_per_task. The last has {len(classes[-1])}."
        )
    return classes, None
