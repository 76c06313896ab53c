import math

import pytest

from cl_runner.sweep import estimates
from tests.support import CPU, job


@pytest.mark.parametrize(
    ("overrides", "seconds"),
    [
        (["model.freeze_convolutions=false"], 5 * 10),
        (["model.freeze_convolutions=true"], 10 + 4 * 1),
        (["model.freeze_convolutions=true", "higher_order_directions=100"], 10 + 104 * 1),
    ],
)
def test_steps_behind_a_frozen_stem_count_at_their_own_cost(overrides, seconds, monkeypatch):
    monkeypatch.setattr(estimates, "_step_seconds", lambda _, x: 10 if x.ndim == 4 else 1)
    one_step_a_task = "train.epochs=1", "scenario.train_per_class=4"
    run = job("method=sgd", "model=lenet", *one_step_a_task, *overrides)
    (estimate,) = estimates.rehearse([run], CPU, math.inf, timed=True).values()
    assert estimate.seconds == seconds
