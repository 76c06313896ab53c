"""The last step from stored examples to model inputs."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_runner.errors import UserError

VALUES_PER_CHUNK = 2**20
# A feature that is nearly always zero has a tiny deviation, which would make its rare values huge.
LARGEST_FEATURE = 10
# In deviations. What barely varies in the first task can lie a million of them out in the next.
LINEAR_RANGE = 3


@dataclass(frozen=True)
class Normalization:
    mean: Tensor  # broadcasts against one example
    std: Tensor
    pad_to: int | None
    linear_range: float | None = None  # beyond it, inputs grow with the logarithm

    def __call__(self, x: Tensor) -> Tensor:
        x = (padded(scaled(x), self.pad_to) - self.mean.to(x.device)).div_(self.std.to(x.device))
        if self.linear_range is None:
            return x
        inside = x.clamp(-self.linear_range, self.linear_range)
        return x.sub_(inside).abs_().log1p_().copysign_(inside).add_(inside)


def scaled(x: Tensor) -> Tensor:
    """float32, with bytes in [0, 1]."""
    return x if x.is_floating_point() else x / 255


def padded(x: Tensor, side: int | None) -> Tensor:
    if side is None:
        return x
    rows, columns = side - x.shape[-2], side - x.shape[-1]
    return F.pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))


def given(key: str, values: list[float], x: Tensor) -> Tensor:
    if len(values) not in (1, x.shape[1]):
        raise UserError(
            f"dataset.{key} has {len(values)} values. Give one, or one for each "
            f"{'channel' if x.ndim == 4 else 'feature'} ({x.shape[1]})."
        )
    return torch.tensor(list(values), dtype=torch.float32).view(-1, *[1] * (x.ndim - 2))


def measured(x: Tensor, pad_to: int | None, are_features: bool) -> tuple[Tensor, Tensor]:
    """Mean and deviation: of each feature, of each padded channel, or of all flattened bytes.

    The deviation of what is constant is 0.
    """
    dims = (0, 2, 3) if x.ndim == 4 else (0,) if are_features else (0, 1)
    chunks = x.split(max(1, VALUES_PER_CHUNK // x.shape[1:].numel()))
    moments = [
        (
            len(chunk),
            *torch.var_mean(
                padded(scaled(chunk), pad_to).double(), dims, correction=0, keepdim=True
            ),
        )
        for chunk in chunks
    ]
    lengths, *columns = zip(*moments, strict=True)
    variances, means = map(torch.cat, columns)
    sizes = torch.tensor(lengths).view(-1, *[1] * (x.ndim - 1))
    mean = (sizes * means).sum(0) / len(x)
    std = ((sizes * (variances + (means - mean) ** 2)).sum(0) / len(x)).sqrt()
    if are_features:
        std = std.maximum((x.amax(0) - mean).maximum(mean - x.amin(0)) / LARGEST_FEATURE)
    return mean.float(), std.masked_fill(std <= 1e-7 * mean.abs(), 0).float()
