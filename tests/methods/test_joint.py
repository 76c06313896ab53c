import pytest
import torch

from tests.methods.test_sgd import LOSSES, QUICK, assert_equals_torchs_sgd
from tests.support import built


@pytest.mark.parametrize("settings", LOSSES)
def test_each_task_is_plain_descent_on_all_the_data_so_far(settings, digits):
    scenario, method = built(*digits, *f"method=joint {settings} {QUICK}".split())
    tasks = [scenario.task(index) for index in range(3)]
    x, y = torch.cat([task.x for task in tasks]), torch.cat([task.y for task in tasks])
    so_far = [task.with_data(x[y < task.num_seen], y[y < task.num_seen]) for task in tasks]
    assert_equals_torchs_sgd(method, tasks, so_far, LOSSES[settings])
