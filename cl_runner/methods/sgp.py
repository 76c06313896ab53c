"""SGP (Saha and Roy 2023): GPM, but a protected direction is only slowed, by its importance.

The equations are in projection/layerwise/sgp.py.
"""

from functools import partial
from typing import Any

from cl_runner import projection
from cl_runner.basics.ranges import Count, Fraction, NonNegative, Share
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.factored import factored_gpm
from cl_runner.methods.shared.guarded import Guarded
from cl_runner.scenarios import Task


class SGP(Guarded[projection.SGP]):
    static_step = True
    caches_stem = True

    def __init__(
        self,
        setup: Setup,
        alpha: NonNegative,
        threshold: Share,
        first_threshold: Share,
        threshold_growth: Fraction,
        num_examples: Count,
    ) -> None:
        guard = partial(
            projection.SGP,
            alpha=alpha,
            threshold=threshold,
            first_threshold=first_threshold,
            threshold_growth=threshold_growth,
            num_examples=num_examples,
        )
        super().__init__(setup, guard)

    def shortcut(self, task: Task) -> dict[str, Any]:
        return factored_gpm(self, task)
