"""The memory that the gradients of single examples take, as for the Fisher's diagonal."""

from torch import nn

from cl_runner.methods.base import Method
from cl_runner.models.parts import is_large
from cl_runner.projection.gradients import EXAMPLES_AT_ONCE, FISHER_BYTES, fisher_bytes_each

# The diagonal and its centre, the sums that renew them, and the copies that wait for a checkpoint.
COPIES_OF_THE_WEIGHTS = 8


def example_gradient_bytes(method: Method) -> int:
    """A small model's linear layers keep theirs as factors. A large one's may read sequences."""
    model = method.model
    factored = [] if is_large(model) else [m for m in model.modules() if isinstance(m, nn.Linear)]
    learning = {each for each in model.parameters() if each.requires_grad}
    whole = sum(each.numel() for each in learning - {layer.weight for layer in factored})
    return fisher_bytes_each(whole, method.setup.activation_bytes)


def reserve_fisher(method: Method, num_examples: int) -> None:
    setup, size = method.setup, sum(each.numel() for each in method.shared_parameters().values())
    each = example_gradient_bytes(method)
    at_once = min(num_examples, setup.largest_task, EXAMPLES_AT_ONCE, max(FISHER_BYTES // each, 1))
    total = 4 * COPIES_OF_THE_WEIGHTS * size + at_once * each
    setup.budget.reserve(total, "The Fisher information", "Choose a smaller model.")
