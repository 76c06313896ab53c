"""The fully connected network of both papers."""

import math
from itertools import pairwise
from typing import Literal

from torch import Tensor, nn

from cl_runner.basics.ranges import Count, Natural


class MLP(nn.Sequential):
    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_outputs: int,
        depth: Natural,
        width: Count,
        bias: bool,
        init: Literal["torch", "xavier"],
    ) -> None:
        sizes = [math.prod(input_shape), *[width] * depth, num_outputs]
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(sizes):
            layer = nn.Linear(inputs, outputs, bias)
            if init == "xavier":
                nn.init.xavier_normal_(layer.weight)
            layers += [layer, nn.ReLU()]
        super().__init__(nn.Flatten(), *layers[:-1])

    def input_layer(self, x: Tensor) -> nn.Module:
        return self[1]
