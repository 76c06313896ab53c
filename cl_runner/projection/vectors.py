"""Several tensors as one vector, and back."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def shaped_like(parameters: Sequence[Tensor], vector: Tensor) -> list[Tensor]:
    pieces = vector.split([parameter.numel() for parameter in parameters])
    return [piece.view(each.shape) for each, piece in zip(parameters, pieces, strict=True)]


@torch.no_grad()
def add_to(parameters: Sequence[Tensor], vector: Tensor, scale: float = 1.0) -> None:
    for parameter, piece in zip(parameters, shaped_like(parameters, vector), strict=True):
        parameter.add_(piece, alpha=scale)


def precise(tensor: Tensor) -> Tensor:
    """In float32 at least: half precision would round away most of a projection."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
