"""Recording what a network answers, and holding a later network to those answers."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_runner.models.parts import INFERENCE_BATCH_SIZE


@torch.no_grad()
def responses(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Taken before a fit, these stand in for a frozen copy of the network that runs every step."""
    return torch.cat([network(part) for part in x.split(INFERENCE_BATCH_SIZE)])


def distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """The batch mean of −Σ q·log p, where q and p are the two softmaxes at that temperature."""
    return F.cross_entropy(logits / temperature, F.softmax(teacher_logits / temperature, dim=1))
