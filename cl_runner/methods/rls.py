"""Recursive least squares on fixed features, as in ACIL (Zhuang et al. 2022) and RanPAC (2023)."""

import math

import torch
from torch import Tensor, nn

from cl_runner.basics.ranges import Natural, Positive
from cl_runner.errors import Diverged, UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.models.parts import FixedFeatures, count_features, frozen_features
from cl_runner.models.patches import Patches
from cl_runner.models.pretrained import Transformer
from cl_runner.scenarios import Task
from cl_runner.training.products import fast_products

EXAMPLES_AT_ONCE = 2000
COLUMNS_AT_ONCE = 500


class RandomFeatures(FixedFeatures):
    """A fixed random ReLU layer and a linear head, on the inputs or on an encoder's features.

    With a width of 0 there is no random layer.
    """

    def __init__(
        self, encoder: nn.Module | None, inputs: int, width: int, num_outputs: int
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.hidden: nn.Module = nn.Identity()
        if width:
            layer = nn.Linear(inputs, width)
            nn.init.normal_(layer.weight, std=inputs**-0.5)
            self.hidden = nn.Sequential(layer, nn.ReLU())
        self.head = nn.Linear(width or inputs, num_outputs, bias=False)
        self.requires_grad_(False)

    def features(self, x: Tensor) -> Tensor:
        inputs = x.flatten(1) if self.encoder is None else frozen_features(self.encoder, x)
        return self.hidden(inputs)

    def scores(self, features: Tensor) -> Tensor:
        return self.head(features)


class RLS(Method):
    """RLS: keep the output layer equal to the ridge regression on all the data so far.

    Only the output layer W learns. With a task's features H and one-hot labels Y, it computes

        Φ ← Φ + HᵀH,    C ← C + HᵀY,    W = Φ⁻¹C,

    starting from Φ = ridge·I. Up to a factor, Φ is the inverse of OWM's projector. Updating Φ
    rather than its inverse keeps rounding errors from building up.

    It takes no steps, so it ignores the training settings, and without `frozen_model` the model
    too. With the same features, the result does not depend on the order of the tasks.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        num_features: The number of random ReLU features. With 0, the regression is on the inputs.
        ridge: The weight of the penalty ‖W‖².
        frozen_model: If true, the frozen model's features take the place of the inputs.

    Example:
        cl-runner method=rls scenario=class_il method.num_features=1000
        cl-runner method=rls scenario=class_il model=patches
    """

    model: RandomFeatures
    takes_steps = False

    def __init__(
        self, setup: Setup, num_features: Natural, ridge: Positive, frozen_model: bool | None = None
    ) -> None:
        super().__init__(setup)
        if isinstance(setup.model, Transformer) and not frozen_model:
            raise UserError(
                "method=rls reads tokens through the model. Set method.frozen_model=true."
            )
        encoder, inputs = None, math.prod(setup.input_shape)
        if frozen_model:
            encoder = setup.model
            inputs = count_features(encoder, setup.input_shape, setup.device)
        size = num_features or inputs
        # We keep Φ, its Cholesky factor and the copies that wait for a checkpoint, in float64.
        setup.budget.reserve(
            5 * 8 * size**2, "The feature covariance", "Change method.num_features."
        )
        self.model = RandomFeatures(encoder, inputs, num_features, setup.num_outputs)
        self.model.to(setup.device)
        self.covariance = torch.zeros(size, size, dtype=torch.float64, device=setup.device)  # Φ
        self.covariance.diagonal().add_(ridge)
        self.correlation = self.covariance.new_zeros(size, setup.num_outputs)  # C

    def learn(self, task: Task) -> None:
        loop, groups = self.setup.loop, math.ceil(len(task) / EXAMPLES_AT_ONCE)
        with loop.stopwatch.phase("train"), fast_products():
            if task.index == 0 and isinstance(self.model.encoder, Patches):
                self.model.encoder.fit(task.x, self.setup.seeds.generator("patches"))
            for group in loop.resumable(groups, [self.covariance, self.correlation], "train"):
                rows = slice(group * EXAMPLES_AT_ONCE, (group + 1) * EXAMPLES_AT_ONCE)
                self._absorb(self.model.features(task.x[rows]), task.y[rows])
            lower, failure = torch.linalg.cholesky_ex(self.covariance)
            if failure:
                raise Diverged("the features are dependent within rounding; raise method.ridge")
            self.model.head.weight.copy_(torch.cholesky_solve(self.correlation, lower).T)

    def _absorb(self, features: Tensor, y: Tensor) -> None:
        """Add the examples to Φ and C."""
        # Cholesky reads only the lower triangle, so we skip the upper one and halve the work.
        for start in range(0, features.shape[1], COLUMNS_AT_ONCE):
            stop = start + COLUMNS_AT_ONCE
            self.covariance[start:stop, :stop] += features[:, start:stop].T @ features[:, :stop]
        one_hot = nn.functional.one_hot(y, self.setup.num_outputs).to(features.dtype)
        self.correlation += features.T @ one_hot
