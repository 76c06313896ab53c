from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from cl_runner.projection.network import Network
from cl_runner.projection.span.basis import DenseBasis
from cl_runner.projection.span.cf_ogd import CFOGD, SOLVERS, CFLoss
from tests import oracles
from tests.projection.networks import MODELS, examples, mlp, network_of

SETTINGS = {"iterations": 5, "solver_lr": 0.01, "length_penalty": 3.0, "orthogonality_penalty": 2.0}
NOTHING = DenseBasis()


def start(network, x, old=NOTHING, solver="power", **settings):
    guard = CFOGD(network.model, 4, seed=1, **SETTINGS | settings)
    return SOLVERS[solver](guard, CFLoss(network), x, batch_size=100, old=old)  # all the examples


def first_rows(network):
    rows = torch.randn(4, network.size, generator=torch.Generator().manual_seed(1))
    return F.normalize(rows).double()


@pytest.mark.parametrize("make", MODELS)
def test_batched_loss_and_gradient_equal_a_loop_over_directions(make):
    network, (x, _) = network_of(make, slice(1, 3)), examples(9)
    directions = torch.randn(5, network.size, dtype=torch.float64)
    moved = (0.3 * directions).requires_grad_()
    plain = oracles.drift(network.model, network.parameters, moved, x, slice(1, 3))
    drift, gradient = CFLoss(network).drift_and_gradient(directions, x, 0.3)
    assert_close(drift, plain)
    assert_close(gradient, torch.autograd.grad(plain, moved)[0])


@pytest.mark.parametrize("make", MODELS[:2])
def test_directions_share_one_pass(make):
    network, passes = network_of(make), []
    network.model.register_forward_hook(lambda *_: passes.append(1))
    CFLoss(network).drift_and_gradient(first_rows(network), examples(9)[0])
    assert len(passes) == 2  # and one for the unperturbed logits


def test_adam_solver_is_algorithm_1():
    network, (x, _) = network_of(mlp), examples(20)
    rows = (0.5 * first_rows(network)).requires_grad_()
    adam, iterates, drifts = torch.optim.Adam([rows], 0.01), [], []
    for _ in range(12):
        iterates.append(rows.detach().clone())
        drifts.append(oracles.drift(network.model, network.parameters, iterates[-1], x))
        adam.zero_grad()
        oracles.algorithm_1_loss(network.model, network.parameters, rows, x, 0.5, 3, 2).backward()
        adam.step()
    solver = start(network, x, solver="adam", iterations=12)
    assert_close(solver.solve(), iterates[torch.stack(drifts).argmax()], atol=1e-6, rtol=0)
    assert_close(solver.losses, -torch.stack(drifts), atol=1e-6, rtol=0)


def test_adam_solver_stops_once_the_loss_has_settled():
    network, (x, _) = network_of(mlp), examples(20)
    solver = start(network, x, solver="adam", iterations=500, patience=10, length_penalty=100)
    solver.solve()
    assert 11 < len(solver.losses) < 500
    reference, *calm = solver.losses[-11:]
    assert all(abs(loss / reference - 1) < 0.05 for loss in calm)


@pytest.mark.parametrize(("solver", "signs"), [("power", [1]), ("symmetric", [1, -1])])
def test_a_power_iteration_follows_its_recipe(solver, signs):
    network, (x, _) = network_of(mlp), examples(20)
    old = oracles.gram_schmidt(torch.randn(3, network.size, dtype=torch.float64))
    rows, mean, drifts = first_rows(network), 0, []
    for _ in range(5):
        moved = (0.5 * rows).requires_grad_()
        steps = torch.cat([sign * moved for sign in signs])
        drifts.append(oracles.drift(network.model, network.parameters, steps, x))
        (gradient,) = torch.autograd.grad(drifts[-1], moved)
        mean = 0.7 * mean + 0.3 * F.normalize(gradient - gradient @ old.T @ old)
        left, _, right = torch.linalg.svd(mean, full_matrices=False)
        rows = left @ right
    search = start(network, x, DenseBasis([old]), solver)
    assert_close(search.solve(), rows, atol=1e-6, rtol=0)
    assert_close(search.losses, -torch.stack(drifts), atol=1e-6, rtol=0)


@pytest.mark.parametrize("solver", ["power", "symmetric"])
def test_on_a_linear_model_a_power_iteration_finds_the_principal_inputs(solver):
    model = nn.Linear(10, 1, bias=False).double()
    x = torch.randn(100, 10).double() * torch.tensor([5.0] * 4 + [1.0] * 6)
    rows = start(Network(model, {"weight": model.weight}), x, solver=solver, iterations=80).solve()
    top = torch.linalg.svd(x).Vh[:4]
    assert_close(rows.T @ rows, top.T @ top, atol=1e-4, rtol=0)


@pytest.mark.parametrize("solver", SOLVERS)
def test_dead_network_leaves_finite_directions(solver):
    network = network_of(mlp)
    network.model.register_forward_hook(lambda _, __, logits: 0 * logits)
    assert start(network, examples(9)[0], solver=solver).solve().isfinite().all()


def test_a_guard_that_an_earlier_release_pickled_goes_on_with_its_settings():
    """The file holds CFOGD(nn.Linear(4, 2), 2, iterations=3, distance=0.25) after one task."""
    guard = torch.load(Path(__file__).with_name("pickled_cf_ogd.pt"), weights_only=False)
    assert (guard.iterations, guard.distance, len(guard.span)) == (3, 0.25, 2)
    guard.consolidate([(torch.randn(8, 4), torch.randint(2, (8,)))])
    assert len(guard.span) == 4
