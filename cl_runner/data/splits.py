"""How a share of the examples is held out."""

import torch
from torch import Tensor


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
