"""Learning without Forgetting (Li and Hoiem 2016, arXiv:1606.09282)."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from cl_runner.basics.ranges import NonNegative, Positive
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.methods.shared.distillation import Teacher, distillation_loss
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch


class LwF(Method):
    """LwF: while learning a task, keep the old classes' outputs on its data as they were.

    Let z be the old classes' logits, and z* their values before the task. The loss is

        CE(new task) + λ · CE(softmax(z / T), softmax(z* / T)),

    where CE is the cross-entropy. No examples are stored.

    The new outputs get no warm-up, and the network does not grow, whereas the AOP paper's LwF gains
    100 hidden units for each task. With `per_task`, a last task of one class is not learned.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        softmax: `per_task` gives each task's outputs their own softmax and distillation term, as
            in the paper. `shared` has one softmax over all classes, for tasks of a single class.
        strength: The weight λ of the distillation loss.
        temperature: The temperature T of distillation. A higher one softens the targets.

    Example:
        cl-runner method=lwf scenario=task_il method.strength=2
    """

    static_step = True
    caches_stem = True
    transient = ("teacher",)

    def __init__(
        self,
        setup: Setup,
        softmax: Literal["per_task", "shared"],
        strength: NonNegative,
        temperature: Positive,
    ) -> None:
        super().__init__(setup)
        self.per_task = softmax == "per_task" or setup.head_per_task
        self.strength, self.temperature = strength, temperature
        self.old_heads: list[tuple[int, int]] = []  # the outputs that form each softmax

    def learn(self, task: Task) -> None:
        if self.per_task and task.index == 0 and len(task.classes) == 1:
            raise UserError(
                "method.softmax=per_task learns nothing from tasks of one class, as a softmax of "
                "one output is always 1. Use method.softmax=shared."
            )
        if self.old_heads:
            self.teacher = Teacher(self.setup, self.model, task.x)
        self.fit(task)
        if self.per_task:
            # Permuted tasks all have the same outputs, which count once.
            self.old_heads = sorted({*self.old_heads, (task.classes.start, task.classes.stop)})
        else:
            self.old_heads = [(0, task.num_seen)]

    def after_new_outputs(self, num_old: int) -> None:
        if self.setup.fewest_classes == 1:  # A softmax of one output would learn nothing.
            self.per_task, self.old_heads = False, [(0, num_old)]

    def step(self, batch: Batch) -> Tensor:
        logits, new = self.model(batch.x), self.task.classes
        if self.per_task:
            loss = F.cross_entropy(logits[:, new.start : new.stop], batch.y - new.start)
        else:
            loss = self.task.loss(logits, batch.y)
        if self.old_heads:
            old = self.teacher(batch)
        for start, stop in self.old_heads:
            drift = distillation_loss(logits[:, start:stop], old[:, start:stop], self.temperature)
            loss = loss + self.strength * drift
        return self.optimizer.minimize(loss)
