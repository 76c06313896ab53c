"""KF-OGD for a layer that changes only through a low-rank adapter B·A.

On a whole layer, the filter turns a proposed change U into the change D that minimises

    ‖D − U‖² + Σᵢⱼ λᵢⱼ (sᵢᵀ D aⱼ)²,    λ = Λ / α,

in the notation of kronecker.py. An adapter cannot make every change, so each of its factors in turn
minimises that sum while the other stays fixed. That takes one r × r solve for each eigenvector, and
nothing as large as the layer. There are two ways to use it.

`filter_step` applies it to the step's change of the layer, B·ΔA + ΔB·(A + ΔA).

`shrink` applies it to B·A itself, with λ scaled down by the step's share of the way that B has come
from zero. After t equal steps U that leaves t·U / (1 + λ), just as the filter does. But it also
takes back whatever the new task does not keep asking for, such as the noise of earlier steps.

KFOGD shrinks a new adapter. It filters the steps of a trained one, and of any with `hard=True`.
In related work, LaLoRA (arXiv 2512.17720) puts a penalty of the same factors on LoRA, and LoRA-Null
and InfLoRA choose A from the null space of the old inputs.
"""

import torch
from torch import Tensor

from cl_runner.projection.layerwise.kronecker import Filter, Spectrum

# This stands for the infinite λ of a hard filter, so a ten-thousandth of a blocked update passes.
BLOCKED = 1e4
# A share of the mean of BᵀB that is added to its diagonal, as B may have less than full rank.
RIDGE = 1e-2


class AdapterFilter:
    """Filters the steps of an adapter by what the old tasks need of the layer beneath it.

    Args:
        layer: The filter of that layer.
        hard: Whether that filter passes each direction either whole or not at all.
    """

    def __init__(self, layer: Filter, hard: bool) -> None:
        self._outputs, self._inputs = layer.outputs, layer.inputs
        shares = layer.shares.double()
        self._penalties = BLOCKED * (1 - shares) if hard else 1 / shares - 1  # λ
        self._first_outputs = _outputs_of_largest_free_block(layer) if hard else None

    def shrink(self, down: Tensor, up: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        """Return A and B with their product shrunk by `share` of λ, half of it in each factor."""
        penalties = self._penalties * (share / 2)
        down = _filtered(down.T, self._inputs, up, self._outputs, penalties.T).T
        return down, _filtered(up, self._outputs, down.T, self._inputs, penalties)

    def filter_step(
        self, before: tuple[Tensor, Tensor], proposed: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return A and B after the step, given both before it and as the optimizer left them."""
        (old_down, old_up), (down, up) = before, proposed
        # While B is zero, A's random values have had no effect, and all of A counts as an update.
        is_trained = old_up.any()
        old_down, partner = (
            old_down * is_trained,
            old_up.where(is_trained, self._up_for_first_step(up)),
        )
        change = _filtered(
            (down - old_down).T, self._inputs, partner, self._outputs, self._penalties.T
        )
        down = old_down + change.T
        change = _filtered(up - old_up, self._outputs, down.T, self._inputs, self._penalties)
        return down, old_up + change

    def _up_for_first_step(self, up: Tensor) -> Tensor:
        """Return the B against which A's initial values are filtered.

        For an arbitrary B, a hard filter may block every input, and the adapter would never start
        to learn. So that filter takes the part of B that leaves A the most room.
        """
        if self._first_outputs is None:
            return up
        vectors = self._outputs.vectors
        leading, rest = self._first_outputs[:-1], self._first_outputs[-1]
        return rest * up + vectors @ ((leading - rest)[:, None] * (vectors.T @ up))


def _filtered(
    update: Tensor, side: Spectrum, partner: Tensor, other_side: Spectrum, penalties: Tensor
) -> Tensor:
    """Filter the (n, r) update of one factor, whose product with the (m, r) partner is the change.

    Along eigenvector j of its side, the update u becomes (N + Gⱼ)⁻¹·N·u. Here N is the partner's
    Gram matrix, and Gⱼ is that matrix with each direction i of the other side weighted by λᵢⱼ.
    """
    rank = partner.shape[1]
    along = other_side.vectors.T @ partner
    rest = torch.addmm(partner, other_side.vectors, along, alpha=-1).double()
    along = along.double()
    grams = torch.cat([along[:, :, None] * along[:, None], (rest.T @ rest)[None]])
    plain = grams.sum(0)
    plain.diagonal().add_((RIDGE * plain.trace() / rank).clamp(min=torch.finfo(update.dtype).tiny))
    systems = plain + (penalties @ grams.flatten(1)).view(-1, rank, rank)
    leading = (side.vectors.T @ update).double()
    passed = torch.linalg.solve_ex(systems[:-1], (leading @ plain)[:, :, None]).result[:, :, 0]
    if not side.rest:
        return side.vectors @ passed.to(update)
    # All of the update passes as the rest does, and a thin strip corrects the leading directions.
    of_rest = torch.linalg.solve_ex(systems[-1], plain).result.T
    correction = (passed - leading @ of_rest).to(update)
    return torch.addmm(update @ of_rest.to(update), side.vectors, correction)


def _outputs_of_largest_free_block(layer: Filter) -> Tensor:
    """Return a mask of the output directions in the largest outputs × inputs block that passes."""
    order = (layer.shares @ layer.inputs.sizes).argsort(descending=True, stable=True)
    free_inputs = layer.shares[order].cumprod(0) @ layer.inputs.sizes
    last = (layer.outputs.sizes[order].cumsum(0) * free_inputs).argmax()
    return (order.argsort() <= last).to(layer.shares)
