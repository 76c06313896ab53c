"""Holds out examples for testing or validation, and keeps the copies of an example together.

A table with few distinct rows is therefore tested on combinations that it was not trained on. A
`split` column overrules that.
"""

import hashlib
import re
import unicodedata

import numpy as np
import torch
from torch import Tensor

from cl_runner.data.images.files import Images


def strata_of(y: Tensor, tasks: Tensor | None) -> Tensor:
    """Return a number for each example, which is equal where both class and task are equal."""
    return y if tasks is None else y + tasks * (y.max() + 1)


def example_keys(x: np.ndarray | Images) -> Tensor:
    """Return a 64-bit hash of each example, which is equal for copies of one example.

    Texts are copies if they have the same words in the same order, whatever their case and
    punctuation. Image files are copies if they have the same bytes.
    """
    if isinstance(x, Images):
        contents = (Images((item,)).digest().encode() for item in x.items)
    elif x.dtype == object:
        contents = (_words(text).encode(errors="replace") for text in x)
    else:  # adding zero turns -0.0 into 0.0
        contents = ((row + x.dtype.type(0)).tobytes() for row in x)
    hashes = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    return torch.tensor(np.frombuffer(hashes, np.int64))


def stratified_split(
    y: Tensor, fraction: float, generator: torch.Generator, keys: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Hold out a share of each class, and return the indices kept and held out, each ascending.

    A class of two examples or more appears on both sides, even if that separates its copies. The
    only example of a class is kept.

    Args:
        y: The class of each example.
        fraction: The share of each class to hold out.
        generator: The random generator that chooses the examples.
        keys: A number for each example. Examples with equal numbers count as one, and stay on the
            same side.

    Example:
        >>> y = torch.arange(20) % 2
        >>> kept, held_out = stratified_split(y, 0.2, torch.Generator().manual_seed(0))
        >>> y[held_out].bincount()
        tensor([2, 2])
    """
    if keys is None:
        is_held = _draw_held_out(y, fraction, generator)
    else:
        # Draw among the first copies, and let every other copy follow its first.
        _, first_rows, groups = np.unique(keys.numpy(), return_index=True, return_inverse=True)
        originals = torch.from_numpy(np.sort(first_rows))
        is_held = torch.zeros(len(y), dtype=torch.bool)
        is_held[originals] = _draw_held_out(y[originals], fraction, generator)
        is_held = is_held[torch.from_numpy(first_rows[groups])]
        is_one_sided = ~(torch.isin(y, y[is_held]) & torch.isin(y, y[~is_held]))
        if is_one_sided.any():
            is_held[is_one_sided] = _draw_held_out(y[is_one_sided], fraction, generator)
    return (~is_held).nonzero().flatten(), is_held.nonzero().flatten()


def _draw_held_out(y: Tensor, fraction: float, generator: torch.Generator) -> Tensor:
    is_held = torch.zeros(len(y), dtype=torch.bool)
    _, class_sizes = y.unique(return_counts=True)
    for rows in y.argsort(stable=True).split(class_sizes.tolist()):
        count = min(max(round(fraction * len(rows)), 1), len(rows) - 1)
        is_held[rows[torch.randperm(len(rows), generator=generator)[:count]]] = True
    return is_held


def _words(text: str) -> str:
    """Reduce a text to its words in lower case. A text without any word stays as it is."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())) or text
