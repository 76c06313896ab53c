"""Detects protected weights that move without the guard, as under an unattached optimizer.

After each guarded step, the check reads a sample of every protected tensor and widens the range
that each sampled entry has had since the last `consolidate`. Before a forward pass or a step, all
entries must still lie within their ranges. So the weights of an earlier epoch pass, and so does any
average of such weights, while an unguarded step soon takes some entry out of its range.

The values decide, because a tensor's version counter misses fused optimizers and `.data`, and
counts writes that change nothing.

The check has these limits:

- A change to a few single entries can miss the sample.
- A compiled model is checked at its next optimizer step, and a loop with `protecting` at its next
  block.
- On a GPU a normal step never waits for the result. An edit through `.data` between guarded steps
  looks normal there, so it may be reported as late as the next `consolidate`.
- A step that is itself compiled, traced or captured in a CUDA graph turns the check off until the
  next `consolidate`.
"""

import warnings
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from cl_runner.projection.vectors import sampled

ENTRIES_PER_TENSOR = 256
ROUNDING = 1e-5  # An average of equal weights may differ from them by this share.

_active: weakref.WeakSet["SelfCheck"] = weakref.WeakSet()
_all_paused = ContextVar("all_paused", default=False)


class SelfCheck:
    """Raises an error in a training pass or a step that finds the weights out of their ranges.

    A pass without gradients only warns. It does no harm, and programs do evaluate other weights.
    """

    def __init__(self, model: nn.Module, guard_name: str) -> None:
        self._model, self._guard_name = model, guard_name
        self._weights: dict[str, Tensor] = {}
        self._ranges: _Ranges | None = None  # If None, they start at the values read next.
        self._remove_forward_hook: weakref.finalize[Any, Any] | None = None
        # The check pauses while a guarded step is open. A step that failed drops out by itself.
        self.open_steps: weakref.WeakSet[Any] = weakref.WeakSet()
        self._steps_are_traced = False
        self._has_just_stepped = False
        # Reading a result from a GPU stalls it. These tell an unusual step, which is worth that.
        self._passes, self._most_passes_per_step = 0, 1
        self._optimizer_has_stepped = False
        self._versions: list[int] = []

    def follow(self, weights: Mapping[str, Tensor]) -> None:
        """Check these parameters from now on. A user may have replaced some by wider ones."""
        self._weights = dict(weights)

    def follows(self, tensors: Mapping[str, Tensor]) -> bool:
        """Return whether there are weights to check, and they are still the model's."""
        named = self._weights.items()
        return bool(named) and all(tensors.get(name) is each for name, each in named)

    def start(self, weights: Mapping[str, Tensor], *, at_next_use: bool = False) -> None:
        """Accept the weights as they are now, or as they will be when they are next used."""
        self.follow(weights)
        self._ranges, self._steps_are_traced, self._passes = None, False, 0
        _hook_all_optimizers()
        _active.add(self)
        if not at_next_use:
            self._accept()

    def stop(self) -> None:
        self._weights, self._ranges = {}, None
        _active.discard(self)
        if self._remove_forward_hook is not None:
            self._remove_forward_hook()
            self._remove_forward_hook = None

    @property
    def is_active(self) -> bool:
        return self in _active

    def hook_forward(self) -> None:
        """Check before each forward pass, until `stop` is called or the guard is deleted."""
        if self._remove_forward_hook is None:
            handle = self._model.register_forward_pre_hook(CheckBeforeForward(self))
            self._remove_forward_hook = weakref.finalize(self, handle.remove)

    def supersede_others(self) -> None:
        """Pause older guards of these weights until their next use, as this may replace them."""
        parameters = set(self._model.parameters())
        for other in list(_active):
            if not parameters.isdisjoint(other._weights.values()):
                _active.discard(other)
                other._ranges = None

    @contextmanager
    def guarded_step(self) -> Iterator[None]:
        """Check the weights on entry, and accept whatever the block makes of them."""
        self.verify(is_training=True)
        step = _Step()
        self.open_steps.add(step)
        try:
            yield
        finally:
            self.open_steps.discard(step)
        self.after_guarded_step()

    def after_guarded_step(self) -> None:
        """Widen the ranges to include the weights that the guard has just produced."""
        if is_being_recorded():  # The repeats of this step will run without any hooks.
            self._steps_are_traced = True
            _active.discard(self)
        if self._steps_are_traced or not self._weights:
            return
        _hook_all_optimizers()
        _active.add(self)
        self._most_passes_per_step = max(self._most_passes_per_step, self._passes)
        self._passes, self._optimizer_has_stepped = 0, False
        # A guard that came earlier in the same step must accept what this one made of its weights.
        for other in list(_active):
            if other is not self and other._has_just_stepped and other._shares_weights(self):
                other._accept()
        self._accept()
        self._has_just_stepped = True

    def before_forward(self) -> None:
        if self._is_paused():
            return
        is_training = torch.is_grad_enabled()
        if is_training:
            self._passes += 1
        self.verify(is_training=is_training)

    def before_step_of(self, optimizer: Optimizer) -> None:
        """Check before a step, which also covers compiled models and direct calls of `forward`."""
        if self._is_paused():
            return
        weights = set(self._weights.values())
        if any(each in weights for group in optimizer.param_groups for each in group["params"]):
            self.verify(is_training=True)
            self._optimizer_has_stepped = True
            self.hook_forward()

    def verify(self, *, is_training: bool, may_wait: bool = False) -> None:
        """Report weights that are out of their ranges. `may_wait` allows waiting for a GPU."""
        if self._is_paused():
            return
        self._has_just_stepped = False
        ranges, values = self._read()
        if not (may_wait or _can_read_at_once(values) or self._is_step_unusual()):
            if is_training:  # Keep the finding on the device until there is a reason to wait.
                ranges.unreported = ranges.unreported | ranges.excludes(values)
            return
        self._versions, self._optimizer_has_stepped = self._current_versions(), False
        moved = ranges.take_findings(values)
        if moved is None:
            return
        if is_training:
            self._optimizer_has_stepped = True  # so that the next pass looks again
            raise RuntimeError(self._message(moved))
        warnings.warn(self._message(moved), stacklevel=2)

    def _is_paused(self) -> bool:
        return (
            is_being_recorded() or not self.is_active or bool(self.open_steps) or _all_paused.get()
        )

    def _is_step_unusual(self) -> bool:
        return (
            self._optimizer_has_stepped
            or self._passes > self._most_passes_per_step
            or self._versions != self._current_versions()
        )

    def _current_versions(self) -> list[int]:
        return [each._version for each in self._weights.values()]

    def _shares_weights(self, other: "SelfCheck") -> bool:
        return not set(self._weights.values()).isdisjoint(other._weights.values())

    def _read(self) -> tuple["_Ranges", Tensor]:
        values = sampled(self._weights.values(), ENTRIES_PER_TENSOR)
        # In another type or memory format, the sample cannot be compared with the old ones.
        layout = [(each.dtype, each.shape, each.stride()) for each in self._weights.values()]
        if self._ranges is None or self._ranges.layout != layout:
            self._ranges = _Ranges(values, layout)
        self._ranges.move_to(values.device)
        return self._ranges, values

    def _accept(self) -> None:
        ranges, values = self._read()
        ranges.include(values)
        self._versions = self._current_versions()

    def _message(self, moved: Tensor) -> str:
        sizes = [min(each.numel(), ENTRIES_PER_TENSOR) for each in self._weights.values()]
        parts = zip(self._weights, moved.split(sizes), strict=True)
        first, *others = [name for name, part in parts if part.any()]
        names = f"{first} and {len(others)} more" if others else first
        return (
            f"{self._guard_name} protects weights that have moved other than through it ({names}), "
            "so the old tasks are at risk. Call guard.attach(optimizer) on every optimizer that "
            "trains them, also on a new one. Put any other update inside `with "
            "guard.protecting():`. If you loaded or changed the weights on purpose, call "
            "guard.detach() first, and attach again afterwards."
        )


class _Step:
    """Marks an open step in the weak set `SelfCheck.open_steps`."""


class _Ranges:
    """The least and the greatest value that guarded steps have given each sampled entry."""

    def __init__(self, values: Tensor, layout: object) -> None:
        self.layout = layout
        self._low = self._high = self._latest = values
        self.unreported = self._nothing = torch.zeros_like(values, dtype=torch.bool)

    def move_to(self, device: torch.device) -> None:
        if self._low.device != device:
            for name in ("_low", "_high", "_latest", "unreported", "_nothing"):
                setattr(self, name, getattr(self, name).to(device))

    def include(self, values: Tensor) -> None:
        self._low, self._high = self._low.fmin(values), self._high.fmax(values)
        self._latest = values

    def excludes(self, values: Tensor) -> Tensor:
        return (values - values.clamp(self._low, self._high)).abs() > ROUNDING * values.abs()

    def take_findings(self, values: Tensor) -> Tensor | None:
        """Return a mask of the entries that have left their ranges, or None if none has."""
        if self.unreported is self._nothing and torch.equal(values, self._latest):
            return None
        moved, self.unreported = self.unreported | self.excludes(values), self._nothing
        return moved if moved.any() else None


class CheckBeforeForward:
    """A hook on the model. It keeps no guard alive, and does nothing in a copy of the model."""

    def __init__(self, check: SelfCheck | None = None) -> None:
        self._check = None if check is None else weakref.ref(check)

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckBeforeForward, ()

    def __call__(self, *_: Any) -> None:
        if not torch.compiler.is_compiling() and self._check and (check := self._check()):
            check.before_forward()


def weights_to_check(model: nn.Module, protected: Collection[str]) -> dict[str, Tensor]:
    """Return the protected parameters, except embeddings that rescale themselves in each pass."""
    tables = [m for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)]
    rescaled = {table.weight for table in tables if table.max_norm is not None}
    named = model.named_parameters()
    return {name: each for name, each in named if name in protected and each not in rescaled}


@contextmanager
def all_checks_paused() -> Iterator[None]:
    """Pause all checks, or a guard's own passes would see a check read the weights."""
    token = _all_paused.set(True)
    try:
        yield
    finally:
        _all_paused.reset(token)


def is_being_recorded() -> bool:
    """Return whether a compiler, a tracer, torch.func or a CUDA graph is recording this code."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


def _can_read_at_once(values: Tensor) -> bool:
    return values.is_cpu


@cache
def _hook_all_optimizers() -> None:
    def before_step(optimizer: Optimizer, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            for check in list(_active):
                check.before_step_of(optimizer)

    register_optimizer_step_pre_hook(before_step)
