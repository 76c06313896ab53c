"""A cloud of points for each class."""

import torch


def blobs(num_classes: int, spread: float) -> dict[str, torch.Tensor]:
    y = torch.arange(100 * num_classes) % num_classes
    return {"x": torch.randn(num_classes, 20)[y] + spread * torch.randn(len(y), 20), "y": y}
