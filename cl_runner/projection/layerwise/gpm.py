"""GPM (Saha et al. 2021): each layer learns only outside the main subspace of its past inputs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from cl_runner.projection.examples import require_finite
from cl_runner.projection.guard import require_positive
from cl_runner.projection.layerwise.base import LayerGuard, Memory
from cl_runner.projection.layerwise.layers import Layer
from cl_runner.projection.layerwise.observation import Observation


class GPM(LayerGuard):
    """Bars each layer's updates from a basis M that holds `threshold` of its past inputs' energy.

    `first_threshold` is that of the first layer, whose inputs all tasks share most.
    """

    _is_soft = False

    def __init__(
        self,
        model: nn.Module,
        threshold: float = 0.99,
        *,
        first_threshold: float | None = None,
        num_examples: int = 300,
        parameters: Iterable[Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(model, parameters, seed, num_examples)
        if first_threshold is None:
            first_threshold = min(threshold, 0.95)
        shares = {"threshold": threshold, "first_threshold": first_threshold}
        require_positive(**shares, num_examples=num_examples)
        for name, share in shares.items():
            if share > 1:
                raise ValueError(f"{name} is a share, up to 1, not {share}.")
        self._threshold, self._first_threshold = threshold, first_threshold

    def project(self, layer: Layer, update: Tensor) -> Tensor:
        """U − U·M·Mᵀ"""
        basis = self._basis(layer)
        return torch.addmm(update, update @ basis, basis.T, alpha=-1)

    def _remember(self, observations: Iterator[Observation]) -> dict[str, Memory]:
        moments: dict[Layer, Tensor] = {}  # R·Rᵀ, where the columns of R are the inputs
        for seen in observations:
            for layer in seen.layers:
                if layer not in moments:
                    moments[layer] = layer.zeros(layer.width, layer.width).double()
                for rows in map(Tensor.double, seen.rows(layer)):
                    moments[layer].addmm_(rows.T, rows)
        require_finite(moments.values(), "the layers' inputs")
        thresholds = dict.fromkeys(self.layers, self._threshold)
        thresholds[self.layers[0]] = self._first_threshold
        return {
            layer.name: {"basis": extended_basis(self._basis(layer), moment, thresholds[layer])}
            for layer, moment in moments.items()
        }

    def _basis(self, layer: Layer) -> Tensor:
        known = self.memory.get(layer.name)
        return known["basis"] if known else layer.zeros(layer.width, 0)

    def _bytes(self, layer: Layer) -> int:
        return 12 * layer.width**2  # the moments in float64, and the basis

    def _working_bytes(self, layer: Layer) -> int:
        return 36 * layer.width**2  # the decomposition

    def _upgrade(self, state: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
        memories = [{"basis": basis} for basis in state["bases"]]
        return self._upgraded(memories, state["anchors"], is_active=bool(state["anchors"]))


def extended_basis(basis: Tensor, moments: Tensor, threshold: float) -> Tensor:
    """With the fewest new columns that bring the share of ‖R‖² in M up to the threshold.

    `moments` is R·Rᵀ in float64, whose eigenvectors are R's left singular vectors.
    """
    old = basis.double()

    def outside(columns: Tensor) -> Tensor:
        return columns - old @ (old.T @ columns)

    values, vectors = torch.linalg.eigh(outside(outside(moments).T))
    # Each sum is what would stay uncovered if its direction and the weaker ones were left out.
    allowed = max(1 - threshold, 1e-10) * moments.trace()
    new = vectors[:, values.cumsum(0) > allowed].flip(1)[:, : len(old) - old.shape[1]]
    return torch.cat([basis, torch.linalg.qr(outside(new)).Q.to(basis.dtype)], dim=1)
