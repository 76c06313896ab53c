"""Elastic Weight Consolidation (Kirkpatrick et al. 2017, arXiv:1612.00796)."""

from typing import Literal

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count, NonNegative
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.methods.shared.fisher import reserve_fisher
from cl_runner.projection.gradients import fisher_diagonal
from cl_runner.projection.network import Network, allowing_backward
from cl_runner.projection.vectors import flat, shaped_like
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch


class EWC(Method):
    """EWC: a quadratic penalty pulls the weights that old tasks rely on back to their old values.

    After task t, EWC records the weights wₜ and the diagonal Fₜ of the Fisher information. Later
    tasks minimise the cross-entropy CE with a penalty for each earlier task (Eq. 3):

        CE + λ/2 · Σₜ Fₜ·(w − wₜ)².

    With `fisher=batch_mean` it follows the code of the CF-OGD paper (Lee et al. 2023) instead:

        (CE + λ/2 · Σₜ Fₜ·(w − w_last)²) / (1 + λ).

    A value of λ does not carry over from one form to the other.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        strength: The weight λ of the penalty. More forgets less, and learns less.
        fisher: `per_sample` averages the squared gradients of single examples. `batch_mean`
            squares the mean gradient of one batch, and uses the CF-OGD authors' loss.
        fisher_examples: The number of a task's examples on which the Fisher is estimated.
        recentre: If true, every task's penalty pulls towards the latest weights and not towards
            that task's own, as Huszár (2018) derives it.

    Example:
        cl-runner method=ewc scenario=task_il method.strength=30
    """

    static_step = True
    caches_stem = True
    unchanged_by_steps = ("fisher", "centre")
    transient = ("springs",)

    def __init__(
        self,
        setup: Setup,
        strength: NonNegative,
        fisher: Literal["per_sample", "batch_mean"],
        fisher_examples: Count,
        recentre: bool | None = None,
    ) -> None:
        super().__init__(setup)
        if not self.shared_parameters():
            raise UserError("The tasks share no weights to protect. Give the model a hidden layer.")
        self.strength, self.fisher_examples = strength, fisher_examples
        self.per_sample = fisher == "per_sample"
        self.recentre = bool(recentre)
        reserve_fisher(self, fisher_examples)
        if not self.per_sample:
            size = min(fisher_examples, setup.largest_task) * setup.activation_bytes
            setup.budget.reserve(size, "The Fisher's batch", "Lower method.fisher_examples.")
        self.centre = flat(self.shared_parameters().values())
        self.fisher = torch.zeros_like(self.centre)

    def learn(self, task: Task) -> None:
        # As in the paper, the penalty is a spring on each weight, with a stiffness and a centre.
        shared: list[Tensor] = list(self.shared_parameters().values())
        stiffness = self.strength * self.fisher
        if not self.per_sample:
            stiffness /= 1 + self.strength
        parts = zip(shaped_like(shared, stiffness), shaped_like(shared, self.centre), strict=True)
        self.springs = dict(zip(shared, parts, strict=True)) if task.index else {}
        self.fit(task)
        if not task.is_last:
            with self.setup.loop.stopwatch.phase("basis"):
                self._consolidate(task)

    def step(self, batch: Batch) -> Tensor:
        loss = self.task.loss(self.model(batch.x), batch.y)
        is_divided = self.springs and not self.per_sample
        gradient = self.optimizer.gradient(loss / (1 + self.strength) if is_divided else loss)
        with torch.no_grad():  # Add the penalty's gradient, λ·F·(w − centre).
            for weights, slope in zip(self.optimizer.parameters, gradient, strict=True):
                if weights in self.springs:
                    stiffness, centre = self.springs[weights]
                    slope.addcmul_(stiffness, weights - centre)
        self.optimizer.update(gradient)
        return loss

    def consolidate_last(self, task: Task) -> None:
        self._consolidate(task)

    def _consolidate(self, task: Task) -> None:
        """Add the finished task's term to the penalty."""
        generator = self.setup.seeds.generator("fisher", task.index)
        rows = torch.randperm(len(task), generator=generator)[: self.fisher_examples]
        # With one class so far, a softmax over the classes seen is constant and its Fisher zero.
        outputs = task.outputs if self.setup.head_per_task else slice(None)
        network = Network(self.model, self.shared_parameters(), outputs)
        shared = list(network.parameters.values())
        if self.per_sample:
            fisher = fisher_diagonal(network, task.x[rows], self.setup.activation_bytes)
            # A sum of quadratics is one quadratic, about the mean of their centres weighted by F.
            share = (fisher / (self.fisher + fisher)).nan_to_num(1)
            self.centre = flat(shared) if self.recentre else self.centre.lerp(flat(shared), share)
        else:
            with allowing_backward(self.model.modules()):
                loss = task.loss(self.model(task.x[rows]), task.y[rows])
            fisher = flat(torch.autograd.grad(loss, shared, materialize_grads=True)).square()
            self.centre = flat(shared)
        self.fisher = self.fisher + fisher
