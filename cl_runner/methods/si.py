"""Synaptic Intelligence (Zenke, Poole and Ganguli 2017, arXiv:1703.04200)."""

import torch
from torch import Tensor

from cl_runner.basics.ranges import NonNegative, Positive
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.projection.vectors import flat, shaped_like
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch


class SI(Method):
    """SI: penalise changes to each weight by how much it helped to lower the old tasks' losses.

    During a task, each weight sums ω = −Σ g·Δθ over the steps, where g is its gradient (Eq. 3).
    After the task, its importance Ω grows by ω / ((θ − θ̃)² + ξ) (Eq. 5). The loss is (Eq. 4)

        CE + c · Σ Ω·(θ − θ̃)²,

    where CE is the cross-entropy and θ̃ are the weights at the end of the previous task.

    Here an importance never falls below 0. Gradients are not clipped by default, so a large
    `strength` can diverge.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        strength: The weight c of the penalty. More forgets less, and learns less.
        damping: The ξ that bounds the importance of a weight that hardly moved.

    Example:
        cl-runner method=si scenario=task_il method.strength=5
    """

    static_step = True
    caches_stem = True
    unchanged_by_steps = ("importance",)
    transient = ("springs",)

    def __init__(self, setup: Setup, strength: NonNegative, damping: Positive) -> None:
        super().__init__(setup)
        if not self.shared_parameters():
            raise UserError("The tasks share no weights to protect. Give the model a hidden layer.")
        self.strength, self.damping = strength, damping  # c and ξ
        self.importance = torch.zeros_like(flat(self.shared_parameters().values()))  # Ω
        # We also keep 2cΩ, θ̃, ω, and the weights and the gradient from before a step.
        setup.budget.reserve(6 * self.importance.nbytes, "SI's sums", "Choose a smaller model.")

    def learn(self, task: Task) -> None:
        shared: list[Tensor] = list(self.shared_parameters().values())
        start, path = flat(shared), torch.zeros_like(self.importance)  # θ̃ and ω
        # The penalty is a spring on each weight, which pulls it towards θ̃.
        stiffness = 2 * self.strength * self.importance
        parts = [shaped_like(shared, vector) for vector in (stiffness, start, path)]
        self.springs = dict(zip(shared, zip(*parts, strict=True), strict=True))
        self.fit(task, state=[path])
        gained = path / ((flat(shared) - start).square() + self.damping)  # Eq. 5
        # A negative Ω would drive its weight away without bound.
        self.importance = (self.importance + gained).clamp(min=0)

    def step(self, batch: Batch) -> Tensor:
        loss = self.task.loss(self.model(batch.x), batch.y)
        gradient = dict(zip(self.optimizer.parameters, self.optimizer.gradient(loss), strict=True))
        with torch.no_grad():
            pulled, before = dict(gradient), {}
            for weights, (stiffness, centre, _) in self.springs.items():
                pulled[weights] = gradient[weights].addcmul(stiffness, weights - centre)
                before[weights] = weights.clone()
            self.optimizer.update(list(pulled.values()))
            for weights, (*_, path) in self.springs.items():
                path.addcmul_(gradient[weights], before[weights] - weights)  # ω = −Σ g·Δθ, Eq. 3
        return loss
