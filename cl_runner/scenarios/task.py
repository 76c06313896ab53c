"""What a method gets to see of a task."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

# Low enough that the softmax gives exactly 0. Minus infinity would turn distillation into NaN.
MASKED = -1e9


@dataclass(frozen=True)
class Task:
    """Training data on the device. Labels number the model's outputs, in the order they arrive."""

    index: int  # from 0
    is_last: bool
    x: Tensor
    y: Tensor
    classes: range  # the labels of this task
    outputs: slice  # those that compete when the task is scored now: its head, or all seen
    _masks: Tensor | None  # row c is added to the logits of an example of class c

    def __len__(self) -> int:
        return len(self.y)

    @property
    def num_seen(self) -> int:
        """The number of classes so far, this task's included."""
        return self.classes.stop

    def with_data(self, x: Tensor, y: Tensor) -> "Task":
        """The same task and loss over other examples, such as stored ones of earlier tasks."""
        return replace(self, x=x, y=y)

    def among_own_classes(self, num_outputs: int) -> "Task":
        """The same task, in whose loss no other task's outputs compete."""
        masks = torch.full((num_outputs,), MASKED, device=self.y.device)
        masks[self.classes.start : self.classes.stop] = 0
        return replace(self, _masks=masks.expand(num_outputs, -1))

    def mask(self, logits: Tensor, y: Tensor) -> Tensor:
        """Rule out the outputs that do not compete for these examples, of any task so far."""
        return logits if self._masks is None else logits + self._masks.index_select(0, y)

    def loss(self, logits: Tensor, y: Tensor, reduction: str = "mean") -> Tensor:
        return F.cross_entropy(self.mask(logits, y), y, reduction=reduction)
