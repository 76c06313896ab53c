"""The checks of a guard's arguments, and the error for a model that it cannot protect."""

from typing import Any, get_args

from torch import nn


class Refusal(ValueError):
    """The guard cannot protect this model."""


def require_positive(**values: float) -> None:
    """Raise a ValueError that names the first argument that is not above 0."""
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} must be above 0, not {value}.")


def require_choice(name: str, value: str, choices: Any) -> None:
    """Raise a ValueError unless `value` is one of the `Literal` type `choices`."""
    if value not in get_args(choices):
        raise ValueError(f"{name} must be {' or '.join(get_args(choices))}, not {value}.")


def require_unsharded(model: nn.Module) -> None:
    """Refuse a model of which this process holds only a part of each weight."""
    if any(hasattr(module, "_is_fsdp_managed_module") for module in model.modules()) or any(
        hasattr(each, "device_mesh") or hasattr(each, "ds_id") for each in model.parameters()
    ):
        raise Refusal(
            "A guard needs whole weights, and these are sharded. Train without FSDP, DeepSpeed or "
            "tensor parallelism. DDP works."
        )
