"""Gradient-based Sample Selection (Aljundi et al. 2019, arXiv:1903.08671)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_runner.basics.ranges import Count
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.fisher import example_gradient_bytes
from cl_runner.methods.shared.replay import Replay
from cl_runner.projection.gradients import factored_layers, logit_gradients
from cl_runner.projection.network import Network, evaluating
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch

# The first batch has nothing to be compared with, so the authors' code gives it this score.
FIRST_SCORE = 0.1


class GSS(Replay):
    """GSS-Greedy: store the examples whose gradients differ most from those in the memory.

    An example with gradient g has the score max_j cos(g, G_j), where each G_j is the gradient on a
    random batch of stored examples. Once the memory is full, a batch is considered only if its own
    score is negative. Its examples may then replace stored ones with high scores. Training
    alternates between a step on the incoming batch and a step on stored examples.

    By default a batch gets one such pair of steps. The authors take 3 on MNIST and 10 on CIFAR.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        buffer_size: The number of examples that the memory holds.
        replay_size: The number of stored examples that a step trains on.
        iterations: The number of such pairs of steps for each incoming batch.
        comparisons: The number of gradients G_j that an example's gradient is compared with.
        comparison_size: The number of stored examples behind each G_j.

    Example:
        cl-runner method=gss scenario=online method.buffer_size=200
    """

    caches_stem = True
    transient = (*Replay.transient, "network", "factored")

    def __init__(
        self,
        setup: Setup,
        buffer_size: Count,
        replay_size: Count,
        iterations: Count,
        comparisons: Count,
        comparison_size: Count,
    ) -> None:
        super().__init__(setup, buffer_size)
        self.scores = torch.zeros(buffer_size, device=setup.device)
        self.replay_size, self.iterations = replay_size, iterations
        self.comparisons, self.comparison_size = comparisons, comparison_size
        count = setup.train.batch_size + min(comparisons * comparison_size, buffer_size)
        size = count * example_gradient_bytes(self)
        setup.budget.reserve(size, "Comparing gradients", "Lower method.comparisons.")

    def learn(self, task: Task) -> None:
        weights = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        self.network = Network(self.model, weights)
        is_known = self.setup.shortcuts.model_is_ours  # A user's model may vary between calls.
        self.factored = factored_layers(self.network, task.x[:3]) if is_known else None
        super().learn(task)

    def step(self, batch: Batch) -> Tensor:
        for _ in range(self.iterations):
            loss = super().step(batch)
            if len(self.memory):
                x, y = self.memory.take(self.memory.shuffled()[: self.replay_size])
                self.optimizer.minimize(self.task.loss(self.model(self.augment(x)), y))
        is_new = self.first_sight(batch)
        if is_new.any():
            self.store(batch.original[is_new], batch.y[is_new])
        return loss

    def store(self, x: Tensor, y: Tensor) -> None:
        """Score the examples, and add them to the memory or let them compete for its slots."""
        stored = len(self.memory)
        if stored == 0:
            self._append(x, y, x.new_full(y.shape, FIRST_SCORE))
            return
        size = min(self.comparison_size, stored)
        count = min(self.comparisons, stored // size)
        groups = self.memory.shuffled()[: count * size].view(count, size)
        scores, batch_score = self.similarities(x, y, groups)
        if stored < self.memory.capacity:
            self._append(x, y, scores)
        elif batch_score < 0:
            self._contest(x, y, scores)

    def similarities(self, x: Tensor, y: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        """Return max_j cos(g, G_j) for each example's gradient g, and for the batch's gradient.

        G_j is the gradient on the slots in row j of `groups`.
        """
        old_x, old_y = self.memory.take(groups.flatten())
        gram = self._gram(torch.cat([x, old_x]), torch.cat([y, old_y]))
        # Each row of `sums` adds examples' gradients up to one g or, in the last rows, one G_j.
        incoming = torch.cat([torch.eye(len(y)), torch.ones(1, len(y))])
        sums = torch.block_diag(incoming, *torch.ones(groups.shape)).to(gram)
        products = sums @ gram @ sums.T
        norms = products.diagonal().clamp(min=torch.finfo(gram.dtype).tiny).sqrt()
        cosines = (products / norms / norms[:, None]).clamp(-1, 1)
        highest = cosines[: len(incoming), len(incoming) :].amax(1)
        return highest[:-1], highest[-1]

    def _gram(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the inner products of the examples' gradients, without forming them in full."""
        with evaluating(self.model):
            with torch.no_grad():
                p = self.task.mask(self.model(x), y).softmax(1)
            errors = p - F.one_hot(y, p.shape[1])  # the loss's gradient at the logits
            gradients = logit_gradients(self.network, x, errors, self.factored)
        return gradients.gram(gradients)

    def _append(self, x: Tensor, y: Tensor, scores: Tensor) -> None:
        start = len(self.memory)
        count = min(len(y), self.memory.capacity - start)
        self.memory.append(x[:count], y[:count])
        self.scores[start : start + count] = scores[:count]

    def _contest(self, x: Tensor, y: Tensor, scores: Tensor) -> None:
        """Let each example compete for one slot. A high score is likelier to be drawn and lose."""
        count = min(len(y), self.memory.capacity)
        # The floor makes the draw uniform once the slots above the lowest score are used up.
        slots = torch.multinomial((self.scores - self.scores.min()).clamp(min=1e-12), count)
        old, new = self.scores[slots] + 1, scores[:count] + 1
        winners = (torch.rand_like(old) * (old + new) < old).nonzero()[:, 0]
        self.memory.write(slots[winners], x[winners], y[winners])
        self.scores[slots[winners]] = scores[winners]
