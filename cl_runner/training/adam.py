"""Adam with the interface of the runner's SGD.

torch.optim.Adam makes its moments in its first step and replaces them when it loads a state, so a
traced step cannot use it. Nor can it show a step without taking it.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from cl_runner.training.optimizer import SGD
from cl_runner.training.state import clone, restore


class Adam(SGD):
    """`momentum` is β₁. β₂ and ε are those of Kingma and Ba, which all the methods here keep."""

    def __init__(self, parameters: Iterable[Tensor], lr: float | Tensor, momentum: float) -> None:
        super().__init__(parameters, lr)
        self.momentum = momentum
        self._moments = {
            "means": [torch.zeros_like(each) for each in self.parameters],
            "squares": [torch.zeros_like(each) for each in self.parameters],
            "steps": [torch.zeros((), device=each.device) for each in self.parameters],
        }

    def update(self, gradient: Sequence[Tensor]) -> None:
        self._advance(self.parameters, gradient, **self._moments)

    @torch.no_grad()
    def look_ahead(self, gradient: Sequence[Tensor]) -> list[Tensor]:
        """The weights that `update` would give. Nothing changes."""
        weights = clone(self.parameters)
        self._advance(weights, gradient, **clone(self._moments))
        return weights

    def state_dict(self) -> dict[str, object]:
        return {"lr": self.lr, "moments": self._moments}

    def load_state_dict(self, state: dict[str, object]) -> None:
        self.lr = restore(self.lr, state["lr"])
        restore(self._moments, state["moments"])

    @torch.no_grad()
    def _advance(
        self,
        weights: list[Tensor],
        gradient: Sequence[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
        steps: list[Tensor],
    ) -> None:
        # The fused kernel walks through memory in order, whatever a tensor's strides are.
        gradient = [each.contiguous() for each in gradient]
        adam(
            *(weights, gradient, means, squares, [], steps),
            fused=True,
            lr=self.lr,
            beta1=self.momentum,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )
