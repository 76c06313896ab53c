"""Maximally Interfered Retrieval (Aljundi et al. 2019, arXiv:1908.04742)."""

import torch
from torch import Tensor
from torch.func import functional_call

from cl_runner.basics.ranges import Count
from cl_runner.errors import UserError
from cl_runner.methods.base import Setup
from cl_runner.methods.er import ER, ReplaySource
from cl_runner.methods.shared.replay import Draw, draw_uniformly
from cl_runner.projection.network import evaluating
from cl_runner.training.loop import Batch


class MIR(ER):
    """MIR: replay the stored examples that a step on the incoming batch would harm most.

    This is experience replay (`ER`) with another choice of examples. It draws candidates from the
    memory, and replays those with the greatest ℓ(θ − ηg) − ℓ(θ). Here ℓ is a candidate's loss, g
    is the gradient on the incoming batch, and η is `train.lr`.

    This score is that of the authors' CIFAR runs. Their MNIST runs also keep the lowest loss of
    each place in the memory, which we do not.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        buffer_size: The number of examples that the memory holds.
        replay_size: The number of stored examples that a step trains on.
        replay_from: `earlier_tasks` replays only examples of finished tasks. `whole_memory` also
            replays the current task's, and so needs no task boundaries.
        candidates: The number of stored examples that are drawn and scored in a step.

    Example:
        cl-runner method=mir scenario=online method.candidates=30
    """

    static_step = True
    caches_stem = True

    def __init__(
        self,
        setup: Setup,
        buffer_size: Count,
        replay_size: Count,
        replay_from: ReplaySource,
        candidates: Count,
    ) -> None:
        if candidates < replay_size:
            raise UserError(
                f"method.candidates={candidates} must be at least method.replay_size="
                f"{replay_size}: the replayed examples are chosen among the candidates."
            )
        super().__init__(setup, buffer_size, replay_size, replay_from)
        self.candidates = candidates

    def retrieve(self, batch: Batch, eligible: Tensor) -> Draw:
        drawn = draw_uniformly(eligible, self.candidates)
        scores = self.interference(batch, *self.memory.take(drawn.slots))
        scores = torch.where(drawn.is_real, scores, -torch.inf)
        worst = scores.topk(min(self.replay_size, len(scores))).indices
        return Draw(drawn.slots[worst], drawn.is_real[worst])

    def interference(self, batch: Batch, x: Tensor, y: Tensor) -> Tensor:
        """Return ℓ(θ − ηg) − ℓ(θ) for each example, where g is the gradient on the batch."""
        weights = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        # Dropout would drown the difference, and BatchNorm would learn from a step never taken.
        with evaluating(self.model):
            loss = self.task.loss(self.model(batch.x), batch.y)
            gradient = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
            with torch.no_grad():
                virtual = {
                    name: weights[name].add(g, alpha=-self.setup.train.lr)
                    for name, g in zip(weights, gradient, strict=True)
                }
                after = self.task.loss(functional_call(self.model, virtual, x), y, reduction="none")
                return after - self.task.loss(self.model(x), y, reduction="none")
