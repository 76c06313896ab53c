"""Mixed precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def in_bfloat16(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Autocast for the model's passes in training mode, and for nothing else.

    Around a whole step it would also round the projections, to three digits.
    """
    entered: list[torch.autocast] = []

    def enter(module: nn.Module, _: Any) -> None:
        entered.append(torch.autocast(device.type, torch.bfloat16, enabled=module.training))
        entered[-1].__enter__()

    def leave(_: nn.Module, __: Any, logits: Tensor | None) -> Tensor | None:
        entered.pop().__exit__(None, None, None)
        return None if logits is None else logits.float()  # None: the pass has raised an error

    with (
        model.register_forward_pre_hook(enter, prepend=True),
        model.register_forward_hook(leave, always_call=True),
    ):
        yield
