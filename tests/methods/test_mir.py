import torch
import torch.nn.functional as F

from cl_runner.methods.shared.replay import draw_uniformly
from cl_runner.training.state import clone
from tests.methods.test_replay import (
    LR,
    assert_weights,
    at_second_task,
    in_float64,
    plain_gradient,
    weights_of,
)

MIR = ["method=mir", "method.buffer_size=50"]  # every example is a candidate


def plain_top_ten(method, batch, slots):
    weights = weights_of(method.model) - LR * plain_gradient(method.model, batch.x, batch.y)
    now, virtual = in_float64(method.model), in_float64(method.model, weights)

    def increase(slot):
        x, y = method.memory.x[[slot]].double(), method.memory.y[[slot]]
        return (F.cross_entropy(virtual(x), y) - F.cross_entropy(now(x), y)).item()

    return sorted(slots, key=increase, reverse=True)[:10]


def test_retrieval_is_the_top_ten_of_the_eligible_by_loss_increase(digits):
    method, batch = at_second_task(digits, *MIR)
    for count in (50, 25, 4):
        drawn = method.retrieve(batch, torch.arange(50) < count)
        assert drawn.slots[drawn.is_real].tolist() == plain_top_ten(method, batch, range(count))


def test_only_a_random_draw_of_candidates_competes(digits):
    method, batch = at_second_task(digits, *MIR, "method.candidates=20")
    eligible = method.memory.filled()
    torch.manual_seed(1)
    candidates = draw_uniformly(eligible, 20).slots.tolist()
    expected = plain_top_ten(method, batch, candidates)
    assert expected != plain_top_ten(method, batch, range(50))
    torch.manual_seed(1)
    assert method.retrieve(batch, eligible).slots.tolist() == expected


def test_the_real_step_starts_from_the_real_weights(digits):
    method, batch = at_second_task(digits, *MIR)
    kept = method.memory.take(torch.tensor(plain_top_ten(method, batch, range(50))))
    gradient = plain_gradient(method.model, batch.x, batch.y) + plain_gradient(method.model, *kept)
    expected = weights_of(method.model) - LR * gradient
    method.step(batch)
    assert_weights(method.model, expected)


def test_retrieval_leaves_weights_statistics_and_mode_alone(digits):
    method, batch = at_second_task(digits, *MIR)
    method.model = torch.nn.Sequential(torch.nn.BatchNorm2d(1), method.model).train()
    before = clone(method.model.state_dict())
    method.retrieve(batch, method.memory.filled())
    torch.testing.assert_close(dict(method.model.state_dict()), before, atol=0, rtol=0)
    assert method.model.training
