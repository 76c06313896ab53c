"""The only minibatch loop, and the only place that knows how a step is executed."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from cl_runner.basics.seeds import Seeds, global_random_state, set_global_random_state
from cl_runner.errors import Diverged
from cl_runner.training.acceleration.compiling import NoCompiler, compiled
from cl_runner.training.acceleration.tracing import Trace, Untraceable, as_function, trace
from cl_runner.training.checkpoints import Checkpoints
from cl_runner.training.state import clone, collect, restore
from cl_runner.training.stopwatch import Stopwatch

log = logging.getLogger(__name__)

Execution = Literal["auto", "eager", "traced", "compiled", "cuda_graph"]

# Tracing costs about as much as it saves in this many steps of a small network.
STEPS_THAT_REPAY_TRACING = 100
# Compiling costs more, but the other tasks and seeds of a sweep mostly reuse its result.
STEPS_THAT_REPAY_COMPILING = 500


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    rows: Tensor  # where x and y lie in the data being fitted
    progress: Tensor  # a scalar that runs from 0 towards 1 over the fit


Step = Callable[[Batch], Tensor]
_IndexedStep = Callable[[Tensor, Tensor], None]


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
        self._execution = execution
        self._is_looping, self._has_compiler = False, True
        self.begin_task(0)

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
        start = checkpoints.rewind(loop, state) if checkpoints else 0
        hidden = None if self._show_progress else True  # None: only on a terminal
        self._is_looping = True
        try:
            positions = range(start, count)
            for position in tqdm(positions, name, count, False, initial=start, disable=hidden):
                yield position
                if checkpoints and time.monotonic() >= checkpoints.due:
                    checkpoints.record(loop, position + 1, state)
                    checkpoints.save()
        finally:
            self._is_looping = False
        if checkpoints:
            checkpoints.record(loop, count, state)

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

        fast: _IndexedStep | None = None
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
        self, step: _IndexedStep, batch: tuple[Tensor, Tensor], state: Any, static: bool, count: int
    ) -> _IndexedStep:
        pays = self._execution != "auto" or count >= STEPS_THAT_REPAY_TRACING
        if self._execution == "eager" or not (static and pays):
            return step
        # The trial steps are undone, so that a resumed run, which traces later, computes the same.
        before, random_state = clone(collect(state)), global_random_state(self._device)
        try:
            inputs = [tensor.clone() for tensor in batch]
            traced = trace(step, *inputs)
            if self._execution == "cuda_graph":
                return _captured(as_function(traced), inputs)
            return self._compiled(traced, count) or as_function(traced)
        except Untraceable as reason:
            log.warning("The step runs eagerly, because %s.", reason)
            return step
        finally:
            restore(state, before)
            set_global_random_state(random_state, self._device)

    def _compiled(self, traced: Trace, count: int) -> _IndexedStep | None:
        is_auto = self._execution == "auto"
        wanted = count >= STEPS_THAT_REPAY_COMPILING if is_auto else self._execution == "compiled"
        if not (wanted and self._has_compiler and self._device.type == "cpu"):
            return None
        try:
            return compiled(traced, only_if_faster=is_auto)
        except NoCompiler as reason:
            log.warning("Steps run uncompiled, and slower, for want of a C compiler: %s", reason)
            self._has_compiler = False
            return None


def _captured(step: _IndexedStep, inputs: list[Tensor]) -> _IndexedStep:
    """The step as a CUDA graph, which launches all its kernels in one call."""
    # Libraries allocate their workspaces at first use, which must happen before the capture.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(*inputs)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step(*inputs)

    def replay(rows: Tensor, progress: Tensor, _keep_alive: _IndexedStep = step) -> None:
        inputs[0].copy_(rows)
        inputs[1].copy_(progress)
        graph.replay()

    return replay
