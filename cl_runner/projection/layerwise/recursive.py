"""The projector of OWM (Zeng et al. 2019) and AOP (Guo et al. 2022), and their rules for α.

After the inputs r₁ … rₙ it is P = (I + Σᵢ rᵢrᵢᵀ/αᵢ)⁻¹: near 0 along them, and 1 elsewhere.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cl_runner.projection.layerwise.layers import Layer

AlphaRule = Literal["constant", "annealed", "eq10", "released"]
# From a batch's inputs as rows, and the progress λ that runs from 0 to 1 over each task.
Alpha = Callable[[Tensor, Tensor], Tensor]

SMALLEST_ALPHA = 1e-15  # AOP's rules give 0 for a dead layer
ROWS_AT_ONCE = 256  # a block's cost has a term in the cube of this


@dataclass(frozen=True)
class Projector:
    """P is kept as S·Sᵀ (Potter's form), so it is symmetric and positive whatever the rounding.

    Eq. 10 on P itself is not safe in float32: with a small α, an eigenvalue falls below the
    rounding error, turns negative and then grows.
    """

    root: Tensor  # S, which is changed in place
    alpha: Alpha

    def absorb_mean(self, rows: Tensor, progress: Tensor) -> None:
        self._absorb_block(rows.mean(0, keepdim=True), self.alpha(rows, progress))

    def absorb_each(self, rows: Tensor, progress: Tensor) -> None:
        self._absorb_block(rows, self.alpha(rows, progress))

    def absorb_moment(self, rows: Tensor, progress: Tensor) -> None:
        """Every row, with the weight that their mean has in `absorb_mean`."""
        alpha = len(rows) * self.alpha(rows, progress)
        for block in rows.split(ROWS_AT_ONCE):
            self._absorb_block(block, alpha)

    def absorb_and_project(self, rows: Tensor, progress: Tensor) -> Tensor:
        """`absorb_mean` and then rows·P, which share their products."""
        alpha = self.alpha(rows, progress).clamp_min(SMALLEST_ALPHA)
        halfway = rows @ self.root
        projected = halfway @ self.root.T
        half_gain, gain = halfway.mean(0), projected.mean(0)  # Sᵀr and Pr
        total = alpha + half_gain @ half_gain  # α + rᵀPr
        self.root.addr_(gain / (total + (alpha * total).sqrt()), half_gain, alpha=-1)
        return projected.addr_(halfway @ half_gain / total, gain, alpha=-1)

    def _absorb_block(self, rows: Tensor, alpha: Tensor) -> None:
        """The update for each row in turn, at once: P ← P − PRᵀ(αI + RPRᵀ)⁻¹RP (Woodbury).

        With F = RS and LLᵀ = αI + FFᵀ, that is S ← S − S(L⁻¹F)ᵀ(L + √α·I)⁻¹F.
        """
        halfway = (rows @ self.root).double()
        inner = halfway @ halfway.T
        # Equal patches make FFᵀ singular, so α must not vanish in its rounding.
        alpha = (1e-14 * inner.trace()).maximum(alpha).clamp_min(SMALLEST_ALPHA)
        inner.diagonal().add_(alpha)
        lower = torch.linalg.cholesky_ex(inner).L
        left = torch.linalg.solve_triangular(lower, halfway, upper=False).to(rows.dtype)
        lower.diagonal().add_(alpha.sqrt())
        right = torch.linalg.solve_triangular(lower, halfway, upper=False).to(rows.dtype)
        self.root.addmm_(self.root @ left.T, right, alpha=-1)


def alpha_of(layers: Sequence[Layer], layer: Layer, rule: AlphaRule, scale: float) -> Alpha:
    """`scale` times what the rule gives for one of the layers."""
    linear = [each for each in layers if not each.is_convolution]
    in_cnn = len(linear) < len(layers)

    def schedule(start: float, factor: float) -> Alpha:
        return lambda _, progress: scale * start * factor**progress

    def mean_second_moment(rows: Tensor, _: Tensor) -> Tensor:
        """Eq. 8 and 10: the mean entry of E[xxᵀ]."""
        return scale * rows.mean(1).square().mean()

    def as_released(rows: Tensor, progress: Tensor) -> Tensor:
        entries = rows.mean(0)
        mean = entries.mean()
        variance = (entries - mean).square().sum() / max(len(entries) - 1, 1)
        return scale * (mean ** (4 if in_cnn else 2) + variance) ** progress

    if rule == "constant":
        return schedule(1, 1)
    if rule == "eq10":
        return mean_second_moment
    if layer.is_convolution:
        return schedule(1, 1e-5)
    if rule == "released":
        return as_released
    # OWM's code has a schedule for the first linear layer, one for the last and one between.
    first, middle, last = (
        ((1, 1e-4), (1, 0.01), (1, 0.1)) if in_cnn else ((0.9, 1e-3), (1, 0.1), (0.6, 1))
    )
    return schedule(*(first if layer is linear[0] else last if layer is linear[-1] else middle))
