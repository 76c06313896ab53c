"""Recording what a network answers, and holding a later network to those answers."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.methods.base import Setup
from cl_runner.models.parts import inference_batches
from cl_runner.training.loop import Batch


@torch.no_grad()
def responses(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return torch.cat([network(part) for part in inference_batches(x)])


class Teacher:
    """What the model answers now, for the batches of a coming fit on `x`.

    Where the examples are the same in every epoch, their answers are recorded once. Augmented ones
    need a frozen copy of the model, which runs in every step.
    """

    def __init__(self, setup: Setup, model: nn.Module, x: Tensor) -> None:
        if setup.shortcuts.inputs_are_fixed:
            self._recorded, self._frozen = responses(model, x), None
        else:
            self._frozen = copy.deepcopy(model).requires_grad_(False)

    def __call__(self, batch: Batch) -> Tensor:
        if self._frozen is None:
            return self._recorded.index_select(0, batch.rows)
        return self._frozen(batch.x)


def distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """The batch mean of −Σ q·log p, where q and p are the two softmaxes at that temperature."""
    return F.cross_entropy(logits / temperature, F.softmax(teacher_logits / temperature, dim=1))
