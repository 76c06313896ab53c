"""Data augmentation: a random change to each training example.

Two methods at one seed meet the same augmented batches. A replay memory stores the originals, and
augments them anew whenever it replays them. A teacher answers on the augmented batch. Bases, Fisher
information, exemplars and validation use the originals.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from cl_runner.basics.ranges import Natural

Transform = Callable[[Tensor], Tensor]  # It takes one example, and not a batch.


@dataclass(frozen=True)
class CropFlip:
    """Pad an image with black, crop it at random to its old size, and mirror it half the time.

    Args:
        padding: The pixels added on each side. Null is an eighth of the image's side, so 4 for
            CIFAR.

    Example:
        >>> CropFlip(padding=4)(torch.rand(3, 32, 32)).shape
        torch.Size([3, 32, 32])
    """

    padding: Natural | None

    def __call__(self, image: Tensor) -> Tensor:
        if image.ndim != 3:
            raise ValueError("it needs images")
        sides = image.shape[1:]
        padding = min(sides) // 8 if self.padding is None else self.padding
        return _crop_flip(sides, padding)(image)


@cache
def _crop_flip(sides: torch.Size, padding: int) -> Transform:
    from torchvision.transforms import v2  # It is slow to import.

    return v2.Compose([v2.RandomCrop(tuple(sides), padding), v2.RandomHorizontalFlip()])


@dataclass(frozen=True)
class Augmentation:
    """Applies a transform to each example of a normalised batch.

    Transforms expect pixels from 0 to 1, so the normalisation is undone first and redone after.
    """

    transform: Transform
    mean: Tensor
    std: Tensor

    @torch.no_grad()
    def __call__(self, x: Tensor, seed: int) -> Tensor:
        if len(x) == 0:
            return x
        mean, std = self.mean.to(x), self.std.to(x)
        # torchvision draws from the global generator, which dropout and replay use too.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            changed = torch.stack([self.transform(each) for each in x * std + mean])
        return changed.sub_(mean).div_(std)
