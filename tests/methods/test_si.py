import pytest
import torch
from torch.nn.utils import vector_to_parameters
from torch.testing import assert_close

from cl_runner.projection.vectors import flat
from tests.methods.test_replay import assert_weights, in_float64, weights_of
from tests.support import batches_of, built, learn

SMALL = ["method=si", "scenario=permuted", "model.depth=1", "model.width=10", "train.epochs=1"]


def test_three_tasks_are_learned_as_by_the_papers_equations(digits):
    words = ["method.strength=2", "method.damping=0.1", "train.lr=0.1", "train.batch_size=50"]
    scenario, method = built(*digits, *SMALL, *words)
    model, weights = in_float64(method.model), weights_of(method.model)
    importance = torch.zeros_like(weights)
    for task in map(scenario.task, range(3)):
        start, path = weights, 0
        for x, y, _ in batches_of(method, task):
            vector_to_parameters(weights, model.parameters())
            loss = task.loss(model(x.double()), y)
            slope = flat(torch.autograd.grad(loss, [*model.parameters()]))
            change = -0.1 * (slope + 2 * 2 * importance * (weights - start))
            weights, path = weights + change, path - slope * change
        importance = (importance + path / ((weights - start) ** 2 + 0.1)).clamp(min=0)
        learn(method, task)
        assert_weights(method.model, weights)
        assert_close(method.importance.double(), importance, atol=1e-5, rtol=1e-3)


def test_the_weights_credits_add_up_to_the_fall_of_the_loss(digits):
    words = ["train.lr=0.002", "train.batch_size=600", "train.epochs=30", "method.damping=1000"]
    scenario, method = built(*digits, *SMALL, *words)
    task = scenario.task(0)
    before = task.loss(method.model(task.x), task.y).item()
    learn(method, task)
    fall = before - task.loss(method.model(task.x), task.y).item()
    assert 1000 * method.importance.sum().item() == pytest.approx(fall, rel=0.02)
