"""What goes into a layer and the gradient that comes back, whose product is its weight gradient."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge


@dataclass(frozen=True)
class Tap:
    inputs: Tensor
    # Not the output itself, which an in-place ReLU would turn into the next layer's input.
    output: GradientEdge | None


@contextmanager
def tapping(layers: Iterable[nn.Module]) -> Iterator[dict[nn.Module, list[Tap]]]:
    """Each layer's calls within the block."""
    taps: dict[nn.Module, list[Tap]] = {layer: [] for layer in layers}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        edge = get_gradient_edge(output) if output.requires_grad else None
        taps[layer].append(Tap(inputs[0].detach(), edge))

    with ExitStack() as hooks:
        for layer in taps:
            hooks.enter_context(layer.register_forward_hook(record))
        yield taps


@torch.no_grad()
def sees_plain_inputs(model: nn.Module, layer: nn.Module, x: Tensor) -> bool:
    """Tried on a copy, since dropout shows only in training mode, where BatchNorm would learn."""
    model, layer = copy.deepcopy((model, layer))
    with tapping([layer]) as taps:
        model.train()(x)
    return len(taps[layer]) == 1 and torch.equal(taps[layer][0].inputs, x.flatten(1))


def with_ones(rows: Tensor) -> Tensor:
    """A bias is the weight of an input that is always 1."""
    return torch.cat([rows, rows.new_ones(len(rows), 1)], dim=1)
