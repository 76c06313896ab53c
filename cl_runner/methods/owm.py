"""OWM (Zeng et al. 2019) and AOP (Guo et al. 2022), which differ in their rule for α.

Each layer learns only in directions that are nearly orthogonal to its earlier inputs. Equations
are numbered as in Guo et al.
"""

import copy
from typing import Literal

from torch import Tensor

from cl_runner.basics.ranges import Positive
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.layerwise import Layerwise
from cl_runner.projection.layerwise.recursive import AlphaRule, projectors
from cl_runner.projection.taps import Tap
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch


class OWM(Layerwise):
    static_step = True
    transient = (*Layerwise.transient, "applied")

    def __init__(
        self,
        setup: Setup,
        alpha_rule: AlphaRule,
        alpha: Positive,
        timing: Literal["running", "eq11"],
        clip_norm: Positive | None,
    ) -> None:
        # The projector, Eq. 11's copy and those that wait for a checkpoint, in float32.
        super().__init__(setup, clip_norm, bytes_per_entry=4 * 4)
        self.projectors = projectors(self.layers, alpha_rule, alpha)
        self.is_running = timing == "running"

    def learn(self, task: Task) -> None:
        # Eq. 11 applies the projector as the last task left it; the authors' code, the newest.
        self.applied = self.projectors if self.is_running else copy.deepcopy(self.projectors)
        super().learn(task)

    def project_inputs(self, index: int, rows: Tensor, batch: Batch) -> Tensor:
        projected = self.projectors[index].absorb_and_project(rows, batch.progress)  # Eq. 10
        return projected if self.is_running else self.applied[index](rows)

    def project_gradient(
        self, index: int, gradient: Tensor, calls: list[Tap], progress: Tensor
    ) -> Tensor:
        for call in calls:
            self.projectors[index].absorb(self.layers[index], call.inputs, progress)  # Eq. 10
        return self.applied[index](gradient)
