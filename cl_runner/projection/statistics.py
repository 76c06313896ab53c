"""Keeping the running statistics of BatchNorm and its relatives as they are.

Putting them back after each step would not do: the new task would be learned under its batches'
statistics and then evaluated under the old ones. So these layers compute as in evaluation.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from torch import nn


class _Evaluating:
    """The two hooks around a layer's call. In a copy or a pickle of the model they do nothing."""

    def __init__(self, is_active: bool = False) -> None:
        self._is_active, self._was_training = is_active, False

    def __reduce__(self) -> tuple[Any, ...]:
        return _Evaluating, ()

    def enter(self, layer: nn.Module, _: Any) -> None:
        if self._is_active:
            self._was_training, layer.training = layer.training, False

    def leave(self, layer: nn.Module, *_: Any) -> None:
        if self._is_active:
            layer.training = self._was_training


def fixed_statistics(model: nn.Module, buffers: Iterable[str]) -> ExitStack:
    """Until it is closed, the layers whose running mean is among `buffers` keep and use it."""
    hooks = ExitStack()
    for owner, _, name in (each.rpartition(".") for each in buffers):
        if name == "running_mean":
            layer, mode = model.get_submodule(owner), _Evaluating(is_active=True)
            hooks.enter_context(layer.register_forward_pre_hook(mode.enter))
            # First, so that two guards on one model leave in the opposite order.
            leaving = layer.register_forward_hook(mode.leave, prepend=True, always_call=True)
            hooks.enter_context(leaving)
    return hooks
