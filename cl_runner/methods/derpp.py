"""DER++ (Buzzega et al. 2020): replay of stored logits as well as labels.

The loss is CE(x, y) + α·‖z′ − h(x′)‖² + β·CE(x″, y″), on two draws from the memory (Algorithm 2).
As in the authors' code, the square is a mean over the outputs.
"""

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count, NonNegative
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.replay import Replay, Reservoir, draw_uniformly
from cl_runner.training.loop import Batch


class DERPP(Replay):
    static_step = True
    caches_stem = True

    def __init__(
        self,
        setup: Setup,
        buffer_size: Count,
        replay_size: Count,
        alpha: NonNegative,
        beta: NonNegative,
    ) -> None:
        super().__init__(setup, buffer_size)
        self.reservoir = Reservoir(setup.device)
        self.replay_size, self.alpha, self.beta = replay_size, alpha, beta
        for _ in ("logits", "labels"):
            self.reserve_replayed(replay_size)
        self.logits = torch.zeros(buffer_size + 1, setup.num_outputs, device=setup.device)  # z

    def step(self, batch: Batch) -> Tensor:
        for_logits, for_labels = (
            draw_uniformly(self.memory.filled(), self.replay_size) for _ in range(2)
        )
        slots = for_logits.slots, for_labels.slots
        x, y = self.memory.take(torch.cat(slots))
        sizes = [len(batch.y), *map(len, slots)]
        new, distilled, labelled = self.model(torch.cat([batch.x, self.augment(x)])).split(sizes)
        y_distilled, y_labelled = y.split(sizes[1:])
        squares = (distilled - self.logits.index_select(0, for_logits.slots)).square()
        if self.setup.head_per_task:  # the other heads have no say on these examples
            is_own = self.task.mask(torch.zeros_like(squares), y_distilled) == 0
            drift = (squares * is_own).sum(1) / is_own.sum(1)
        else:
            drift = squares.mean(1)
        replay = self.task.loss(labelled, y_labelled, reduction="none")
        loss = self.optimizer.minimize(
            self.task.loss(new, batch.y)
            + self.alpha * (drift @ for_logits.weights())
            + self.beta * (replay @ for_labels.weights())
        )
        # Every epoch offers its examples, so that the logits come from all along the training.
        offered = torch.ones_like(batch.y, dtype=torch.bool)
        logits = self.logits, new.detach().float()
        self.reservoir.store(self.memory, batch.original, batch.y, offered, logits)
        return loss
