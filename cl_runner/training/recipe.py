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
    head_lr: Positive | None = None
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
        train = self.train
        return is_sgd and not (train.weight_decay or train.clip_norm or train.head_lr)

    @property
    def validates(self) -> bool:
        """Whether a fit holds out some of its examples, and watches their loss."""
        return self.train.patience is not None or watches_loss(self.schedule and self.schedule.func)

    def new_optimizer(
        self,
        parameters: Iterable[Tensor],
        rate: Rate | None = None,
        head: Iterable[Tensor] = (),
        head_per_task: bool = False,
    ) -> Optimizer:
        """`head` names those of the parameters that are the output layer's."""
        if self.updates_follow_gradients and self.schedule is None:
            return SGD(parameters, self.train.lr if rate is None else rate, self.train.momentum)
        return self._from_torch(self.optimizer, parameters, rate, set(head), head_per_task)

    def new_adam(self, parameters: Iterable[Tensor], rate: Rate | None = None) -> TorchOptimizer:
        """For the methods that are defined with it."""
        return self._from_torch(partial(torch.optim.Adam), parameters, rate, set(), False)

    def new_scheduler(self, optimizer: torch.optim.Optimizer, steps: int) -> LRScheduler:
        assert self.schedule is not None
        is_wanted = "total_steps" in inspect.signature(self.schedule).parameters
        return self.schedule(optimizer, **{"total_steps": steps} if is_wanted else {})

    def _from_torch(
        self,
        make: partial[Any],
        parameters: Iterable[Tensor],
        rate: Rate | None,
        head: set[Tensor],
        head_per_task: bool,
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

        def build(trained: list[Tensor]) -> torch.optim.Optimizer:
            if train.head_lr is None:
                return make(trained, **given)
            groups = [
                {"params": [each for each in trained if each not in head]},
                {"params": [each for each in trained if each in head], "lr": train.head_lr},
            ]
            return make(groups, **given)

        return TorchOptimizer(parameters, build, train.clip_norm, head if head_per_task else ())


def watches_loss(scheduler: object) -> bool:
    return isinstance(scheduler, type) and issubclass(scheduler, ReduceLROnPlateau)
