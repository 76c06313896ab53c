"""OWM (Zeng et al. 2019) and AOP (Guo et al. 2022), which differ only in their rule for α.

Equations are numbered as in Guo et al. The projector is in projection/layerwise/owm.py.
"""

from typing import Any, ClassVar, Literal

from torch import Tensor

from cl_runner.basics.ranges import Positive
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.guarded import Guarded, runner_errors
from cl_runner.projection.layerwise import owm
from cl_runner.projection.layerwise.factored import (
    clipping_factor,
    input_factor,
    projected_gradient,
)
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch
from cl_runner.training.shortcuts import Shortcuts

EXAMPLES_THAT_SHOW_THE_LAYERS = 32


class OWM(Guarded[owm.OWM]):
    """Each layer learns only in directions that are nearly orthogonal to its earlier inputs.

    In each step, every layer adds the mean r of the batch's inputs to its projector P, and then
    descends along its projected gradient:

        P ← P − P·r·rᵀ·P / (α + rᵀ·P·r)    (Eq. 10)
        W ← W − lr·G·P                     (Eq. 11)

    As in both authors' code, a convolution adds the patches of its mean input, at a stride of 2.
    Weights outside linear and convolutional layers stay fixed after the first task. In some
    experiments their code restores the weights with the best test accuracy, and we keep the last.

    Args:
        setup: The model and the training settings, which the runner supplies.
        timing: "running" applies the newest P, as the authors' code does. "eq11" applies P as the
            last task left it, as the paper does.
        clip_norm: The greatest length of the projected gradient. Null turns clipping off.
        **guard_settings: The arguments of `cl_runner.projection.OWM`.

    Example:
        cl-runner method=aop scenario=online method.alpha=20
    """

    guard_class = owm.OWM
    static_step = True
    refuses: ClassVar = {"train.clip_norm": "it has its own, method.clip_norm"}
    unchanged_by_steps = ()  # Unlike the other guards, this one changes in every step.

    def __init__(
        self,
        setup: Setup,
        timing: Literal["running", "eq11"],
        clip_norm: Positive | None,
        **guard_settings: Any,
    ) -> None:
        super().__init__(setup, **guard_settings)
        self.is_running, self.clip_norm = timing == "running", clip_norm

    def learn(self, task: Task) -> None:
        # One pass on a few examples tells the guard which layers the model has.
        few = task.x[:EXAMPLES_THAT_SHOW_THE_LAYERS], task.y[:EXAMPLES_THAT_SHOW_THE_LAYERS]
        with runner_errors(), self.guard.learning([few], self.is_running):
            self.fit(task)

    def step(self, batch: Batch) -> Tensor:
        guard, optimizer, shortcuts = self.guard, self.optimizer, self.setup.shortcuts
        may_factor = self.may_take_shortcut(shortcuts)
        with guard.hold_unprojected():  # Tensors without a P, such as BatchNorm's, stay fixed.
            seen = guard.observe(lambda: self.model(batch.x))
            loss = self.task.loss(seen.logits, batch.y)

            # Eq. 10. Where G = δᵀx for a few rows x, it also gives xP, and G·P is δᵀ(xP).
            projected_inputs = {}
            for layer in seen.layers:
                if may_factor and (x := input_factor(seen, layer)) is not None:
                    projected_inputs[layer] = guard.absorb_and_project(layer, x, batch.progress)
                else:
                    guard.absorb(seen, layer, batch.progress)

            # Eq. 11. As in the authors' code, momentum adds up gradients that each met their own P.
            if shortcuts.updates_follow_gradients:
                gradient = projected_gradient(
                    guard, seen, loss, optimizer.parameters, projected_inputs, self.clip_norm
                )
                optimizer.update(gradient)
            else:
                self._update_and_project(loss)
        return loss

    def may_take_shortcut(self, shortcuts: Shortcuts) -> bool:
        return shortcuts.may_rewrite_step

    def _update_and_project(self, loss: Tensor) -> None:
        """Apply P to the optimizer's update, since Adam or weight decay would lead out of G·P."""
        gradient = self.optimizer.gradient(loss)
        if self.clip_norm is not None:
            by_parameter = dict(zip(self.optimizer.parameters, gradient, strict=True))
            projected = self.guard.project_gradient(by_parameter).values()
            scale = clipping_factor((each.square().sum() for each in projected), self.clip_norm)
            gradient = [scale * each for each in gradient]
        with self.guard.protecting():
            self.optimizer.update(gradient)
