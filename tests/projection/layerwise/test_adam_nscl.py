import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from cl_runner.projection import AdamNSCL


@pytest.mark.parametrize("normalize", [False, True])
def test_steps_are_adams_times_the_null_spaces_projector(normalize):
    model = nn.Linear(6, 3).double()
    guard = AdamNSCL(model, 20, floor=0, normalize=normalize)
    scales = torch.tensor([5, 3, 1, 0.1, 0.1, 0.2]).double()
    old = [torch.randn(30, 6).double() * scales, torch.randn(4, 6).double() * scales.roll(1)]
    for x in old:
        guard.consolidate([(x, torch.zeros(len(x)))])
    x, y = torch.randn(20, 6).double(), torch.randint(3, (20,))

    _, singular, vectors = torch.linalg.svd(F.pad(torch.cat(old), (0, 1), value=1))
    null = vectors[singular**2 <= 20 * singular.min() ** 2].T
    assert 1 < null.shape[1] < 5
    projector = null @ null.T / ((null @ null.T).norm() if normalize else 1)
    weights = torch.cat([model.weight, model.bias[:, None]], dim=1).detach().requires_grad_()
    mean = square = 0
    guard.attach(optimizer := torch.optim.Adam(model.parameters(), 0.05))
    for t in range(1, 6):
        loss = F.cross_entropy(F.pad(x, (0, 1), value=1) @ weights.T, y)
        (slope,) = torch.autograd.grad(loss, weights)
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        update = mean / (1 - 0.9**t) / ((square / (1 - 0.999**t)).sqrt() + 1e-8)
        weights = weights - 0.05 * update @ projector
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    assert_close(torch.cat([model.weight, model.bias[:, None]], dim=1), weights)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_with_a_singular_covariance_all_its_null_space_learns_and_no_old_output_moves(scale):
    model, old = nn.Linear(20, 3, bias=False), scale * torch.randn(50, 5) @ torch.randn(5, 20)
    guard, optimizer = (
        AdamNSCL(model, floor=0),
        torch.optim.AdamW(model.parameters(), 0.1, weight_decay=1),
    )
    guard.attach(optimizer)
    guard.consolidate([(old, torch.zeros(50))])
    assert guard.memory["weight"]["null_space"].shape == (20, 15)
    before, x, y = model(old).detach(), torch.randn(10, 20), torch.randint(3, (10,))
    for _ in range(20):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    assert (model(old) - before).norm() < 1e-5 * before.norm()
    assert torch.equal(model(x).argmax(1), y)


@pytest.mark.parametrize(("floor", "free"), [(0, 1), (0.01, 3)])
def test_the_floor_keeps_one_silent_input_from_barring_the_weak_ones(floor, free):
    guard = AdamNSCL(nn.Linear(5, 2, bias=False), floor=floor)
    guard.consolidate([(torch.tensor([0, 0.1, 1.9, 2.1, 95.9]).sqrt().diag(), torch.zeros(5))])
    assert guard.project(guard.layers[0], torch.eye(5)).trace() == pytest.approx(free)
