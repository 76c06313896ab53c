import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from cl_runner.projection.layerwise.layers import as_matrix, input_rows, weights_of
from cl_runner.projection.layerwise.recursive import projectors
from cl_runner.projection.layerwise.subspace import Subspace
from tests import oracles

START = torch.tensor(0.0)


def test_recursion_equals_the_closed_form():
    """Eq. 4 of Guo et al.: P = I − A(AᵀA + αI)⁻¹Aᵀ."""
    layer, batches = nn.Linear(9, 2, bias=False).double(), torch.randn(6, 5, 9).double()
    (projector,) = projectors([layer], "constant", 0.25)
    for batch in batches:
        projector.absorb(layer, batch, START)
    means = batches.mean(1).T
    inverse = (means.T @ means + 0.25 * torch.eye(6)).inverse()
    assert_close(projector(torch.eye(9).double()), torch.eye(9) - means @ inverse @ means.T)


@pytest.mark.parametrize("bias", [True, False])
def test_block_update_equals_the_loop_over_patches(bias):
    layer = nn.Conv2d(3, 4, (3, 2), bias=bias).double()
    (projector,), plain = projectors([layer], "constant", 0.125), torch.eye(18 + bias).double()
    for images in torch.randn(3, 5, 3, 9, 8).double():
        projector.absorb(layer, images, START)
        for patch in oracles.patches(layer, images.mean(0)):
            oracles.rls_update(plain, F.pad(patch, (0, int(bias)), value=1), 0.125)
    assert_close(projector(torch.eye(18 + bias).double()), plain)


@pytest.mark.parametrize(
    "settings",
    [
        {"padding": 1, "stride": 2},
        {"padding": "same", "dilation": 2},
        {"padding": (2, 1), "padding_mode": "reflect", "bias": False},
    ],
)
def test_a_convolution_is_its_matrix_times_its_input_rows(settings):
    layer, images = nn.Conv2d(2, 4, 3, **settings).double(), torch.randn(3, 2, 7, 6).double()
    outputs = input_rows(layer, images) @ as_matrix(weights_of(layer)).T
    assert_close(outputs, layer(images).permute(0, 2, 3, 1).flatten(0, 2))


@pytest.mark.parametrize("rule", ["constant", "annealed", "eq10", "released"])
def test_projector_stays_finite_and_symmetric_over_100_tasks(rule):
    layers = [nn.Conv2d(2, 2, 3), nn.Linear(30, 2)]
    shapes, made = [(2, 8, 8), (30,)], projectors(layers, rule, 1.0)
    for task in range(100):
        for layer, projector, shape in zip(layers, made, shapes, strict=True):
            centre = 30 * torch.randn(shape) * (task != 50)  # one task's inputs are all zero
            for progress in torch.linspace(0, 1, 8):
                inputs = (centre * torch.rand(4, *shape)).relu()
                if isinstance(layer, nn.Linear):
                    projector.absorb_and_project(input_rows(layer, inputs), progress)
                else:
                    projector.absorb(layer, inputs, progress)
    for projector in made:
        matrix = projector(torch.eye(len(projector.root))).double()
        assert (matrix - matrix.T).norm() <= 1e-6 * matrix.norm()
        values = torch.linalg.eigvalsh(matrix)
        assert values.min() > -1e-6 * values.max() and 0 < values.max() < 1


@pytest.mark.parametrize("threshold", [0.5, 0.9, 0.99, 1.0])
def test_gpm_keeps_the_fewest_singular_vectors_that_reach_the_threshold(threshold):
    subspace, plain = Subspace(nn.Linear(12, 2, bias=False).double()), torch.zeros(12, 0).double()
    for _ in range(3):
        inputs = torch.randn(12, 5).double() @ torch.randn(5, 40).double()
        subspace.extend(inputs @ inputs.T, threshold)
        for vector in torch.linalg.svd(inputs - plain @ plain.T @ inputs).U.T:
            if (plain.T @ inputs).square().sum() < (threshold - 1e-10) * inputs.square().sum():
                plain = torch.cat([plain, vector[:, None]], dim=1)
        assert_close(subspace(torch.eye(12).double()), torch.eye(12) - plain @ plain.T)
    assert_close(subspace.basis.T @ subspace.basis, torch.eye(plain.shape[1]).double())
