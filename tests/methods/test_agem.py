import pytest
import torch

from cl_runner.methods.agem import project
from tests.methods.batch_support import batch_of
from tests.methods.test_replay import (
    LR,
    SMALL,
    assert_weights,
    at_second_task,
    plain_gradient,
    weights_of,
)
from tests.support import built, learn


def test_a_conflict_is_removed_over_all_layers_at_once():
    # The first layer alone has no conflict, so a projection by layer would leave it as it is.
    gradient = [torch.tensor([1.0, 0.0]), torch.tensor([[-3.0]])]
    reference = [torch.tensor([1.0, 1.0]), torch.tensor([[1.0]])]
    projected = torch.cat([part.flatten() for part in project(gradient, reference)])
    torch.testing.assert_close(projected, torch.tensor([1.0, 0.0, -3.0]) + 2 / 3)


@pytest.mark.parametrize("scale", [2.0, 0.0])
def test_without_a_conflict_the_gradient_is_unchanged(scale):
    gradient = [torch.randn(3, 4), torch.randn(3)]
    projected = project(gradient, [scale * part for part in gradient])
    assert all(map(torch.equal, projected, gradient))


@pytest.mark.parametrize("memory", ["reservoir", "per_task"])
def test_a_step_is_orthogonal_to_the_gradient_on_the_memory(memory, digits):
    settings = [f"method.memory={memory}", "method.buffer_size=30", "method.reference_size=all"]
    method, batch = at_second_task(digits, "method=agem", *settings)
    g = plain_gradient(method.model, batch.x, batch.y)
    reference = plain_gradient(method.model, *method.memory.take(torch.arange(30)))
    assert torch.cosine_similarity(g, reference, dim=0) < -0.05
    projected = g - (g @ reference) / (reference @ reference) * reference
    expected = weights_of(method.model) - LR * projected
    method.step(batch)
    assert_weights(method.model, expected)


def test_the_reference_gradient_covers_every_earlier_task(digits):
    settings = ["method=agem", "method.memory=per_task", "method.buffer_size=30"]
    scenario, method = built(
        *digits, "scenario=online", *SMALL, *settings, "method.reference_size=all"
    )
    for index in range(3):
        learn(method, scenario.task(index))
    batch = batch_of(scenario.task(2))
    batch = batch._replace(x=method.memory.x[: len(batch.y)])  # old images under new labels
    g = plain_gradient(method.model, batch.x, batch.y)
    reference = plain_gradient(method.model, *method.memory.take(torch.arange(60)))
    assert g @ reference < 0
    projected = g - (g @ reference) / (reference @ reference) * reference
    expected = weights_of(method.model) - LR * projected
    method.step(batch)
    assert_weights(method.model, expected)


@pytest.mark.parametrize(("memory", "size"), [("reservoir", 30), ("per_task", 90)])
def test_the_memory_holds_every_task(memory, size, digits):
    settings = [f"method.memory={memory}", "method.buffer_size=30"]
    scenario, method = built(*digits, "scenario=online", *SMALL, "method=agem", *settings)
    for index in range(3):
        learn(method, scenario.task(index))
    assert len(method.memory) == size
    assert set((method.memory.contents()[1] // 2).tolist()) == {0, 1, 2}
