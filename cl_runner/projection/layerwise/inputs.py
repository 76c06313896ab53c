"""The inputs that a task gives each layer, and their spectrum."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from cl_runner.projection.examples import require_finite
from cl_runner.projection.layerwise.layers import Layer
from cl_runner.projection.layerwise.observation import Observation

ROUNDING = 1e-10  # a share of the inputs' energy that is no signal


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

    def moments(self) -> Tensor:
        """R·Rᵀ"""
        if self._moments is not None:
            return self._moments
        rows = torch.cat(self._rows)
        return rows.T @ rows

    def energy_along(self, basis: Tensor) -> Tensor:
        """‖mᵀR‖² for each column m."""
        basis = basis.double()
        if self._moments is None:
            return (torch.cat(self._rows) @ basis).square().sum(0)
        return (self._moments @ basis * basis).sum(0).clamp(min=0)

    def spectrum_outside(self, basis: Tensor) -> tuple[Tensor, Tensor]:
        """Of R − M·Mᵀ·R: the squared singular values, ascending, and multiples of the left
        singular vectors."""
        basis = basis.double()

        def outside(columns: Tensor) -> Tensor:
            return columns - basis @ (basis.T @ columns)

        if self._moments is None:
            columns = outside(torch.cat(self._rows).T)
            values, vectors = torch.linalg.eigh(columns.T @ columns)
            return values, columns @ vectors
        moments = outside(outside(self._moments).T)
        # Inputs that are always 0, such as absent words, can keep LAPACK from converging.
        used = moments.diagonal() != 0
        values, found = torch.linalg.eigh(moments[used][:, used])
        return values, found.new_zeros(len(used), len(values)).index_put_((used,), found)


def inputs_by_layer(observations: Iterable[Observation]) -> dict[Layer, Inputs]:
    inputs: dict[Layer, Inputs] = defaultdict(Inputs)
    for seen in observations:
        for layer in seen.layers:
            for rows in seen.rows(layer):
                require_finite([rows], f"the inputs of {layer.name}")
                inputs[layer].add(rows)
    return inputs


def eigenpairs(moments: Tensor) -> tuple[Tensor, Tensor]:
    """Units that were always 0 are set aside: with many of them LAPACK may fail to converge."""
    order = (moments.diagonal() > 0).argsort(stable=True)
    live = order[int((moments.diagonal() <= 0).sum()) :]
    values, vectors = torch.linalg.eigh(moments[live][:, live])
    silent = torch.eye(len(order) - len(live)).to(moments)
    vectors = torch.block_diag(silent, vectors)[order.argsort()]
    return torch.cat([values.new_zeros(len(silent)), values]), vectors
