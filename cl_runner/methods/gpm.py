"""GPM (Saha et al. 2021): each layer learns only outside the main subspace of its past inputs.

The equations are in projection/layerwise/gpm.py.
"""

from functools import partial
from typing import Any

from cl_runner.basics.ranges import Count, Fraction, Share
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.factored import factored_gpm
from cl_runner.methods.shared.guarded import Guarded
from cl_runner.projection.layerwise import gpm
from cl_runner.scenarios import Task


class GPM(Guarded[gpm.GPM]):
    static_step = True
    caches_stem = True

    def __init__(
        self,
        setup: Setup,
        threshold: Share,
        first_threshold: Share,
        num_examples: Count,
        threshold_growth: Fraction | None = None,
    ) -> None:
        guard = partial(
            gpm.GPM,
            threshold=threshold,
            first_threshold=first_threshold,
            threshold_growth=threshold_growth or 0,
            num_examples=num_examples,
        )
        super().__init__(setup, guard)

    def shortcut(self, task: Task) -> dict[str, Any]:
        return factored_gpm(self, task)
