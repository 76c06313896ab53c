"""The training data and the loss of one task, as a method gets them."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

# Adding this to a logit makes its softmax exactly 0. Minus infinity would make distillation NaN.
MASKED = -1e9


@dataclass(frozen=True)
class Task:
    """One task's training data and its loss. A scenario makes it, and `Method.learn` gets it.

    The model has one output layer for all tasks. `y` holds indices of its outputs, which are
    assigned to the classes in the order in which these arrive, and not the data's own labels.
    If each task has its own head, that head is a range of the outputs, and `mask` hides the rest.

    Args:
        index: The task's position in the sequence, from 0. It counts on under `start_from`.
        is_last: True if no task follows in this run.
        x: The normalised inputs, as float32 on the run's device. Images that are streamed from the
            disk offer only `len`, `shape`, `x[rows]` and `x.split(size)`. The examples come one
            class after another, so draw random rows if you want a sample of all classes.
        y: The index of the correct output for each example.
        classes: The outputs that belong to this task's classes. If it has classes that an earlier
            task had too, these are all of `outputs`, and some may have no examples.
        outputs: The outputs among which a prediction is chosen right after this task: its own
            head, or those of all classes so far.
        _masks: A matrix whose row c is added to the logits of an example of class c, with 0 for
            the outputs that count in the loss and `MASKED` for the others. None lets all count.

    Example:
        The second task has classes 2 and 3. With equal logits, the loss is log 4 over all four
        outputs, and log 2 over the task's own.

        >>> x, y = torch.zeros(2, 8), torch.tensor([2, 3])
        >>> task = Task(1, True, x, y, classes=range(2, 4), outputs=slice(0, 4), _masks=None)
        >>> logits = torch.zeros(2, 4)
        >>> task.loss(logits, y), task.among_own_classes(4).loss(logits, y)
        (tensor(1.3863), tensor(0.6931))
    """

    index: int
    is_last: bool
    x: Tensor
    y: Tensor
    classes: range
    outputs: slice
    _masks: Tensor | None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def num_seen(self) -> int:
        """Return the number of classes so far, including this task's."""
        return self.classes.stop

    def with_data(self, x: Tensor, y: Tensor) -> "Task":
        """Return this task with other examples, such as stored ones of earlier tasks."""
        return replace(self, x=x, y=y)

    def among_own_classes(self, num_outputs: int) -> "Task":
        """Return this task with a loss over only its own classes, of the model's `num_outputs`."""
        masks = torch.full((num_outputs,), MASKED, device=self.y.device)
        masks[self.classes.start : self.classes.stop] = 0
        return replace(self, _masks=masks.expand(num_outputs, -1))

    def mask(self, logits: Tensor, y: Tensor) -> Tensor:
        """Add `MASKED` to the logits that do not count in each example's loss.

        The examples may come from earlier tasks too: `y` says which head each belongs to.
        """
        return logits if self._masks is None else logits + self._masks.index_select(0, y)

    def loss(self, logits: Tensor, y: Tensor, reduction: str = "mean") -> Tensor:
        """Return the cross-entropy of the masked logits. `reduction` is that of PyTorch."""
        return F.cross_entropy(self.mask(logits, y), y, reduction=reduction)
