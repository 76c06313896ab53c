"""What goes into a layer and the gradient that comes back, whose product is its weight gradient."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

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
