"""The one place that decides whether a step may leave the plain path.

The plain path is the definition. A shortcut assumes that the code does the same on every batch,
which no trial can show, so it goes by whose code it is and by what that code declares.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from cl_runner.training.acceleration import Execution
from cl_runner.training.recipe import Recipe


@dataclass(frozen=True)
class Shortcuts:
    model_is_ours: bool  # a built-in class, as released
    method_is_ours: bool  # a built-in class itself, and no subclass of one
    model_is_large: bool  # tracing would gain nothing, and hold on to every activation
    streams: bool  # the inputs are no tensor, and come from the disk a batch at a time
    execution: Execution
    recipe: Recipe

    @property
    def is_our_code(self) -> bool:
        return self.model_is_ours and self.method_is_ours

    @property
    def inputs_are_fixed(self) -> bool:
        """Whether an example is the same in every epoch, so that results on it can be kept."""
        return self.recipe.augmentation is None

    @property
    def updates_follow_gradients(self) -> bool:
        return self.recipe.updates_follow_gradients

    @property
    def is_steady(self) -> bool:
        """Whether every step is SGD at a constant rate, in float32, on a fixed tensor."""
        recipe = self.recipe
        is_constant = recipe.schedule is None and not recipe.validates
        is_exact = recipe.train.precision == "float32"
        is_held = self.inputs_are_fixed and not self.streams
        return self.updates_follow_gradients and is_constant and is_exact and is_held

    @property
    def is_plain_sgd(self) -> bool:
        """Whether every update is the gradient times `-train.lr`."""
        return self.is_steady and not self.recipe.train.momentum

    @property
    def may_trace(self) -> bool:
        """Another model's forward may count or draw in Python, which a trace would not repeat."""
        is_vouched_for = self.model_is_ours or self.execution not in ("auto", "eager")
        return self.is_steady and is_vouched_for and not self.model_is_large

    @property
    def may_cache_stem(self) -> bool:
        """Whether a frozen stem's outputs may stand in for the images."""
        return self.model_is_ours and self.is_steady

    @property
    def may_rewrite_step(self) -> bool:
        """Whether a method may put an equal, faster step in the place of its `step`."""
        return self.is_our_code and self.is_steady

    def input_layer(self, model: nn.Module, x: Tensor) -> nn.Linear | None:
        """The layer that reads `x`, flattened, and nothing else, in every epoch.

        What depends on its inputs alone can be computed once a task and found by `batch.rows`.
        """
        declared = getattr(model, "input_layer", None) if self.may_rewrite_step else None
        return declared(x) if declared else None
