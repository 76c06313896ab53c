"""What every reader returns, and the checks on classes and sizes that they share."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from cl_runner.data.image_files import Images
from cl_runner.data.splits import stratified_split
from cl_runner.errors import UserError

log = logging.getLogger(__name__)

# What people call the parts of a data set. Validation data stand in where there are no test data.
PART_NAMES = {
    "train": ("train", "training"),
    "test": ("test", "testing"),
    "val": ("val", "valid", "validation"),
}
# Not the run's seed: every run must be tested on the same examples.
HOLD_OUT_SEED = 0

Label = int | str
Examples = np.ndarray | Images
Labelled = tuple[Examples, Tensor]


@dataclass(frozen=True)
class RawData:
    """Examples as the user has them, and their indices into `labels`."""

    origin: Path | str  # for messages
    train: Labelled
    load_test: Callable[[], Labelled]
    labels: tuple[Label, ...]


def with_test_part(
    origin: Path | str,
    x: Examples,
    labels: np.ndarray,
    read_test: Callable[[], tuple[Examples, np.ndarray]],
) -> RawData:
    """Data whose classes are the distinct training labels."""
    classes = _classes(origin, labels)
    names = tuple(map(str, classes))

    def load_test() -> Labelled:
        test_x, test_labels = read_test()
        if unknown := set(map(str, test_labels.tolist())) - set(names):
            raise UserError(
                f"{origin}: these classes have test data but no training data: "
                f"{listing(sorted(unknown))}. The training classes are {listing(names)}."
            )
        test_y = _indices(test_labels, names)
        _warn_of_untested(origin, test_y, names)
        return test_x, test_y

    return RawData(origin, (x, _indices(labels, names)), load_test, classes)


def with_held_out_part(
    origin: Path | str, x: Examples, labels: np.ndarray, fraction: float
) -> RawData:
    """Data that are tested on a fixed `fraction` of each class."""
    classes = _classes(origin, labels)
    names = tuple(map(str, classes))
    y = _indices(labels, names)
    kept, held = stratified_split(y, fraction, torch.Generator().manual_seed(HOLD_OUT_SEED))
    if len(held) == 0:
        raise UserError(f"{origin} has no test part, and only one example of each class.")
    log.warning(
        "%s has no test part, so %d of its %d examples are held out for testing "
        "(dataset.test_fraction=%g).",
        *(origin, len(held), len(y), fraction),
    )
    _warn_of_untested(origin, y[held], names)
    test = x[held.numpy()], y[held]
    return RawData(origin, (x[kept.numpy()], y[kept]), lambda: test, classes)


def require_memory(origin: Path | str, size: int, advice: str) -> None:
    """Refuse `size` bytes of examples unless they fit twice: arranging them makes a copy."""
    available = psutil.virtual_memory().available
    if 2 * size > available:
        raise UserError(
            f"{origin} holds {size / 1e9:.3g} GB of examples. Loading them takes twice that, and "
            f"{available / 1e9:.3g} GB of memory are free. {advice}"
        )


def listing(names: Iterable[str], limit: int = 10) -> str:
    names = list(names)
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def _classes(origin: Path | str, labels: np.ndarray) -> tuple[Label, ...]:
    names = np.unique(labels).tolist()
    if len(names) < 2:
        raise UserError(f"{origin} has one class only ({names[0]}); at least two are needed.")
    are_numbers = all(re.fullmatch(r"[-+]?\d+(\.\d+)?", str(name)) for name in names)
    return tuple(sorted(names, key=float) if are_numbers else names)


def _indices(labels: np.ndarray, names: tuple[str, ...]) -> Tensor:
    index = {name: i for i, name in enumerate(names)}
    return torch.tensor([index[str(label)] for label in labels.tolist()])


def _warn_of_untested(origin: Path | str, test_y: Tensor, names: tuple[str, ...]) -> None:
    tested = set(test_y.tolist())
    if untested := [name for i, name in enumerate(names) if i not in tested]:
        log.warning("%s: these classes have no test data: %s.", origin, listing(untested))
