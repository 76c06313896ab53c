"""SGD that takes gradients as values, so that a method can change them on the way."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from cl_runner.training.state import restore


class SGD:
    """The update of torch.optim.SGD, with the same operations in the first step as in the rest.

    A rate that changes during a fit is a scalar tensor, changed in place.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float | Tensor, momentum: float = 0.0
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.lr, self.momentum = lr, momentum
        self._velocities = [torch.zeros_like(each) for each in self.parameters if momentum]

    def gradient(self, loss: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(loss, self.parameters, materialize_grads=True)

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

    def minimize(self, loss: Tensor) -> Tensor:
        """One step down `loss`, which is returned."""
        self.update(self.gradient(loss))
        return loss

    def state_dict(self) -> dict[str, object]:
        return {"lr": self.lr, "velocities": self._velocities}

    def load_state_dict(self, state: dict[str, object]) -> None:
        self.lr = restore(self.lr, state["lr"])
        restore(self._velocities, state["velocities"])
