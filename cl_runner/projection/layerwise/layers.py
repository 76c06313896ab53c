"""Linear and convolutional layers as one thing: a matrix that multiplies rows of inputs."""

from collections.abc import Collection, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.projection.taps import with_ones

Layer = nn.Linear | nn.Conv2d


def layers_of(model: nn.Module, parameters: Collection[Tensor]) -> dict[str, Layer]:
    """The layers whose weights are all among `parameters`, and belong to no other module."""
    chosen = set(parameters)
    owned = [p for module in model.modules() for p in module.parameters(recurse=False)]
    # Attention reads its output layer's weights without calling it, so the inputs cannot be seen.
    unseen = {m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention)}
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, Layer) and module not in unseen and getattr(module, "groups", 1) == 1
        if all(p in chosen and sum(p is q for q in owned) == 1 for p in weights_of(module))
    }


def weights_of(layer: Layer) -> list[Tensor]:
    return [layer.weight] if layer.bias is None else [layer.weight, layer.bias]


def width_of(layer: Layer) -> int:
    return layer.weight[0].numel() + (layer.bias is not None)


def as_matrix(parts: Sequence[Tensor]) -> Tensor:
    """(outputs, width), from tensors shaped like a layer's weights."""
    columns = [part.reshape(len(part), -1) for part in parts]
    return torch.cat(columns, dim=1) if len(columns) > 1 else columns[0]


def as_weights(layer: Layer, matrix: Tensor) -> list[Tensor]:
    if layer.bias is None:
        return [matrix.reshape(layer.weight.shape)]
    return [matrix[:, :-1].reshape(layer.weight.shape), matrix[:, -1]]


def input_rows(layer: Layer, inputs: Tensor, stride: int | None = None) -> Tensor:
    """(rows, width): a row for each input vector, or for each patch that a kernel covers."""
    if isinstance(layer, nn.Conv2d):
        mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        padded = F.pad(inputs, layer._reversed_padding_repeated_twice, mode)
        inputs = F.unfold(padded, layer.kernel_size, layer.dilation, 0, stride or layer.stride).mT
    rows = inputs.reshape(-1, inputs.shape[-1])
    return rows if layer.bias is None else with_ones(rows)
