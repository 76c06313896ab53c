"""A learning rate that drops at set points of a fit."""

from collections.abc import Sequence

import torch
from torch import Tensor


class StepDecay:
    """Give `rate` to the optimizer, and call `advance` in every step."""

    def __init__(
        self, lr: float, milestones: Sequence[float], factor: float, device: torch.device
    ) -> None:
        self.rate = torch.tensor(lr, device=device)
        self._lr, self._factor = lr, factor
        self._milestones = torch.tensor(milestones, device=device)

    def advance(self, progress: Tensor) -> None:
        passed = (progress >= self._milestones).sum(dtype=self.rate.dtype)
        self.rate.copy_(self._lr * passed.new_full((), self._factor) ** passed)
