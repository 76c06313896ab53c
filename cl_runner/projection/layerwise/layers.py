"""Every linear map as one thing: a matrix that multiplies rows of inputs, with the bias last."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cl_runner.projection.calls import Call, Wiring
from cl_runner.projection.vectors import precise


@dataclass(frozen=True, eq=False)
class Layer:
    wiring: Wiring
    parameters: Sequence[Tensor]  # the weight, and the bias if that is protected too

    @staticmethod
    def of(wiring: Wiring, tensors: Mapping[str, Tensor]) -> "Layer":
        return Layer(wiring, [tensors[name] for name in (wiring.weight, wiring.bias) if name])

    @property
    def name(self) -> str:
        return self.wiring.weight

    @property
    def weight(self) -> Tensor:
        return self.parameters[0]

    @property
    def has_bias(self) -> bool:
        return self.wiring.bias is not None

    @property
    def is_convolution(self) -> bool:
        return self.weight.ndim > 2

    @property
    def outputs(self) -> int:
        return self.weight.shape[1 if self.wiring.transposed else 0]

    @property
    def width(self) -> int:
        return self.weight.numel() // self.outputs + self.has_bias

    def zeros(self, *shape: int) -> Tensor:
        """On the layer's device, and in the type in which it is projected."""
        return precise(self.weight.new_zeros(shape))

    def as_matrix(self, parts: Sequence[Tensor]) -> Tensor:
        """A new (outputs, width) tensor, from tensors shaped like `parameters`."""
        weight = parts[0].T if self.wiring.transposed else parts[0].flatten(1)
        columns = [weight, *(bias[:, None] for bias in parts[1:])]
        return precise(torch.cat(columns, dim=1) if self.has_bias else weight.clone())

    def as_parts(self, matrix: Tensor) -> list[Tensor]:
        weight = matrix[:, :-1] if self.has_bias else matrix
        weight = weight.T if self.wiring.transposed else weight.reshape(self.weight.shape)
        return [weight, matrix[:, -1]] if self.has_bias else [weight]

    def matrix(self) -> Tensor:
        return self.as_matrix([each.detach() for each in self.parameters])

    def rows(self, call: Call) -> Tensor:
        """(rows, width): a row for each input vector, or for each patch that a kernel covers."""
        inputs = precise(call.inputs)
        rows = call.window.patches(inputs) if call.window else inputs.reshape(-1, inputs.shape[-1])
        return self.with_bias_input(rows)

    def with_bias_input(self, rows: Tensor) -> Tensor:
        """A bias is the weight of an input that is always 1."""
        return torch.cat([rows, rows.new_ones(len(rows), 1)], dim=1) if self.has_bias else rows


def declared_layers(model: nn.Module, names: Collection[str]) -> list[Layer]:
    """What can be told without a forward pass: the plain nn.Linear and nn.Conv2d among `names`.

    States of version 1 list exactly these, in this order.
    """
    owned = [each for module in model.modules() for each in module.parameters(recurse=False)]
    inner = {m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention)}
    tensors, layers = dict(model.named_parameters()), []
    for path, module in model.named_modules():
        is_plain = isinstance(module, nn.Linear | nn.Conv2d) and getattr(module, "groups", 1) == 1
        if is_plain and module not in inner:
            weight, bias = (f"{path}.{kind}".lstrip(".") for kind in ("weight", "bias"))
            wiring = Wiring(weight, None if module.bias is None else bias, False)
            own = filter(None, wiring[:2])
            if all(n in names and sum(tensors[n] is each for each in owned) == 1 for n in own):
                layers.append(Layer.of(wiring, tensors))
    return layers
