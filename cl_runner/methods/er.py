"""Experience Replay (Chaudhry et al. 2019, arXiv:1902.10486)."""

from typing import Literal

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.replay import Draw, Replay, Reservoir, draw_uniformly
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch

ReplaySource = Literal["earlier_tasks", "whole_memory"]


class ER(Replay):
    """ER: train on each batch together with a batch of stored examples.

    The loss is the mean over the incoming batch plus the mean over the replayed one. The memory is
    a uniform sample of all examples so far, kept by reservoir sampling.

    With several epochs, an example can enter the memory only the first time that it comes.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        buffer_size: The number of examples that the memory holds.
        replay_size: The number of stored examples that a step trains on.
        replay_from: `earlier_tasks` replays only examples of finished tasks. `whole_memory` also
            replays the current task's, and so needs no task boundaries.

    Example:
        cl-runner method=er scenario=online method.buffer_size=200
    """

    static_step = True
    caches_stem = True

    def __init__(
        self, setup: Setup, buffer_size: Count, replay_size: Count, replay_from: ReplaySource
    ) -> None:
        super().__init__(setup, buffer_size)
        self.reservoir = Reservoir(setup.device)
        self.replay_size = replay_size
        self.reserve_replayed(replay_size)
        self.replays_own_task = replay_from == "whole_memory"
        # This mask has an entry for the memory's spare slot too, as `store` may return that slot.
        self.replayable = torch.zeros_like(self.memory.y, dtype=torch.bool)

    def learn(self, task: Task) -> None:
        self.replayable[:-1] = self.memory.filled()
        super().learn(task)

    def step(self, batch: Batch) -> Tensor:
        if self.task.index == 0 and not self.replays_own_task:
            loss = super().step(batch)
        else:
            drawn = self.retrieve(batch, self.replayable[:-1])
            x, y = self.memory.take(drawn.slots)
            logits = self.model(torch.cat([batch.x, self.augment(x)]))
            losses = self.task.loss(logits, torch.cat([batch.y, y]), reduction="none")
            # These weights give the incoming examples' mean loss plus the replayed ones' mean.
            shares = losses.new_full(batch.y.shape, 1 / len(batch.y))
            loss = self.optimizer.minimize(losses @ torch.cat([shares, drawn.weights()]))
        slots = self.reservoir.store(self.memory, batch.original, batch.y, self.first_sight(batch))
        self.replayable.index_fill_(0, slots, self.replays_own_task)
        return loss

    def retrieve(self, batch: Batch, eligible: Tensor) -> Draw:
        """Choose the slots to replay from those that the mask `eligible` allows."""
        return draw_uniformly(eligible, self.replay_size)
