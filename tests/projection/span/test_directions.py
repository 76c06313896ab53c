import pytest
import torch
from torch.testing import assert_close

from cl_runner.projection import PCAOGD
from cl_runner.projection.examples import sample_rows
from cl_runner.projection.gradients import fisher_diagonal
from cl_runner.projection.span.basis import DenseBasis, Span
from cl_runner.projection.span.directions import (
    example_directions,
    principal_directions,
)
from tests import oracles
from tests.projection.networks import MODELS, examples, mlp, network_of


def generator():
    return torch.Generator().manual_seed(1)


def plain_gradients(network, x, outputs):
    pairs = zip(x, outputs, strict=True)
    return torch.stack(
        [oracles.logit_gradient(network.model, network.parameters, *p) for p in pairs]
    )


def rows_of(gradients):
    return gradients.combine(torch.eye(len(gradients), dtype=gradients.parts[0].delta.dtype))


def projector_of(span, size, dtype=torch.float64):
    return torch.stack([span.basis.share(row) for row in torch.eye(size, dtype=dtype)])


@pytest.mark.parametrize("make", MODELS)
def test_true_class_directions_are_the_logits_gradients(make):
    network, (x, y) = network_of(make), examples(12)
    rows = sample_rows(12, 7, generator())
    found = example_directions(network, x, y, 7, "true_class", generator())
    assert_close(rows_of(found), plain_gradients(network, x[rows], y[rows]))


def test_all_logits_come_from_the_tasks_own_head():
    network, (x, y) = network_of(mlp, slice(1, 3)), examples(12)
    rows = sample_rows(12, 3, generator()).repeat_interleave(2)[:5]
    found = example_directions(network, x, y, 5, "all", generator())
    assert_close(rows_of(found), plain_gradients(network, x[rows], [1, 2, 1, 2, 1]))


@pytest.mark.parametrize("make", MODELS)
def test_principal_directions_are_the_top_singular_vectors(make):
    network, (x, y) = network_of(make), examples(60)
    plain = torch.linalg.svd(plain_gradients(network, x, y), full_matrices=False).Vh[:4]
    found = principal_directions(network, x, y, 4, generator())
    assert_close(found.T @ found, plain.T @ plain, atol=1e-5, rtol=0)


@pytest.mark.parametrize("make", MODELS)
def test_running_sums_are_those_of_a_gradient_that_is_never_zeroed(make):
    network, (x, y) = network_of(make), examples(60)
    sums = plain_gradients(network, x, y).cumsum(0)
    plain = torch.linalg.svd(sums, full_matrices=False).Vh[:4]
    found = principal_directions(network, x, y, 4, generator(), running_sums=True)
    assert_close(found.T @ found, plain.T @ plain, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("running_sums", "protected"), [(False, 1), (True, 0)])
def test_running_sums_favour_the_mean_gradient_over_the_widest_spread(running_sums, protected):
    x = torch.tensor([[1.0, 2.0], [1.0, -2.0]]).repeat(100, 1)  # which are the gradients too
    guard = PCAOGD(torch.nn.Linear(2, 1, bias=False), 1, running_sums=running_sums)
    guard.consolidate([(x, torch.zeros(200, dtype=torch.long))])
    assert projector_of(guard.span, 2, torch.float32)[protected, protected] > 0.95


@pytest.mark.parametrize("make", MODELS)
def test_fisher_is_the_expected_square_of_each_examples_gradient(make):
    network, (x, _) = network_of(make, slice(1, 3)), examples(9)
    plain = oracles.fisher(network.model, network.parameters, x, slice(1, 3))
    assert_close(fisher_diagonal(network, x), plain)


def test_sampled_fisher_is_unbiased(monkeypatch):
    monkeypatch.setattr("cl_runner.projection.gradients.MOST_OUTPUTS_FOR_EXACT_FISHER", 2)
    network, (x, _) = network_of(mlp), examples(5)
    plain = oracles.fisher(network.model, network.parameters, x)
    assert 0 < fisher_diagonal(network, x.repeat(2000, 1, 1, 1)).dist(plain) < 0.03 * plain.norm()


@pytest.mark.parametrize("factored", [True, False])
@pytest.mark.parametrize("make", MODELS[:2])
def test_span_of_three_tasks_equals_gram_schmidt(make, factored):
    network, span, plain = network_of(make), Span(), ()
    for _ in range(3):
        x, y = examples(8)
        x[1], y[1] = x[0], y[0]
        found = example_directions(network, x, y, 8, "true_class", generator())
        span = span.extended(found if factored else rows_of(found))
        plain = oracles.gram_schmidt(plain_gradients(network, x, y), plain)
    assert len(span) == len(plain) == 21
    assert_close(projector_of(span, network.size), plain.T @ plain)


@pytest.mark.parametrize("seed", range(5))
def test_float32_basis_stays_orthonormal_whatever_it_is_given(seed):
    torch.manual_seed(seed)
    basis, common = DenseBasis(), torch.randn(6, 3000)
    for _ in range(8):
        rows = torch.randn(12, 6) @ common + 10 ** -(5 * torch.rand(12, 1)) * torch.randn(12, 3000)
        rows[0], rows[1], rows[2, 5] = 0, rows[3], torch.nan
        basis = basis.extended(rows * 10 ** (6 * torch.rand(12, 1) - 3))
    rows = torch.cat(list(basis.blocks)).double()
    assert len(rows) > 6
    assert_close(rows @ rows.T, torch.eye(len(rows)).double(), atol=1e-5, rtol=0)


def test_basis_stops_growing_when_it_fills_the_space():
    basis = DenseBasis().extended(torch.zeros(3, 10))
    assert len(basis) == 0
    for _ in range(3):
        basis = basis.extended(torch.randn(7, 10))
    assert len(basis) == 10
