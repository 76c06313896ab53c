"""Accounting for the networks that a method has besides the configured model."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

from cl_runner.methods.base import Setup

AnyModule = TypeVar("AnyModule", bound=nn.Module)

# The weights, their gradient, Adam's two moments, and the copies that wait for a checkpoint.
COPIES_OF_THE_WEIGHTS = 10


def made_within_budget(
    setup: Setup, make: Callable[[], AnyModule], what: str, advice: str
) -> AnyModule:
    """Measured first on the meta device, where weights take no memory."""
    with torch.device("meta"):
        size = sum(parameter.nbytes for parameter in make().parameters())
    setup.budget.reserve(COPIES_OF_THE_WEIGHTS * size, what, advice)
    return make().to(setup.device).eval()


def count_parameters(*values: object) -> int:
    """Of those values that are modules."""
    modules = [value for value in values if isinstance(value, nn.Module)]
    return sum(parameter.numel() for module in modules for parameter in module.parameters())
