"""Adam-NSCL (Wang, Li, Sun and Xu 2021): Adam's updates, within the null space of past inputs.

The equations are in projection/layerwise/adam_nscl.py.
"""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch

from cl_runner import projection
from cl_runner.basics.ranges import AtLeastOne, Count, NonNegative
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.guarded import Guarded


class AdamNSCL(Guarded[projection.AdamNSCL]):
    refuses: ClassVar = {"optimizer": "it is defined with Adam"}

    def __init__(
        self,
        setup: Setup,
        ratio: AtLeastOne,
        floor: NonNegative,
        normalize: bool,
        num_examples: Count,
    ) -> None:
        adam: partial[Any] = partial(torch.optim.Adam)
        recipe = replace(setup.recipe, optimizer=adam)
        setup = replace(setup, recipe=recipe, shortcuts=replace(setup.shortcuts, recipe=recipe))
        guard = partial(
            projection.AdamNSCL,
            ratio=ratio,
            floor=floor,
            normalize=normalize,
            num_examples=num_examples,
        )
        super().__init__(setup, guard)
