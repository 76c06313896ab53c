import json

import pytest
import torch

from cl_runner.experiment.scoring import logit_drift
from cl_runner.experiment.task_by_task import learn_task
from cl_runner.runs import RESULT
from tests.experiment.test_resuming import run_counting, stopped
from tests.support import built, run


def drift_of(finished):
    return json.loads((finished.folder.path / RESULT).read_text())["logit_drift"]


def test_drift_is_the_mean_over_earlier_tasks_of_their_own_logits_change(digits, tmp_path):
    words = [*digits, "method=sgd", "model.depth=1", "model.width=8", "train.epochs=1"]
    scenario, method = built(*words)

    def logits(index):
        return method.model(scenario.evaluation_data(index)[0])[:, 2 * index : 2 * index + 2]

    learned = [logits(learn_task(scenario, method, index).index) for index in range(3)]
    changes = [(logits(index) - learned[index]).square().mean().sqrt() for index in range(2)]
    assert drift_of(run(tmp_path, *words)) == pytest.approx(sum(changes).item() / 2)
    assert drift_of(run(tmp_path, *words, "model.depth=0")) == 0
    assert drift_of(run(tmp_path, *words, "scenario.num_tasks=1")) is None


def test_a_resumed_run_has_the_same_drift(tmp_path, monkeypatch):
    straight, _ = run_counting(monkeypatch, tmp_path / "straight", "method=sgd")
    stopped(monkeypatch, tmp_path, "method=sgd")
    assert drift_of(run_counting(monkeypatch, tmp_path, "method=sgd")[0]) == drift_of(straight) > 0


def test_there_is_no_drift_of_infinite_or_missing_scores():
    scores = [torch.zeros(2), torch.ones(2)]
    assert logit_drift([torch.full((2,), -torch.inf), scores[1]], scores) is None
    assert logit_drift(scores[1:], scores) is None
