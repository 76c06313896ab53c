"""Labelled examples, and how a share of them is held out."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Split:
    """Examples as stored, and their classes.

    x is (N, channels, height, width) or (N, features), as uint8 or float32.
    y is (N,) int64 and indexes `Dataset.labels`. Where the data name tasks, `tasks` indexes those.
    """

    x: Tensor
    y: Tensor
    tasks: Tensor | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Tensor) -> "Split":
        return Split(self.x[rows], self.y[rows], None if self.tasks is None else self.tasks[rows])

    def in_task(self, task: int) -> Tensor:
        assert self.tasks is not None
        return self.tasks == task


def strata_of(y: Tensor, tasks: Tensor | None) -> Tensor:
    """A number for each class in each task."""
    return y if tasks is None else y + tasks * (y.max() + 1)


def stratified_split(
    y: Tensor, fraction: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The rows kept and the rows held out, each ascending, with `fraction` of each class held.

    A class of two examples or more appears on both sides. A lone example is kept.
    """
    is_held = torch.zeros(len(y), dtype=torch.bool)
    for rows in y.argsort(stable=True).split(y.unique(return_counts=True)[1].tolist()):
        count = min(max(round(fraction * len(rows)), 1), len(rows) - 1)
        is_held[rows[torch.randperm(len(rows), generator=generator)[:count]]] = True
    return (~is_held).nonzero().flatten(), is_held.nonzero().flatten()
