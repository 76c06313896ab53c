"""KF-OGD: CF-OGD's directions in closed form, from Kronecker factors of the CF loss.

The equations are in projection/layerwise/kronecker.py.
"""

from functools import partial
from typing import Any

from cl_runner import projection
from cl_runner.basics.ranges import Count, NonNegative, Positive
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.eigenbasis import in_eigenbasis
from cl_runner.methods.shared.guarded import Guarded
from cl_runner.scenarios import Task


class KFOGD(Guarded[projection.KFOGD]):
    static_step = True
    caches_stem = True
    too_large = ("The Kronecker factors", "Lower method.rank.")

    def __init__(
        self,
        setup: Setup,
        tolerance: Positive,
        hard: bool,
        floor: NonNegative,
        rank: Count | None,
        num_examples: Count,
    ) -> None:
        guard = partial(
            projection.KFOGD,
            tolerance=tolerance,
            hard=hard,
            floor=floor,
            rank=rank,
            num_examples=num_examples,
        )
        super().__init__(setup, guard)

    def shortcut(self, task: Task) -> dict[str, Any]:
        return in_eigenbasis(self, task)
