"""Early stopping on held-out examples, and the learning rate schedule, which can end a fit too.

The validation loss is the cross-entropy on examples held out of the data that is being fitted, and
stands in losses.csv as `validation`. These are not the examples on which `tune=true` scores.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from cl_runner.errors import UserError
from cl_runner.scenarios import Task
from cl_runner.training.optimizer import TorchOptimizer
from cl_runner.training.recipe import Recipe
from cl_runner.training.state import clone, restore


def rank_in_class(y: Tensor) -> Tensor:
    """Count, for each label, the equal labels before it: [7, 3, 7, 7] gives [0, 0, 1, 2]."""
    labels, order = y.sort(stable=True)
    ranks = torch.arange(len(y), device=y.device) - torch.searchsorted(labels, labels)
    return torch.empty_like(y).scatter_(0, order, ranks)


def held_out(y: Tensor, fraction: float) -> Tensor:
    """Return a mask of validation examples, evenly spaced in each class from its second on.

    A class's examples already come in random order. Choosing by position keeps the same examples
    held out when a method fits them again with later data appended, so no weights have seen them.
    """
    rank = rank_in_class(y).cpu().double()
    held_so_far = (rank * fraction).ceil()
    held_before = ((rank - 1).clamp(min=0) * fraction).ceil()
    return (held_so_far > held_before).to(y.device)


class EarlyStoppingScheduler:
    """Adjusts the learning rate during one fit, and stops it when the validation loss stalls.

    Args:
        recipe: The schedule and `train.patience` are read from it. Either may be unset.
        optimizers: Each `TorchOptimizer` among these objects follows the schedule.
        model: The model that is being fitted.
        task: The data that it is being fitted to, from which the validation examples are taken.
    """

    def __init__(
        self, recipe: Recipe, optimizers: Iterable[object], model: nn.Module, task: Task
    ) -> None:
        self._recipe, self._model, self._task = recipe, model, task
        self._optimizers = [each.inner for each in optimizers if isinstance(each, TorchOptimizer)]
        self._schedulers: list[LRScheduler] = []
        self._best_weights: dict[str, Tensor] = {}
        self.validates = recipe.validates
        self.validation_losses: list[float] = []
        self.has_stopped = False

        is_held_out = held_out(task.y, recipe.train.validation_fraction if self.validates else 0)
        self.training_rows = (~is_held_out).nonzero()[:, 0]
        self._validation_rows = is_held_out.nonzero()[:, 0]
        if self.validates and not len(self._validation_rows):
            raise UserError(
                "train.patience and schedule=plateau hold out examples, so they need two or more "
                "of a class. Raise scenario.train_per_class."
            )

    def begin(self, total_steps: int) -> None:
        if self._recipe.schedule is not None:
            self._schedulers = [
                self._recipe.new_scheduler(optimizer, total_steps) for optimizer in self._optimizers
            ]

    def after_step(self) -> None:
        for scheduler in self._schedulers:
            if not isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step()

    def validate(self) -> None:
        """Measure the validation loss after an epoch, and decide whether to stop."""
        loss = self._validation_loss()
        if loss < self._best_loss():
            self._best_weights = clone(self._trainable_state())
        self.validation_losses.append(loss)

        patience = self._recipe.train.patience
        self.has_stopped = patience is not None and self._epochs_since_best() >= patience
        for scheduler in self._schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step(loss)
                if float(scheduler.get_last_lr()[0]) < getattr(scheduler, "stop_below", 0):
                    self.has_stopped = True

    def restore_best_weights(self) -> None:
        self._model.load_state_dict(self._best_weights, strict=False)

    def state_dict(self) -> dict[str, Any]:
        return {
            "schedulers": [each.state_dict() for each in self._schedulers],
            "best": self._best_weights,
            "losses": self.validation_losses,
            "has_ended": self.has_stopped,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for scheduler, saved in zip(self._schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(saved)
        self._best_weights = restore(self._best_weights, state["best"])
        self.validation_losses, self.has_stopped = state["losses"], state["has_ended"]

    @torch.no_grad()
    def _validation_loss(self) -> float:
        task, total = self._task, 0.0
        self._model.eval()
        for rows in self._validation_rows.split(self._recipe.train.batch_size):
            total += float(task.loss(self._model(task.x[rows]), task.y[rows], reduction="sum"))
        self._model.train()
        return total / len(self._validation_rows)

    def _best_loss(self) -> float:
        return min(filter(math.isfinite, self.validation_losses), default=math.inf)

    def _epochs_since_best(self) -> int:
        if not self._best_weights:  # No epoch has had a finite loss.
            return 0
        return len(self.validation_losses) - 1 - self.validation_losses.index(self._best_loss())

    def _trainable_state(self) -> dict[str, Tensor]:
        frozen = {name for name, each in self._model.named_parameters() if not each.requires_grad}
        return {name: each for name, each in self._model.state_dict().items() if name not in frozen}
