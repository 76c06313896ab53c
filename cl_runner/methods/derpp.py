"""Dark Experience Replay++ (Buzzega et al. 2020, arXiv:2004.07211)."""

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count, NonNegative
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.replay import Replay, Reservoir, draw_uniformly
from cl_runner.training.loop import Batch


class DERPP(Replay):
    """DER++: replay stored examples with their old logits as well as their labels.

    The memory keeps the logits z that the network h gave an example when it was stored. A step
    draws two batches from it, (x′, z′) and (x″, y″), and minimises (Algorithm 2)

        CE(h(x), y) + α·‖z′ − h(x′)‖² + β·CE(h(x″), y″),

    where CE is the cross-entropy. As in the authors' code, the square is a mean over the outputs.

    With a head for each task, the stored logits are matched on the example's own head.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        buffer_size: The number of examples that the memory holds.
        replay_size: The number of examples in each of a step's two draws from the memory.
        alpha: The weight α of the loss on the stored logits.
        beta: The weight β of the loss on the stored labels.

    Example:
        cl-runner method=derpp scenario=online method.alpha=0.5
    """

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

    def after_new_outputs(self, num_old: int) -> None:
        """Give each stored example its lowest logit for the new classes, which it is not of."""
        self.logits[:, num_old:] = self.logits[:, :num_old].amin(1, keepdim=True)

    def step(self, batch: Batch) -> Tensor:
        for_logits = draw_uniformly(self.memory.filled(), self.replay_size)
        for_labels = draw_uniformly(self.memory.filled(), self.replay_size)
        slots = for_logits.slots, for_labels.slots
        x, y = self.memory.take(torch.cat(slots))
        sizes = [len(batch.y), *map(len, slots)]
        new, distilled, labelled = self.model(torch.cat([batch.x, self.augment(x)])).split(sizes)
        y_distilled, y_labelled = y.split(sizes[1:])

        squares = (distilled - self.logits.index_select(0, for_logits.slots)).square()
        if self.setup.head_per_task:  # Only an example's own head is compared.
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

        # Examples can be stored in every epoch, so that the logits come from all of training.
        offered = torch.ones_like(batch.y, dtype=torch.bool)
        logits = self.logits, new.detach().to(self.logits.dtype)
        self.reservoir.store(self.memory, batch.original, batch.y, offered, logits)
        return loss
