import pytest
import torch

from tests.methods.test_replay import (
    LR,
    SMALL,
    assert_weights,
    at_second_task,
    plain_gradient,
    weights_of,
)
from tests.support import built, learn


def test_a_step_descends_the_sum_of_two_means(digits):
    # The memory is smaller than the draw, so all of it is replayed, and only part of it is filled.
    method, batch = at_second_task(
        digits, "method=er", "method.buffer_size=250", "method.replay_size=300"
    )
    gradient = plain_gradient(method.model, batch.x, batch.y)
    gradient += plain_gradient(method.model, *method.memory.contents())
    expected = weights_of(method.model) - LR * gradient
    method.step(batch)
    assert_weights(method.model, expected)
    assert len(method.memory) == 210


@pytest.mark.parametrize(
    ("source", "classes"), [("earlier_tasks", {0, 1}), ("whole_memory", {0, 1, 2, 3})]
)
def test_what_is_replayed_follows_replay_from(source, classes, digits):
    method, _ = at_second_task(
        digits, "method=er", "method.buffer_size=40", f"method.replay_from={source}"
    )
    replayed, retrieve = set(), method.retrieve

    def watching(batch, eligible):
        drawn = retrieve(batch, eligible)
        replayed.update(method.memory.y[drawn.slots[drawn.is_real]].tolist())
        return drawn

    method.retrieve = watching
    learn(method, method.task)
    assert replayed == classes


def test_every_eligible_example_is_replayed_equally_often(digits):
    method, batch = at_second_task(digits, "method=er", "method.buffer_size=40")
    eligible = torch.arange(40) % 2 == 0
    slots = torch.cat([method.retrieve(batch, eligible).slots for _ in range(1000)])
    assert (slots.bincount(minlength=40) / 1000 - eligible / 2).abs().max() < 0.06


def test_the_first_task_is_plain_fine_tuning(digits):
    weights = []
    for name in ("sgd", "er"):
        scenario, method = built(*digits, "scenario=online", *SMALL, f"method={name}")
        learn(method, scenario.task(0))
        weights.append(weights_of(method.model))
    assert torch.equal(*weights)
