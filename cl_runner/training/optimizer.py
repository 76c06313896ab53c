"""Optimizers that take gradients as values, so that a method can change them on the way."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cl_runner.training.state import clone, restore

# A rate that a method changes during a fit is a scalar tensor, changed in place.
Rate = float | Tensor


class Optimizer(ABC):
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]

    def gradient(self, loss: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(loss, self.parameters, materialize_grads=True)

    @abstractmethod
    def update(self, gradient: Sequence[Tensor]) -> None: ...

    def minimize(self, loss: Tensor) -> Tensor:
        """One step down `loss`, which is returned."""
        self.update(self.gradient(loss))
        return loss


class SGD(Optimizer):
    """The update of torch.optim.SGD, with the same operations in the first step as in the rest.

    So one step can be traced and repeated. It also spares a short run torch.optim's slow imports.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: Rate, momentum: float = 0.0) -> None:
        super().__init__(parameters)
        self.lr, self.momentum = lr, momentum
        self._velocities = [torch.zeros_like(each) for each in self.parameters if momentum]

    @torch.no_grad()
    def update(self, gradient: Sequence[Tensor]) -> None:
        for index, (parameter, change) in enumerate(zip(self.parameters, gradient, strict=True)):
            if self.momentum:
                velocity = self._velocities[index]
                change = torch.add(change, velocity, alpha=self.momentum, out=velocity)
            if isinstance(self.lr, Tensor):
                parameter.addcmul_(change, self.lr, value=-1)
            else:
                parameter.add_(change, alpha=-self.lr)

    def state_dict(self) -> dict[str, object]:
        return {"lr": self.lr, "velocities": self._velocities}

    def load_state_dict(self, state: dict[str, object]) -> None:
        self.lr = restore(self.lr, state["lr"])
        restore(self._velocities, state["velocities"])


class TorchOptimizer(Optimizer):
    """Any of torch.optim's.

    `heads` are weights with a row for each output of each task. torch skips a parameter that has no
    gradient, and here so is such a row: weight decay would wear down the old tasks' heads.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        make: Callable[[list[Tensor]], torch.optim.Optimizer],
        clip_norm: float | None = None,
        heads: Iterable[Tensor] = (),
    ) -> None:
        super().__init__(parameters)
        self.inner, self.clip_norm, self.has_stepped = make(self.parameters), clip_norm, False
        self._heads = set(heads) & set(self.parameters)
        if type(self.inner) is torch.optim.Adam and not self.inner.defaults["amsgrad"]:
            for each in self.parameters:  # or the first step would differ, and could not be traced
                self.inner.state[each] = {
                    "step": torch.zeros((), device=each.device),
                    "exp_avg": torch.zeros_like(each),
                    "exp_avg_sq": torch.zeros_like(each),
                }

    @torch.no_grad()
    def update(self, gradient: Sequence[Tensor]) -> None:
        idle = []
        for weights, slope in zip(self.parameters, gradient, strict=True):
            # A fused kernel walks through memory in order, whatever a tensor's strides are.
            is_alike = slope.stride() == weights.stride()
            weights.grad = slope if is_alike else torch.empty_like(weights).copy_(slope)
            if weights in self._heads:
                is_used = slope.any(tuple(range(1, slope.ndim)), keepdim=True)
                idle.append((weights, is_used, weights.clone()))
        if self.clip_norm is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.clip_norm)
        self.inner.step()
        for weights in self.parameters:
            weights.grad = None
        for weights, is_used, before in idle:
            weights.copy_(weights.where(is_used, before))
        self.has_stepped = True

    @torch.no_grad()
    def look_ahead(self, gradient: Sequence[Tensor]) -> list[Tensor]:
        """The weights that `update` would give, as new leaves. Nothing changes."""
        twin, (group,) = copy.copy(self), self.inner.param_groups
        twin.parameters = [each.clone().requires_grad_() for each in self.parameters]
        kind: Callable[..., torch.optim.Optimizer] = type(self.inner)
        twin.inner = kind([{**group, "params": twin.parameters}])
        for new, old in zip(twin.parameters, self.parameters, strict=True):
            twin.inner.state[new] = clone(self.inner.state[old])
        twin.update(gradient)
        return twin.parameters

    def state_dict(self) -> dict[str, Any]:
        """Unlike torch's, it is loaded in place, so that a traced step stays valid."""
        groups = [{**group, "params": None} for group in self.inner.param_groups]
        moments = [self.inner.state[each] for each in self.parameters]
        return {"groups": groups, "state": moments, "has_stepped": self.has_stepped}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "moments" in state:  # a checkpoint of release 0.1.0, in which only Adam could stand here
            old = zip(*map(state["moments"].get, ("steps", "means", "squares")), strict=True)
            moments = [{"step": n, "exp_avg": m, "exp_avg_sq": v} for n, m, v in old]
            state = {"groups": [{"lr": state["lr"]}], "state": moments, "has_stepped": True}
        for group, saved in zip(self.inner.param_groups, state["groups"], strict=True):
            group |= {k: restore(group.get(k), v) for k, v in saved.items() if k != "params"}
        for each, saved in zip(self.parameters, state["state"], strict=True):
            restore(self.inner.state[each], saved)
        self.has_stepped = state["has_stepped"]
