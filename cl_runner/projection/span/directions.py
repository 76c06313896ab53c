"""Directions to protect that come from the gradients of the logits: OGD's and PCA-OGD's."""

import math
from typing import Literal

import torch
from torch import Tensor

from cl_runner.projection.gradients import Gradients, logit_gradients
from cl_runner.projection.network import Network

Logits = Literal["true_class", "all"]


def sample_rows(size: int, count: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(size, generator=generator)[:count]


def example_directions(
    network: Network, x: Tensor, y: Tensor, count: int, logits: Logits, generator: torch.Generator
) -> Gradients:
    """∇f_c(x) on random examples (Farajtabar et al. 2020; Eq. 5 of Lee et al. 2023)."""
    if logits == "true_class":
        rows = sample_rows(len(y), count, generator)
        return _true_logit_gradients(network, x[rows], y[rows])
    one_hot = _one_hot_rows(network, x)
    rows = sample_rows(len(y), math.ceil(count / len(one_hot)), generator)
    examples = x[rows.repeat_interleave(len(one_hot))]
    return logit_gradients(network, examples[:count], one_hot.repeat(len(rows), 1)[:count])


def principal_directions(
    network: Network, x: Tensor, y: Tensor, count: int, generator: torch.Generator
) -> Tensor:
    """The top right singular vectors of the true logits' gradients G (Doan et al. 2021).

    They are Gᵀv/σ for the top eigenvectors v of G·Gᵀ, so G itself is never formed.
    """
    gradients = _true_logit_gradients(network, x, y)
    exact = gradients.to(torch.float64)
    values, vectors = _top_eigenpairs(exact.gram(exact), count, generator)
    kept = values > 1e-10 * values.max()
    coefficients = (vectors[:, kept] * values[kept].rsqrt()).T
    return gradients.combine(coefficients.to(gradients.parts[0].delta.dtype))


def _top_eigenpairs(gram: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Subspace iteration, three times as wide as needed so that few rounds suffice."""
    width = min(len(gram), 3 * count + 20)
    basis = torch.randn(len(gram), width, generator=generator).to(gram)
    for _ in range(8):
        basis = torch.linalg.qr(gram @ basis).Q
    values, vectors = torch.linalg.eigh(basis.T @ gram @ basis)
    return values[-count:], basis @ vectors[:, -count:]


def _true_logit_gradients(network: Network, x: Tensor, y: Tensor) -> Gradients:
    one_hot = _one_hot_rows(network, x)
    first = network.outputs.start or 0
    if y.ndim != 1 or y.is_floating_point() or y.min() < first or y.max() >= first + len(one_hot):
        raise ValueError(f"y must hold class numbers from {first} to {first + len(one_hot) - 1}.")
    return logit_gradients(network, x, one_hot[y.long() - first])


@torch.no_grad()
def _one_hot_rows(network: Network, x: Tensor) -> Tensor:
    logits = network(x[:1])
    return torch.eye(logits.shape[1], dtype=logits.dtype, device=logits.device)
