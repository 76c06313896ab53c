"""Adam-NSCL (Wang, Li, Sun and Xu 2021). projection/layerwise/adam_nscl.py finds the null space."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch

from cl_runner import projection
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.guarded import Guarded


class AdamNSCL(Guarded[projection.AdamNSCL]):
    """Trains with Adam, and keeps each layer's update within the null space of its past inputs.

    It departs from the authors' code in these ways. The smallest eigenvalue has a `floor`. The
    covariance is that of the examples, as in the paper, and not of batch means. BatchNorm is held
    still instead of being trained under EWC, and all layers have one learning rate.

    The paper gives each task its own head. A shared head is projected too, and late tasks are then
    learned far less well than early ones.

    Args:
        setup: The model and the training settings, which the runner supplies.
        **guard_settings: The arguments of `cl_runner.projection.AdamNSCL`.

    Example:
        cl-runner method=adam_nscl method.ratio=30
    """

    guard_class = projection.AdamNSCL
    refuses: ClassVar = {"optimizer": "it is defined with Adam"}

    def __init__(self, setup: Setup, **guard_settings: Any) -> None:
        adam: partial[Any] = partial(torch.optim.Adam)
        recipe = replace(setup.recipe, optimizer=adam)
        setup = replace(setup, recipe=recipe, shortcuts=replace(setup.shortcuts, recipe=recipe))
        super().__init__(setup, **guard_settings)
