"""The memory that the Fisher's diagonal takes to compute."""

from cl_runner.methods.base import Method
from cl_runner.projection.gradients import EXAMPLES_AT_ONCE, FISHER_BYTES, fisher_bytes_each

# The diagonal and its centre, the sums that renew them, and the copies that wait for a checkpoint.
COPIES_OF_THE_WEIGHTS = 8


def reserve_fisher(method: Method, num_examples: int) -> None:
    setup, size = method.setup, sum(each.numel() for each in method.shared_parameters().values())
    each = fisher_bytes_each(size, setup.activation_bytes)
    at_once = min(num_examples, setup.largest_task, EXAMPLES_AT_ONCE, max(FISHER_BYTES // each, 1))
    total = 4 * COPIES_OF_THE_WEIGHTS * size + at_once * each
    setup.budget.reserve(total, "The Fisher information", "Choose a smaller model.")
