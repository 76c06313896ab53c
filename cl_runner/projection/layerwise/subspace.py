"""The memory of GPM (Saha et al. 2021): the subspace that holds most of a layer's past inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cl_runner.projection.layerwise.layers import Layer, input_rows, width_of
from cl_runner.projection.taps import tapping

EXAMPLES_AT_ONCE = 50  # a convolution turns each into hundreds of patches


class Subspace:
    def __init__(self, layer: Layer) -> None:
        self.basis = layer.weight.new_zeros(width_of(layer), 0)  # M, with orthonormal columns

    def __call__(self, rows: Tensor) -> Tensor:
        """rows − rows·M·Mᵀ"""
        return torch.addmm(rows, rows @ self.basis, self.basis.T, alpha=-1)

    def extend(self, moments: Tensor, threshold: float) -> None:
        """Add the fewest directions that bring the share of ‖R‖² in M up to the threshold.

        `moments` is R·Rᵀ in float64, whose eigenvectors are R's left singular vectors.
        """
        old = self.basis.double()
        outside = torch.eye(len(old)).to(old) - old @ old.T
        values, vectors = torch.linalg.eigh((outside @ moments @ outside).nan_to_num(0, 0, 0))
        # Each sum is what would stay uncovered if its direction and the weaker ones were left out.
        allowed = max(1 - threshold, 1e-10) * moments.trace()
        new = vectors[:, values.cumsum(0) > allowed].flip(1)[:, : len(old) - old.shape[1]]
        new = torch.linalg.qr(outside @ new).Q
        self.basis = torch.cat([self.basis, new.to(self.basis.dtype)], dim=1)


@torch.no_grad()
def input_moments(model: nn.Module, layers: Sequence[Layer], examples: Tensor) -> list[Tensor]:
    """R·Rᵀ for each layer, where the columns of R are its inputs or their patches."""
    moments = [
        layer.weight.new_zeros(2 * [width_of(layer)], dtype=torch.float64) for layer in layers
    ]
    for x in examples.split(EXAMPLES_AT_ONCE):
        with tapping(layers) as taps:
            model(x)
        for layer, total in zip(layers, moments, strict=True):
            for tap in taps[layer]:
                rows = input_rows(layer, tap.inputs).double()
                total.addmm_(rows.T, rows)
    return moments
