import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cl_runner.projection import GPM, SGP

WIDTH = 12


def tasks(count):
    """Each has strong and weak directions of its own."""
    scales = 0.6 ** torch.arange(WIDTH, dtype=torch.float64)
    turns = torch.linalg.qr(torch.randn(3, WIDTH, WIDTH, dtype=torch.float64)).Q
    return [torch.randn(count, WIDTH, dtype=torch.float64) * scales @ turn for turn in turns]


def passing(guard, x):
    guard.consolidate([(x, torch.zeros(len(x)))])
    return guard.project(guard.layers[0], torch.eye(WIDTH, dtype=torch.float64))


def linear():
    return nn.Linear(WIDTH, 3, bias=False).double()


@pytest.mark.parametrize("count", [8, 40], ids=["few examples", "many"])
def test_projector_is_the_papers_by_plain_svds(count):
    guard = SGP(linear(), 0.9, alpha=3, threshold_growth=0.03)
    basis, importance = torch.zeros(WIDTH, 0).double(), torch.zeros(0).double()
    for t, x in enumerate(tasks(count)):
        inside = basis @ basis.T @ x.T
        u, s, _ = torch.linalg.svd(inside, full_matrices=False)
        surrogates = ((basis.T @ u).square() @ s.square()).sqrt()
        u, s, _ = torch.linalg.svd(x.T - inside, full_matrices=False)
        new = 0
        while inside.square().sum() + s[:new].square().sum() < (0.9 + 0.03 * t) * x.square().sum():
            new += 1
        basis, sigma = torch.cat([basis, u[:, :new]], dim=1), torch.cat([surrogates, s[:new]])
        importance = torch.cat([importance, torch.zeros(new)])
        importance = (importance + 4 * sigma / (3 * sigma + sigma.max())).clamp(max=1)
        assert_close(passing(guard, x), torch.eye(WIDTH) - basis * importance @ basis.T)
    assert importance.min() < 1 and basis.shape[1] < WIDTH


def test_the_strongest_direction_is_barred_and_the_weaker_ones_are_slowed():
    x = torch.tensor([4.0, 2, 1, *[0] * 9]).double().diag()
    shares = passing(SGP(linear(), 1, first_threshold=1, alpha=1), x).diagonal()
    assert_close(shares[:4], torch.tensor([0, 1 / 3, 0.6, 1]).double())


def test_a_great_alpha_gives_gpm():
    x = tasks(40)[0]
    assert_close(passing(SGP(linear(), alpha=1e12), x), passing(GPM(linear()), x))


def test_a_layer_whose_inputs_are_all_zero_stays_free():
    free = passing(SGP(linear()), torch.zeros(5, WIDTH).double())
    assert torch.equal(free, torch.eye(WIDTH).double())


def test_a_growing_threshold_stops_at_one():
    guard, (first, second, _) = GPM(linear(), 0.5, threshold_growth=0.9), tasks(40)
    assert passing(guard, first).trace() > WIDTH - 3
    assert passing(guard, second).abs().max() < 1e-9
