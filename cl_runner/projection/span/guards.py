"""The guards of OGD and PCA-OGD, which protect gradients of the old tasks' logits."""

from collections.abc import Iterable

from torch import Tensor, nn

from cl_runner.basics.ranges import Count
from cl_runner.projection.calls import Watch
from cl_runner.projection.checks import require_choice
from cl_runner.projection.examples import Examples, sample_rows
from cl_runner.projection.gradients import Gradients
from cl_runner.projection.span.base import LAYERWISE_ADVICE, SpanGuard
from cl_runner.projection.span.cf_ogd import CFOGD as CFOGD  # Older pickles look for it here.
from cl_runner.projection.span.directions import Logits, example_directions, principal_directions


class OGD(SpanGuard):
    """Protects the gradients of the logits on random examples (Farajtabar et al. 2020).

    An update that is orthogonal to ∇f_c(x) leaves logit c of example x unchanged, to first order.
    For tokens, and for batches without labels, the predicted class stands in for the label.

    Args:
        model: The model to protect.
        num_directions: The number of gradients that each task adds. More forget less.
        logits: "true_class" takes the logit of each example's label. "all" takes every logit, and
            so fewer examples for the same number of directions.
        parameters: The weights to protect. By default, all trainable ones.
        seed: The seed for drawing the examples.

    Example:
        model = torch.nn.Linear(4, 2)
        guard = OGD(model, num_directions=3)
        guard.attach(torch.optim.SGD(model.parameters(), lr=0.1))
        guard.consolidate([(torch.randn(32, 4), torch.randint(2, (32,)))])  # after each task
    """

    def __init__(
        self,
        model: nn.Module,
        num_directions: Count = 100,
        *,
        logits: Logits = "true_class",
        parameters: Iterable[Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(model, num_directions, num_directions, parameters, seed)
        require_choice("logits", logits, Logits)
        self._logits = logits

    def peak_bytes(self, num_tasks: int, num_examples: int) -> int:
        kept = self.num_directions * num_tasks
        return 8 * kept * (3 * self._factored_size() + 4 * kept)

    def _directions(self, sample: list[Examples], usage: Watch) -> Gradients:
        network, x, y = self._labelled(sample)
        return example_directions(network, x, y, self.num_directions, self._logits, self.generator)


class PCAOGD(SpanGuard):
    """Protects the principal components of a task's logit gradients (Doan et al. 2021).

    The gradients are OGD's, ∇f_y(x) for an example x with label y, but of the whole task.

    Args:
        model: The model to protect.
        num_directions: The number of principal components that each task adds. More forget less.
        max_examples: The most examples whose gradients are decomposed. A larger task is sampled.
        running_sums: If true, each gradient is added to all those before it, as in the code of
            Lee et al. 2023.
        parameters: The weights to protect. By default, all trainable ones.
        seed: The seed for drawing the examples.

    Example:
        model = torch.nn.Linear(4, 2)
        guard = PCAOGD(model, num_directions=3)
        guard.attach(torch.optim.SGD(model.parameters(), lr=0.1))
        guard.consolidate([(torch.randn(32, 4), torch.randint(2, (32,)))])  # after each task
    """

    _memory_advice = f"Lower max_examples or num_directions, {LAYERWISE_ADVICE}"

    def __init__(
        self,
        model: nn.Module,
        num_directions: Count = 100,
        *,
        max_examples: Count = 10000,
        running_sums: bool | None = False,
        parameters: Iterable[Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(model, num_directions, max_examples, parameters, seed)
        self._running_sums = bool(running_sums)

    def peak_bytes(self, num_tasks: int, num_examples: int) -> int:
        examples = min(self._max_examples, num_examples)
        decomposition = examples * (16 * self._factored_size() + 8 * examples)
        return self._dense_bytes(num_tasks, working_copies=3) + decomposition

    def _directions(self, sample: list[Examples], usage: Watch) -> Tensor:
        network, x, y = self._labelled(sample)
        count = min(self._max_examples, sum(map(len, sample)))  # also where rows are tokens
        rows = sample_rows(len(x), count, self.generator)
        return principal_directions(
            network, x[rows], y[rows], self.num_directions, self.generator, self._running_sums
        )
