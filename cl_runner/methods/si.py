"""SI (Zenke, Poole and Ganguli 2017): a weight is held by how far it lowered the old losses."""

import torch
from torch import Tensor

from cl_runner.basics.ranges import NonNegative, Positive
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.projection.vectors import flat, shaped_like
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch


class SI(Method):
    """The loss is CE + c·Σ Ω·(θ − θ̃)², their Eq. 4, with θ̃ the weights after the last task."""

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
        # Beside it: the stiffness, θ̃, ω, and the weights and gradient before a step.
        setup.budget.reserve(6 * self.importance.nbytes, "SI's sums", "Choose a smaller model.")

    def learn(self, task: Task) -> None:
        shared: list[Tensor] = list(self.shared_parameters().values())
        start, path = flat(shared), torch.zeros_like(self.importance)  # θ̃ and ω
        parts = (shaped_like(shared, v) for v in (2 * self.strength * self.importance, start, path))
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
