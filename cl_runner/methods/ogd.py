"""OGD (Farajtabar et al. 2020), PCA-OGD (Doan et al. 2021) and CF-OGD (Lee et al. 2023).

All three take the same step, and differ in the directions that they protect. Those are found in
projection/span/: CF-OGD's in cf_ogd.py, and the others' in guards.py.
"""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from cl_runner import projection
from cl_runner.basics.ranges import Count
from cl_runner.methods.base import Method, Setup
from cl_runner.methods.shared.guarded import Guarded
from cl_runner.projection.network import Network
from cl_runner.projection.span.base import SpanGuard
from cl_runner.projection.span.cf_ogd import Solver
from cl_runner.projection.span.deferred import Deferred, defer
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch, Periodic
from cl_runner.training.products import fast_products
from cl_runner.training.shortcuts import Shortcuts

# A pending correction grows with every step, and so does its rounding error.
MOST_DEFERRED_STEPS = 1000


class Orthogonal(Guarded[SpanGuard]):
    """Takes the directions S of the earlier tasks out of each update (Eq. 2 of Lee et al.):

    w ← w − lr·(g − Σ_{u ∈ S} (uᵀg)·u).
    """

    too_large: ClassVar = "The basis", "Lower method.num_directions, or choose a smaller model."

    def __init__(self, setup: Setup, project_every: Count, **guard_settings: Any) -> None:
        super().__init__(setup, **guard_settings)
        self.project_every = project_every

    def step(self, batch: Batch) -> Tensor:
        """Take the optimizer's step, and then take back the part of it that lies in S."""
        with self.guard.protecting() if self.project_every == 1 else self.guard.hold_unprojected():
            return Method.step(self, batch)

    def _deferred_step(self, deferred: Deferred, batch: Batch) -> Tensor:
        """Take the same step under plain SGD, but leave the correction Σ (uᵀg)·u pending.

        `pending` holds one coefficient for each direction u. The forward pass acts as if they had
        been applied, so the loss's gradient with respect to them is uᵀg. That is faster because
        each direction's effect on the first layer, which holds most of S, is cached for each
        example. `batch.rows` are the examples' indices in that cache.
        """
        weights = self.optimizer.parameters
        with self.guard.hold_unprojected(), deferred.corrected(batch.rows):
            loss = self.task.loss(self.model(batch.x), batch.y)
            wanted = [deferred.pending, *weights]
            along_directions, *gradient = torch.autograd.grad(loss, wanted, materialize_grads=True)
        self.optimizer.update(gradient)
        by_parameter = dict(zip(weights, gradient, strict=True))
        protected = [by_parameter[each] for each in self.guard.projected.values()]
        deferred.accumulate(along_directions, protected, self.setup.train.lr)
        return loss

    def may_take_shortcut(self, shortcuts: Shortcuts) -> bool:
        return self.project_every == 1 and shortcuts.may_defer_projection

    def shortcut(self, task: Task) -> dict[str, Any]:
        """Return the arguments of `fit` that project less often than in every step."""
        if self.project_every > 1:  # This is an approximation, which the user has asked for.
            return {"periodic": Periodic(self.project_every, self.guard.project)}
        if (deferred := self._defer(task)) is None:
            return {}

        def apply_pending() -> None:
            deferred.apply_pending()
            self.guard.project()  # This removes the rounding errors.

        return {
            "step": partial(self._deferred_step, deferred),
            "static": True,
            "state": [deferred.pending],
            "periodic": Periodic(MOST_DEFERRED_STEPS, apply_pending),
        }

    def _defer(self, task: Task) -> Deferred | None:
        setup, guard = self.setup, self.guard
        first = setup.shortcuts.input_layer(self.model, task.x)
        if first is None or not len(guard.span) or not self.may_take_shortcut(setup.shortcuts):
            return None
        with setup.loop.stopwatch.phase("train"), fast_products():
            network = Network(self.model, guard.projected, task.outputs)
            return defer(guard.span.basis, network, task.x, first, self.spare_bytes)

    def consolidate(self, task: Task) -> None:
        with fast_products():
            super().consolidate(task)


class OGD(Orthogonal):
    """Keeps updates orthogonal to the gradients of the old tasks' logits on random examples.

    Args:
        setup: The model and the training settings, which the runner supplies.
        project_every: The number of steps between projections. Above 1 is an approximation.
        **guard_settings: The arguments of `cl_runner.projection.OGD`.

    Example:
        cl-runner method=ogd method.num_directions=200
    """

    guard_class = projection.OGD
    static_step = True
    caches_stem = True


class PCAOGD(Orthogonal):
    """Keeps updates orthogonal to the principal components of the old tasks' logit gradients.

    The CF-OGD authors' code decomposes running sums of the gradients, which `running_sums` copies.

    Args:
        setup: The model and the training settings, which the runner supplies.
        project_every: The number of steps between projections. Above 1 is an approximation.
        **guard_settings: The arguments of `cl_runner.projection.PCAOGD`.

    Example:
        cl-runner method=pca_ogd method.max_examples=2000
    """

    guard_class = projection.PCAOGD
    static_step = True
    caches_stem = True
    too_large = "The basis", "Lower method.max_examples or method.num_directions."


class CFOGD(Orthogonal):
    """Keeps updates orthogonal to the directions in which a step changes the old logits most.

    The default solver, a power iteration that steps to both sides, is not in the paper. Under every
    projection here, frozen convolutions keep their BatchNorm statistics, which the authors' code
    lets drift.

    Args:
        setup: The model and the training settings, which the runner supplies.
        project_every: The number of steps between projections. Above 1 is an approximation.
        **guard_settings: The arguments of `cl_runner.projection.CFOGD`.

    Example:
        cl-runner method=cf_ogd method.num_directions=50 method.distance=1
    """

    guard_class = projection.CFOGD
    static_step = True
    caches_stem = True

    def __init__(self, setup: Setup, project_every: Count, **guard_settings: Any) -> None:
        super().__init__(setup, project_every, solve=self._solve, **guard_settings)

    def _solve(self, solver: Solver) -> Tensor:
        """Run the search with checkpoints, because it can take hours."""
        loop = self.setup.loop
        directions = solver.solve(partial(loop.resumable, state=solver.state, name="basis"))
        loop.add_curve("basis", solver.losses)
        return directions
