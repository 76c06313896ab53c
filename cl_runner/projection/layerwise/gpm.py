"""GPM (Saha et al. 2021): each layer learns only outside the main subspace of its past inputs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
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
        inputs: dict[Layer, Inputs] = defaultdict(Inputs)
        for seen in observations:
            for layer in seen.layers:
                for rows in seen.rows(layer):
                    require_finite([rows], f"the inputs of {layer.name}")
                    inputs[layer].add(rows)
        thresholds = dict.fromkeys(self.layers, self._threshold)
        thresholds[self.layers[0]] = self._first_threshold
        return {
            layer.name: {"basis": extended_basis(self._basis(layer), each, thresholds[layer])}
            for layer, each in inputs.items()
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


class Inputs:
    """R, whose columns are a layer's inputs, in float64: as Rᵀ while that is smaller than R·Rᵀ."""

    def __init__(self) -> None:
        self._rows: list[Tensor] = []
        self._moments: Tensor | None = None
        self.energy = 0.0  # ‖R‖²

    def add(self, rows: Tensor) -> None:
        self._rows.append(rows := rows.double())
        self.energy += float(rows.square().sum())
        if self._moments is None and sum(map(len, self._rows)) > (width := rows.shape[1]):
            self._moments = rows.new_zeros(width, width)
        while self._moments is not None and self._rows:
            rows = self._rows.pop()
            self._moments.addmm_(rows.T, rows)

    def spectrum(self, project: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Of `project(R)`: the squared singular values, ascending, and multiples of the left
        singular vectors."""
        if self._moments is None:
            columns = project(torch.cat(self._rows).T)
            values, vectors = torch.linalg.eigh(columns.T @ columns)
            return values, columns @ vectors
        moments = project(project(self._moments).T)
        # Inputs that are always 0, such as absent words, can keep LAPACK from converging.
        used = moments.diagonal() != 0
        values, found = torch.linalg.eigh(moments[used][:, used])
        return values, found.new_zeros(len(used), len(values)).index_put_((used,), found)


def extended_basis(basis: Tensor, inputs: Inputs, threshold: float) -> Tensor:
    """With the fewest new columns that bring the share of ‖R‖² in M up to the threshold."""
    old = basis.double()

    def outside(columns: Tensor) -> Tensor:
        return columns - old @ (old.T @ columns)

    values, vectors = inputs.spectrum(outside)
    # Each sum is what would stay uncovered if its direction and the weaker ones were left out.
    allowed = max(1 - threshold, 1e-10) * inputs.energy
    new = vectors[:, values.cumsum(0) > allowed].flip(1)[:, : len(old) - old.shape[1]]
    return torch.cat([basis, torch.linalg.qr(outside(new)).Q.to(basis.dtype)], dim=1)
