import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cl_runner.projection.vectors import flat
from tests.methods.test_replay import (
    LR,
    SMALL,
    assert_weights,
    at_second_task,
    in_float64,
    weights_of,
)
from tests.support import built, learn


@pytest.mark.parametrize("scenario", ["online", "task_il"])
def test_a_step_descends_the_papers_loss(scenario, digits):
    # The memory is smaller than a draw, so all of it is replayed, and only part of it is filled.
    words = "method=derpp method.buffer_size=250 method.replay_size=300 train.epochs=1"
    words += f" method.alpha=0.7 method.beta=0.3 scenario={scenario}"
    method, batch = at_second_task(digits, *words.split())
    model, (x, y) = in_float64(method.model), method.memory.contents()
    old, new = (slice(0, 2), slice(2, 4)) if scenario == "task_il" else (slice(0, 6),) * 2
    replayed = model(x.double())[:, old]
    loss = F.cross_entropy(model(batch.x.double())[:, new], batch.y - new.start)
    loss += 0.7 * F.mse_loss(replayed, method.logits[: len(y), old].double())
    loss += 0.3 * F.cross_entropy(replayed, y)
    expected = weights_of(model) - LR * flat(torch.autograd.grad(loss, [*model.parameters()]))
    method.step(batch)
    assert_weights(method.model, expected)


def test_an_example_keeps_the_logits_that_it_had_when_it_was_stored(digits):
    words = ["scenario=class_il", "train.epochs=3", "method.buffer_size=5", "train.batch_size=40"]
    scenario, method = built(*digits, *SMALL, "method=derpp", *words, "execution=eager")
    offered, step = [], method.step

    def recording(batch):
        offered.extend(zip(batch.x, method.model(batch.x).detach(), strict=True))
        return step(batch)

    method.step = recording
    learn(method, scenario.task(0))
    times = []
    for x, logits in zip(method.memory.contents()[0], method.logits, strict=False):
        (time,) = (
            at
            for at, (seen, answer) in enumerate(offered)
            if torch.equal(seen, x) and torch.allclose(answer, logits, atol=1e-5)
        )
        times.append(time)
    assert max(times) >= 200  # in a later epoch than the first


def test_without_its_two_terms_it_is_fine_tuning(digits):
    weights = []
    for words in ("method=sgd", "method=derpp method.alpha=0 method.beta=0"):
        scenario, method = built(*digits, "scenario=online", *SMALL, *words.split())
        learn(method, scenario.task(0))
        weights.append(weights_of(method.model))
    assert_close(*weights, atol=1e-5, rtol=0)
