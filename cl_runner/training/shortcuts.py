"""The one place that decides whether a step may leave the plain path.

The plain path is the definition. A shortcut assumes that the code does the same on every batch,
which no trial can show, so it goes by whose code it is and by what that code declares.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from cl_runner.training.acceleration import Execution
from cl_runner.training.recipe import Training


@dataclass(frozen=True)
class Shortcuts:
    model_is_ours: bool  # a built-in class, as released
    method_is_ours: bool  # a built-in class itself, and no subclass of one
    execution: Execution
    train: Training

    @property
    def updates_follow_gradients(self) -> bool:
        """Whether an update is a sum of gradients, so that projecting those projects it."""
        return True  # SGD with momentum is the only optimizer

    @property
    def is_plain_sgd(self) -> bool:
        """Whether every update is the gradient times `-train.lr`."""
        return self.updates_follow_gradients and not self.train.momentum

    @property
    def may_trace_model(self) -> bool:
        """Another model's forward may count or draw in Python, which a trace would not repeat."""
        return self.model_is_ours or self.execution not in ("auto", "eager")

    @property
    def may_rewrite_step(self) -> bool:
        """Whether a method may put an equal, faster step in the place of its `step`."""
        return self.model_is_ours and self.method_is_ours

    def input_layer(self, model: nn.Module, x: Tensor) -> nn.Linear | None:
        """The layer that reads `x`, flattened, and nothing else, in every epoch.

        What depends on its inputs alone can be computed once a task and found by `batch.rows`.
        """
        declared = getattr(model, "input_layer", None) if self.may_rewrite_step else None
        return declared(x) if declared else None
