"""Random changes to the training examples, drawn for each one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from cl_runner.basics.ranges import Natural

Transform = Callable[[Tensor], Tensor]  # of one example


@dataclass(frozen=True)
class CropFlip:
    """A shift of up to `padding` pixels, with black for what comes into view, and a mirroring."""

    padding: Natural | None

    def __call__(self, image: Tensor) -> Tensor:
        if image.ndim != 3:
            raise ValueError("it needs images")
        sides = image.shape[1:]
        return _crop_flip(sides, min(sides) // 8 if self.padding is None else self.padding)(image)


@cache
def _crop_flip(sides: torch.Size, padding: int) -> Transform:
    from torchvision.transforms import v2  # slow to import

    return v2.Compose([v2.RandomCrop(tuple(sides), padding), v2.RandomHorizontalFlip()])


@dataclass(frozen=True)
class Augmentation:
    """Transforms expect pixels from 0 to 1, so the inputs' normalisation is undone around them."""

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
