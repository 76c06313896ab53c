"""The interface of a method, which by itself is plain fine-tuning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cl_runner.basics.seeds import Seeds
from cl_runner.models.parts import head_of, stem_of
from cl_runner.scenarios import Task
from cl_runner.training.budget import Budget
from cl_runner.training.loop import Batch, Loop, Periodic, Step
from cl_runner.training.optimizer import SGD
from cl_runner.training.recipe import Training
from cl_runner.training.shortcuts import Shortcuts
from cl_runner.training.state import clone, collect, restore, tensors


@dataclass(frozen=True)
class Setup:
    """What a method is given besides its own settings."""

    model: nn.Module
    new_model: Callable[[], nn.Module]  # with fresh weights from torch's global generator
    train: Training
    seeds: Seeds
    device: torch.device
    input_shape: tuple[int, ...]
    num_outputs: int
    num_tasks: int
    largest_task: int  # in training examples
    head_per_task: bool
    loop: Loop
    budget: Budget
    shortcuts: Shortcuts


class Method:
    """Override `learn`, `step` and `predict`.

    Every attribute is saved in checkpoints, so make modules and other objects in `__init__`.
    Outside `fit`, all modules are in evaluation mode.
    """

    scenarios: ClassVar[tuple[str, ...]] = ("task_il", "permuted", "class_il", "online")
    stores_raw_data: ClassVar[bool] = False
    step_cost: ClassVar[float] = 1.0  # in steps of plain SGD, for the estimates of a dry run

    # Attributes that `learn` sets anew before it reads them, and that are not saved.
    transient: ClassVar[tuple[str, ...]] = ()
    # Attributes whose tensors are replaced between fits but never changed, so need no copies.
    settled: ClassVar[tuple[str, ...]] = ()

    # These two promises are not inherited: a subclass that keeps them says so again.
    # `step` changes tensors in place, reads none on the host and branches on no changing value.
    static_step: ClassVar[bool] = True
    # The task's inputs go nowhere but into the model, so a frozen stem's outputs can replace them.
    caches_stem: ClassVar[bool] = True

    task: Task  # the one being fitted
    optimizer: SGD  # new for each fit

    def __init_subclass__(cls) -> None:
        cls.static_step = vars(cls).get("static_step", False)
        cls.caches_stem = vars(cls).get("caches_stem", False)

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.model = setup.model

    def learn(self, task: Task) -> None:
        """Everything that happens in a task. It may call `fit` any number of times."""
        self.fit(task)

    def step(self, batch: Batch) -> Tensor:
        """One update. Returns the loss."""
        return self.optimizer.minimize(self.task.loss(self.model(batch.x), batch.y))

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        """A score for every output. `task` is None unless each task has its own head."""
        return self.model(x)

    def fit(
        self,
        task: Task,
        *,
        step: Step | None = None,
        optimizer: SGD | None = None,
        state: Sequence[Any] = (),
        epochs: int | None = None,
        batch_size: int | None = None,
        static: bool | None = None,
        periodic: Periodic | None = None,
        after_epoch: Callable[[int], None] | None = None,
        name: str = "train",
    ) -> None:
        """Train on the task's data, by default with `self.step` and the `train` settings.

        `state` lists what the steps change besides the method's attributes and `self.optimizer`,
        such as a torch optimizer. `static` promises of another `step` what `static_step` does.
        """
        train = self.setup.train
        self.task = task
        self.optimizer = optimizer or SGD(self.model.parameters(), train.lr, train.momentum)
        static = self.static_step and step is None if static is None else static
        self.model.train()
        self.setup.loop.fit(
            step or self.step,
            task.x,
            task.y,
            state=[_Changing(self), self.optimizer, *state],
            epochs=epochs or train.epochs,
            batch_size=batch_size or train.batch_size,
            drop_last=train.drop_last,
            static=static and self.setup.shortcuts.may_trace_model,
            periodic=periodic,
            after_epoch=after_epoch,
            name=name,
        )
        self.eval()

    def eval(self) -> None:
        for value in vars(self).values():
            if isinstance(value, nn.Module):
                value.eval()

    def shared_parameters(self) -> dict[str, nn.Parameter]:
        """The weights that later tasks go on training: not a task's own head or a frozen stem."""
        parts = [stem_of(self.model), head_of(self.model) if self.setup.head_per_task else None]
        private = {parameter for part in parts if part for parameter in part.parameters()}
        return {
            name: parameter
            for name, parameter in self.model.named_parameters()
            if parameter.requires_grad and parameter not in private
        }

    def work(self, steps: Sequence[int]) -> float:
        """Roughly what a run costs, in steps of plain SGD, given the steps of each task."""
        return self.step_cost * sum(steps)

    def num_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    def state_bytes(self) -> int:
        """What is carried from task to task besides `self.model`."""
        state = self.state_dict()
        del state["model"]
        return sum(tensor.nbytes for tensor in tensors(state))

    def state_dict(self) -> dict[str, Any]:
        return self._collect(without=())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            # Restoring in place would write into tensors that a snapshot shares.
            replaced = name in self.settled and not hasattr(getattr(self, name, None), "state_dict")
            setattr(self, name, restore(None if replaced else getattr(self, name, None), value))

    def snapshot(self) -> dict[str, Any]:
        """A state_dict that later training leaves alone."""
        return self.state_dict() | clone(self._collect(without=self.settled))

    def _collect(self, without: Sequence[str]) -> dict[str, Any]:
        skipped = {"setup", "task", "optimizer", *self.transient, *without}
        return {name: collect(value) for name, value in vars(self).items() if name not in skipped}


@dataclass
class _Changing:
    """The part of a method's state that a step can change."""

    method: Method

    def state_dict(self) -> dict[str, Any]:
        return self.method._collect(without=self.method.settled)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(state)
