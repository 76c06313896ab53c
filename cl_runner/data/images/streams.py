"""Images that stay on the disk, and are decoded a batch at a time.

One run on 20,000 colour JPEGs of 224 pixels, which are 12 GB as float32, peaked at 1.1 GB. That is
the proportional set size of the job and its two workers, sampled each second on a CPU under Linux.
It had method=sgd model.depth=1 model.width=16 train.epochs=1 train.lr=0.0003 threads=2.
"""

import math
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from cl_runner.data.images.files import Images
from cl_runner.data.images.format import ImageFormat
from cl_runner.data.raw import require_memory
from cl_runner.errors import UserError

MOST_WORKERS = 8
IMAGES_AT_ONCE = 64  # a larger request is decoded in parts, since converting makes copies

Change = Callable[[Tensor], Tensor]


class NotATensor(UserError, AttributeError):
    """Raised when a `Stream` is used in a way that needs all its images in memory."""


class Stream:
    """Takes the place of a tensor of images that is too large for memory.

    It has `len`, `shape`, `dtype` and `device`. `x[rows]`, `x.split(size)` and `x.index_select`
    decode the images and return real tensors. Any other use raises `NotATensor`.

    Args:
        images: The image files.
        format: The size and the scale to which they are decoded.
        changes: Functions that are applied to each decoded batch, in this order.
    """

    def __init__(self, images: Images, format: ImageFormat, changes: Sequence[Change] = ()) -> None:
        self._images, self._format, self._changes = images, format, changes
        example = self._apply_changes(torch.zeros(1, *format.shape, dtype=format.dtype))
        self.shape = torch.Size([len(images), *example.shape[1:]])
        self.ndim, self.dtype, self.device = example.ndim, example.dtype, example.device
        self.prefetch([])

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, rows: Any) -> Tensor:
        rows = self._indices(rows)
        if rows.ndim == 0:
            return self[rows[None]][0]
        if len(rows) <= IMAGES_AT_ONCE:
            return next(self._batches([rows]))
        shape = len(rows), *self.shape[1:]
        size = math.prod(shape) * self.dtype.itemsize
        require_memory("The method's sample of a task", size, "Let it take fewer.")
        x = torch.empty(shape, dtype=self.dtype, device=self.device)
        parts = rows.split(IMAGES_AT_ONCE)
        for place, part in zip(x.split(IMAGES_AT_ONCE), self._batches(parts), strict=True):
            place.copy_(part)
        return x

    def split(self, size: int) -> Iterator[Tensor]:
        return self._batches(torch.arange(len(self)).split(size))

    def prefetch(self, batches: Sequence[Tensor]) -> None:
        """Announce the next calls of `index_select`, so that workers can decode ahead of them."""
        self._announced = deque(rows.cpu() for rows in batches)
        self._coming = self._batches(list(self._announced))

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        if dim != 0:
            self._refuse(f"index_select({dim}, …)")
        if not (self._announced and torch.equal(self._announced[0], rows.cpu())):
            return self[rows]
        self._announced.popleft()
        x = next(self._coming)
        if not self._announced:
            self.prefetch([])  # this ends the worker processes
        return x

    def __getattr__(self, name: str) -> NoReturn:
        self._refuse(name)

    @classmethod
    def __torch_function__(cls, function: Any, *args: Any, **kwargs: Any) -> NoReturn:
        cls._refuse(function.__name__)

    @staticmethod
    def _refuse(what: str) -> NoReturn:
        raise NotATensor(
            f"These images stream from the disk, so `{what}` cannot have them all at once. Use "
            "task.x[rows] or task.x.split(size), or set dataset.stream=false."
        )

    def _indices(self, rows: Any) -> Tensor:
        if isinstance(rows, tuple):
            self._refuse("an index of several axes")
        return torch.arange(len(self))[rows.cpu() if isinstance(rows, Tensor) else rows]

    def _apply_changes(self, x: Tensor) -> Tensor:
        for change in self._changes:
            x = change(x)
        return x

    def _batches(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        threads = torch.get_num_threads()
        needs_no_workers = (
            min(threads, len(batches)) == 1 or multiprocessing.current_process().daemon
        )
        workers = 0 if needs_no_workers else min(threads, len(batches), MOST_WORKERS)
        loader: DataLoader[Any] = DataLoader(
            _Decoded(self._format, [self._images[rows.numpy()] for rows in batches]),
            batch_size=None,
            num_workers=workers,
            collate_fn=_unchanged,
            worker_init_fn=_end_with_parent,
            # Under a launcher the default is to spawn, which would import torch for every epoch.
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
            generator=torch.Generator(),  # the global one is left to dropout
        )
        for pixels in loader:
            if isinstance(pixels, UserError):
                raise pixels
            yield self._apply_changes(torch.from_numpy(pixels))


def streamed(images: Images, format: ImageFormat) -> Tensor:
    """Return a `Stream` that is typed as a tensor, so that methods can treat both alike."""
    return cast(Tensor, Stream(images, format))


def is_streamed(x: Tensor) -> bool:
    return isinstance(x, Stream)


def select_rows(x: Tensor, rows: Tensor) -> Tensor:
    """Return `x[rows]`. If `x` is a stream, so is the result, and nothing is decoded."""
    if not isinstance(x, Stream):
        return x[rows]
    return cast(Tensor, Stream(x._images[x._indices(rows).numpy()], x._format, x._changes))


def map_examples(x: Tensor, change: Change) -> Tensor:
    """Return `change(x)`. A stream applies it to each batch, so it must not mix examples."""
    if not isinstance(x, Stream):
        return change(x)
    return cast(Tensor, Stream(x._images, x._format, [*x._changes, change]))


class _Decoded(torch.utils.data.Dataset[Any]):
    """Decodes batches to NumPy arrays. Tensors would need shared memory, which containers lack."""

    def __init__(self, format: ImageFormat, batches: list[Images]) -> None:
        self.format, self.batches = format, batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> np.ndarray | UserError:
        try:
            return self.format.stacked(self.batches[index].items).numpy()
        except UserError as error:  # raised in a worker, it would arrive wrapped in a traceback
            return error


def _end_with_parent(worker: int) -> None:
    """End the worker when the run is killed, or it would wait for ever to deliver its batch."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _unchanged(item: Any) -> Any:
    return item
