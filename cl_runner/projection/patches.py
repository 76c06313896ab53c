"""A convolution as a matrix: the patches that its kernel covers are the rows that it multiplies."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[tuple[int, int]]
    dilation: Sequence[int]

    @staticmethod
    def of(
        size: Sequence[int],
        stride: int | Sequence[int],
        padding: int | Sequence[int] | str,
        dilation: int | Sequence[int],
    ) -> "Window":
        """From the arguments of F.conv1d, F.conv2d or F.conv3d."""

        def for_each_axis(value: int | Sequence[int]) -> list[int]:
            values = [value] if isinstance(value, int) else list(value)
            return values * (len(size) // len(values))

        dilation = for_each_axis(dilation)
        if isinstance(padding, str):
            totals = [
                d * (k - 1) * (padding == "same") for k, d in zip(size, dilation, strict=True)
            ]
        else:
            totals = [2 * each for each in for_each_axis(padding)]
        sides = [(total // 2, total - total // 2) for total in totals]
        return Window(tuple(size), for_each_axis(stride), sides, dilation)

    def patches(self, images: Tensor) -> Tensor:
        """(examples × positions, channels × kernel), from (examples, channels, ...)."""
        images = F.pad(images, [side for sides in reversed(self.padding) for side in sides])
        axes = zip(self.size, self.stride, self.dilation, strict=True)
        for axis, (size, stride, dilation) in enumerate(axes, start=2):
            images = images.unfold(axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
        last = len(self.size) + 1
        return images.movedim(1, last).flatten(last).flatten(0, -2)
