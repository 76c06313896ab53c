"""Averaged Gradient Episodic Memory (Chaudhry et al. 2019, arXiv:1812.00420)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.replay import Replay, Reservoir, draw_uniformly
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch


def _dot(one: Sequence[Tensor], other: Sequence[Tensor]) -> Tensor:
    return torch.stack([a.flatten() @ b.flatten() for a, b in zip(one, other, strict=True)]).sum()


def project(gradient: Sequence[Tensor], reference: Sequence[Tensor]) -> list[Tensor]:
    """Return g − min(g·r, 0)/‖r‖² · r, treating all the layers as one vector (Eq. 11)."""
    conflict = _dot(gradient, reference).clamp(max=0)
    scale = conflict / _dot(reference, reference).clamp(min=torch.finfo(conflict.dtype).tiny)
    return [g.addcmul(r, scale, value=-1) for g, r in zip(gradient, reference, strict=True)]


class AGEM(Replay):
    """A-GEM: no step may raise the loss on the stored examples, to first order.

    A step computes the gradient g on the batch, and a reference gradient r on the memory. If
    g·r < 0, it follows g − (g·r)/(r·r) · r in place of g (Eq. 11). The stored examples are never
    trained on directly.

    Outside `scenario=online`, the defaults are those of the CF-OGD paper (Lee et al. 2023). Online,
    the reference gradient has 128 or 512 examples. The code that the AOP paper links takes 10, with
    which A-GEM ended little above fine-tuning here.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        memory: `per_task` stores a random sample at the end of each task. `reservoir` keeps one
            uniform sample of all examples so far, and updates it in every step.
        buffer_size: The number of stored examples: for each task with `per_task`, and in all with
            `reservoir`.
        reference_size: The number of stored examples that give the reference gradient, or `all`.

    Example:
        cl-runner method=agem scenario=task_il method.buffer_size=50
    """

    static_step = True
    caches_stem = True
    transient = (*Replay.transient, "protected", "whole_memory")

    def __init__(
        self,
        setup: Setup,
        memory: Literal["per_task", "reservoir"],
        buffer_size: Count,
        reference_size: Count | Literal["all"],
    ) -> None:
        per_task = memory == "per_task"
        super().__init__(setup, buffer_size * setup.num_tasks if per_task else buffer_size)
        self.reservoir = None if per_task else Reservoir(setup.device)
        self.buffer_size = buffer_size
        self.reference_size = self.memory.capacity if reference_size == "all" else reference_size
        self.reserve_replayed(self.reference_size, "reference_size")

    def learn(self, task: Task) -> None:
        self.follow_stem(task)
        self.protected = list(self.shared_parameters().values())
        # If the memory is fixed during the task and is used whole, steps need not sample it.
        is_whole = self.reservoir is None and self.reference_size >= len(self.memory)
        self.whole_memory = self.memory.contents() if is_whole else None
        super().learn(task)
        if self.reservoir is None:
            generator = self.setup.seeds.generator("memory", task.index)
            rows = torch.randperm(len(task), generator=generator)[: self.buffer_size]
            self.memory.append(task.x[rows], task.y[rows])

    def step(self, batch: Batch) -> Tensor:
        loss = self.task.loss(self.model(batch.x), batch.y)
        gradient = dict(zip(self.optimizer.parameters, self.optimizer.gradient(loss), strict=True))
        if self.task.index > 0 and self.protected:
            reference = torch.autograd.grad(
                self._memory_loss(), self.protected, materialize_grads=True
            )
            projected = project([gradient[each] for each in self.protected], reference)
            gradient.update(zip(self.protected, projected, strict=True))
        self.optimizer.update(list(gradient.values()))
        if self.reservoir is not None:
            self.reservoir.store(self.memory, batch.original, batch.y, self.first_sight(batch))
        return loss

    def _memory_loss(self) -> Tensor:
        """Return the mean loss on `reference_size` stored examples."""
        if self.whole_memory is not None:
            x, y = self.whole_memory
            return self.task.loss(self.model(self.augment(x)), y)
        drawn = draw_uniformly(self.memory.filled(), self.reference_size)
        x, y = self.memory.take(drawn.slots)
        return self.task.loss(self.model(self.augment(x)), y, reduction="none") @ drawn.weights()
