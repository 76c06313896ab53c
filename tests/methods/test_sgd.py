import pytest
import torch
import torch.nn.functional as F

from tests.methods.test_replay import in_float64, weights_of
from tests.support import batches_of, built, learn

QUICK = "model.depth=1 model.width=10 train.epochs=2 train.lr=0.02 train.momentum=0.5"


def assert_equals_torchs_sgd(method, tasks, trained_on, loss_of):
    """`trained_on` has each task's data. Momentum starts from zero in each."""
    plain, start = in_float64(method.model), weights_of(method.model)
    for task, data in zip(tasks, trained_on, strict=True):
        optimizer = torch.optim.SGD(plain.parameters(), 0.02, 0.5)
        for x, y, _ in batches_of(method, data):
            optimizer.zero_grad()
            loss_of(plain(x.double()), y, task.index).backward()
            optimizer.step()
        learn(method, task)
    expected = weights_of(plain)
    assert (weights_of(method.model) - expected).norm() < 1e-4 * (expected - start).norm()


def on_own_heads(logits, y, _):
    return F.cross_entropy(logits.view(-1, 3, 2)[torch.arange(len(y)), y // 2], y % 2)


LOSSES = {
    "scenario=task_il": on_own_heads,
    "scenario=class_il": lambda logits, y, _: F.cross_entropy(logits, y),
    "scenario=class_il scenario.loss_over=seen": lambda logits, y, index: F.cross_entropy(
        logits[:, : 2 * index + 2], y
    ),
}


@pytest.mark.parametrize("settings", LOSSES)
def test_each_task_is_plain_descent_on_its_own_data(settings, digits):
    scenario, method = built(*digits, *f"method=sgd {settings} {QUICK}".split())
    tasks = [scenario.task(index) for index in range(3)]
    assert_equals_torchs_sgd(method, tasks, tasks, LOSSES[settings])
