import pytest
import torch
import torch.nn.functional as F

from cl_runner.errors import Diverged
from cl_runner.methods import rls
from tests.support import built, learn

RLS = ["method=rls", "scenario=class_il"]


@pytest.mark.parametrize("features", [0, 150])
@pytest.mark.parametrize("order", ["natural", "[5,2,0,3,1,4]"])
def test_after_each_task_it_is_ridge_regression_on_all_data(order, features, digits, monkeypatch):
    # Neither divides its total, so there are several parts and a short last one.
    monkeypatch.setattr(rls, "EXAMPLES_AT_ONCE", 70)
    monkeypatch.setattr(rls, "COLUMNS_AT_ONCE", 60)
    settings = f"method.num_features={features} method.ridge=30 scenario.class_order={order}"
    scenario, method = built(*digits, *RLS, *settings.split())
    tasks = [scenario.task(index) for index in range(3)]
    hidden, y = torch.cat([t.x for t in tasks]).flatten(1).double(), torch.cat([t.y for t in tasks])
    if features:
        weights, bias = (each.double() for each in method.model.hidden.parameters())
        hidden = (hidden @ weights.T + bias).relu()
    for task in tasks:
        learn(method, task)
        seen = y < task.num_seen
        h, targets = hidden[seen], F.one_hot(y[seen], 6).double()
        plain = (h.T @ h + 30 * torch.eye(h.shape[1])).inverse() @ h.T @ targets
        assert (method.model.head.weight.T - plain).norm() < 1e-4 * plain.norm()
        scores = method.predict(task.x, None).double()
        torch.testing.assert_close(scores, h[-len(task) :] @ plain, atol=1e-4, rtol=0)


def test_a_ridge_lost_in_rounding_ends_in_divergence_with_advice(digits):
    scenario, method = built(*digits, *RLS, "method.num_features=400", "method.ridge=1e-12")
    with pytest.raises(Diverged, match=r"raise method\.ridge"):
        learn(method, scenario.task(0))
