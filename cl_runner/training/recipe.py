"""How a network is trained: the `train` settings, and the groups optimizer, schedule and augment.

conf/ holds their defaults and says what each does.
"""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from cl_runner.basics.ranges import Count, Fraction, NonNegative, OpenShare, Positive
from cl_runner.training.augmentation import Augmentation
from cl_runner.training.optimizer import SGD, Optimizer, Rate, TorchOptimizer

_SGD: partial[Any] = partial(torch.optim.SGD)


@dataclass(frozen=True)
class Training:
    epochs: Count
    batch_size: Count
    lr: Positive
    momentum: Fraction
    drop_last: bool
    freeze_head: bool
    weight_decay: NonNegative = 0.0
    clip_norm: Positive | None = None
    patience: Count | None = None
    validation_fraction: OpenShare = 0.1
    precision: Literal["float32", "bfloat16"] = "float32"


@dataclass(frozen=True)
class Recipe:
    """The optimizer and the schedule are constructors, with their own settings filled in."""

    train: Training
    optimizer: partial[torch.optim.Optimizer] = _SGD
    schedule: partial[LRScheduler] | None = None
    augmentation: Augmentation | None = None

    @property
    def updates_follow_gradients(self) -> bool:
        """Whether an update is a sum of gradients, so that projecting those projects it."""
        is_sgd = self.optimizer.func is torch.optim.SGD and not self.optimizer.keywords
        return is_sgd and not self.train.weight_decay and self.train.clip_norm is None

    @property
    def validates(self) -> bool:
        """Whether a fit holds out some of its examples, and watches their loss."""
        return self.train.patience is not None or watches_loss(self.schedule and self.schedule.func)

    def new_optimizer(
        self, parameters: Iterable[Tensor], rate: Rate | None = None, heads: Iterable[Tensor] = ()
    ) -> Optimizer:
        if self.updates_follow_gradients and self.schedule is None:
            return SGD(parameters, self.train.lr if rate is None else rate, self.train.momentum)
        return self._from_torch(self.optimizer, parameters, rate, heads)

    def new_adam(self, parameters: Iterable[Tensor], rate: Rate | None = None) -> TorchOptimizer:
        """For the methods that are defined with it."""
        return self._from_torch(partial(torch.optim.Adam), parameters, rate, ())

    def new_scheduler(self, optimizer: torch.optim.Optimizer, steps: int) -> LRScheduler:
        assert self.schedule is not None
        is_wanted = "total_steps" in inspect.signature(self.schedule).parameters
        return self.schedule(optimizer, **{"total_steps": steps} if is_wanted else {})

    def _from_torch(
        self,
        make: partial[Any],
        parameters: Iterable[Tensor],
        rate: Rate | None,
        heads: Iterable[Tensor],
    ) -> TorchOptimizer:
        train, taken = self.train, inspect.signature(make).parameters
        given: dict[str, Any] = {"lr": train.lr if rate is None else rate}
        if "weight_decay" in taken or train.weight_decay:
            given["weight_decay"] = train.weight_decay
        if "momentum" in taken:
            given["momentum"] = train.momentum
        elif "betas" in taken and "betas" not in make.keywords:
            given["betas"] = (train.momentum, *taken["betas"].default[1:])
        if make.func in (torch.optim.Adam, torch.optim.AdamW) and "fused" not in make.keywords:
            given["fused"] = True
        return TorchOptimizer(parameters, partial(make, **given), train.clip_norm, heads)


def watches_loss(scheduler: object) -> bool:
    return isinstance(scheduler, type) and issubclass(scheduler, ReduceLROnPlateau)
