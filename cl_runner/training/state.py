"""The contents of live objects as tensors and plain values, and the way back.

A method's author lists nothing for a checkpoint: every attribute is collected, so none is lost.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

_OBJECT = "__object__"
_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device)


class Unrestorable(Exception):
    """The live objects cannot be given a recorded state exactly."""


def is_lack_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate" in str(error)


def collect(value: Any) -> Any:
    """A structure that `torch.load(weights_only=True)` can read. It shares the live tensors."""
    if isinstance(value, Tensor):
        return value.detach()
    if type(value) in _PLAIN:
        return value
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(collect, value))
    if isinstance(value, Mapping):
        return {key: collect(item) for key, item in value.items()}
    if isinstance(value, torch.Generator):
        return {_OBJECT: value.get_state()}
    if hasattr(value, "state_dict"):
        return {_OBJECT: collect(value.state_dict())}
    if hasattr(value, "__dict__"):
        return {_OBJECT: collect(vars(value))}
    raise TypeError(f"A state_dict cannot hold a {type(value).__name__}.")


def restore(value: Any, state: Any) -> Any:
    """`value` with the contents of `state`, whose tensors it may keep.

    It works in place where it can, so that optimizers and traced steps still point at live tensors.
    """
    if isinstance(state, Tensor):
        if isinstance(value, Tensor) and (value.shape, value.dtype) == (state.shape, state.dtype):
            value.detach().copy_(state)
            return value
        return state
    if isinstance(state, list | tuple):
        old = dict(enumerate(value)) if isinstance(value, list | tuple) else {}
        items = [restore(old.get(position), item) for position, item in enumerate(state)]
        if not isinstance(value, list):
            return type(state)(items)
        value[:] = items
        return value
    if not isinstance(state, dict):
        return state
    if _OBJECT in state:
        return _restore_object(value, state[_OBJECT])
    value = value if isinstance(value, dict) else {}
    entries = {key: restore(value.get(key), item) for key, item in state.items()}
    value.clear()
    value.update(entries)
    return value


def _restore_object(value: Any, state: Any) -> Any:
    if isinstance(value, torch.Generator):
        value.set_state(state)
    elif hasattr(value, "load_state_dict"):
        value.load_state_dict(state)
    elif hasattr(value, "__dict__"):
        restore(vars(value), state)
    else:
        raise Unrestorable("a module or other object of the method was not made in its __init__")
    return value


def clone(state: Any) -> Any:
    if isinstance(state, Tensor):
        return state.clone()
    if isinstance(state, list | tuple):
        return type(state)(map(clone, state))
    if isinstance(state, dict):
        return {key: clone(item) for key, item in state.items()}
    return state


def tensors(state: Any) -> Iterator[Tensor]:
    if isinstance(state, Tensor):
        yield state
    elif isinstance(state, list | tuple | dict):
        for item in state.values() if isinstance(state, dict) else state:
            yield from tensors(item)
