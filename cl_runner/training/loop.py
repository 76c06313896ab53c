"""The only minibatch loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from cl_runner.basics.seeds import Seeds
from cl_runner.errors import Diverged
from cl_runner.training.acceleration import Accelerator, Execution, IndexedStep
from cl_runner.training.checkpoints import Checkpoints
from cl_runner.training.stopwatch import Stopwatch


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    rows: Tensor  # where x and y lie in the data being fitted
    progress: Tensor  # a scalar that runs from 0 towards 1 over the fit


Step = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class Periodic:
    """Work done after every so many steps, and after the last."""

    steps: int
    action: Callable[[], None]


class Loop:
    def __init__(
        self,
        seeds: Seeds,
        device: torch.device,
        execution: Execution = "auto",
        show_progress: bool = False,
    ) -> None:
        self.stopwatch = Stopwatch(device)
        self.checkpoints: Checkpoints | None = None
        self.curves: list[tuple[int, str, list[float]]] = []
        self._seeds, self._device, self._show_progress = seeds, device, show_progress
        self._accelerator = Accelerator(execution, device)
        self._is_looping = False
        # Where a run holds a user's code: its method, from which any loop may change anything
        # short of objects of the types `outside`.
        self.users_objects: Any = None
        self.outside: tuple[type, ...] = ()
        self.begin_task(0)

    @property
    def replays(self) -> bool:
        """Whether a resumed run goes through all its tasks again, as checkpoints.py explains."""
        return self.users_objects is not None

    def begin_task(self, index: int) -> None:
        self._task, self._loops_begun, self._fits_begun = index, 0, 0

    def add_curve(self, name: str, values: Tensor) -> None:
        self.curves.append((self._task + 1, name, values.tolist()))

    def resumable(self, count: int, state: Any, name: str) -> Iterator[int]:
        """`range(count)` with a progress bar, which a resumed run enters where it was stopped.

        `state` is a list of everything that the loop's body changes, which it must do in place.
        """
        if self._is_looping:
            raise RuntimeError("fit and resumable cannot be nested. Make the outer loop a range.")
        loop, checkpoints = self._loops_begun, self.checkpoints
        self._loops_begun += 1
        state = [self.users_objects, state] if self.replays else state
        start = checkpoints.rewind(loop, state, self.outside) if checkpoints else 0
        hidden = None if self._show_progress else True  # None: only on a terminal
        self._is_looping = True
        try:
            positions = range(start, count)
            for position in tqdm(positions, name, count, False, initial=start, disable=hidden):
                yield position
                if checkpoints and time.monotonic() >= checkpoints.due:
                    checkpoints.record(loop, position + 1, state, self.outside)
                    checkpoints.save()
        finally:
            self._is_looping = False
        if checkpoints and start < count:
            checkpoints.record(loop, count, state, self.outside)

    def fit(
        self,
        step: Step,
        x: Tensor,
        y: Tensor,
        *,
        state: Any,
        epochs: int,
        batch_size: int,
        drop_last: bool = False,
        static: bool = False,
        periodic: Periodic | None = None,
        after_epoch: Callable[[int], None] | None = None,
        name: str = "train",
    ) -> None:
        """Call `step` on shuffled batches. A `static` step runs the same operations every time."""
        per_epoch = max(len(y) // batch_size, 1) if drop_last else math.ceil(len(y) / batch_size)
        count, fit = epochs * per_epoch, self._fits_begun
        self._fits_begun += 1
        total, losses = torch.zeros((), device=self._device), torch.zeros(epochs)
        state = [state, total, losses]

        def eager(rows: Tensor, progress: Tensor) -> None:
            batch = Batch(x.index_select(0, rows), y.index_select(0, rows), rows, progress)
            total.add_(step(batch).detach())

        def batches_of(epoch: int) -> list[tuple[Tensor, Tensor]]:
            # Drawn from the epoch's number, so that a checkpoint needs no record of the order.
            generator = self._seeds.generator("order", self._task, fit, epoch)
            order = torch.randperm(len(y), generator=generator).to(self._device)
            steps = torch.arange(epoch * per_epoch, (epoch + 1) * per_epoch, device=self._device)
            return list(zip(order.split(batch_size), (steps / count).unbind(), strict=False))

        fast: IndexedStep | None = None
        batches: list[tuple[Tensor, Tensor]] = []
        short_slot = len(y) // batch_size or None  # an epoch's last batch, if it is not full
        with self.stopwatch.phase("train"):
            for position in self.resumable(count, state, name):
                epoch, slot = divmod(position, per_epoch)
                if slot == 0 or not batches:
                    batches = batches_of(epoch)
                    fast = fast or self._accelerated(eager, batches[0], state, static, count)
                (eager if slot == short_slot else fast)(*batches[slot])  # type: ignore[misc]
                if periodic and ((position + 1) % periodic.steps == 0 or position + 1 == count):
                    periodic.action()
                if slot + 1 == per_epoch:
                    losses[epoch] = loss = total.item() / per_epoch  # the epoch's only host read
                    total.zero_()
                    if not math.isfinite(loss):
                        self.add_curve(name, losses[: epoch + 1])
                        raise Diverged(f"the loss is {loss} in epoch {epoch + 1}")
                    if after_epoch:
                        after_epoch(epoch)
        self.add_curve(name, losses)

    def _accelerated(
        self, step: IndexedStep, batch: tuple[Tensor, Tensor], state: Any, static: bool, count: int
    ) -> IndexedStep:
        if not static:
            return step
        return self._accelerator(step, batch, count, state, self.outside if self.replays else None)
