"""A user's code gives the same result by default as it does on the plain path."""

import sys

import pytest
import torch

from tests.experiment.test_resuming import QUICK, assert_same, method, model
from tests.support import job, run

LONG = [*QUICK, "train.epochs=20", "scenario.num_tasks=2"]  # enough steps to be traced


@pytest.mark.parametrize(
    ("words", "execution"),
    [
        (model("shifting_hook"), "auto"),
        (model("Annealed"), "auto"),
        (model("shifting_hook"), "traced"),
        (model("Annealed"), "traced"),
        (model("counting_hook"), "traced"),
        (method("WarmsUp"), "auto"),
    ],
)
def test_python_in_a_step_is_not_frozen(words, execution, tmp_path):
    fast, plain = (
        run(tmp_path / how, *LONG, *words.split(), f"execution={how}")
        for how in (execution, "eager")
    )
    assert_same(fast, plain)


@pytest.mark.parametrize(
    ("words", "execution", "is_traced"),
    [
        (model("Plain"), "auto", False),
        (model("sequential"), "auto", False),
        (model("Plain"), "traced", True),
        *((model("Plain", under), "traced", True) for under in ("owm", "gpm", "ogd", "er")),
        (method("Teacher"), "traced", False),
        (method("Static"), "auto", True),
    ],
)
def test_users_code_is_traced_only_if_asked_and_is_then_another_run(
    words, execution, is_traced, tmp_path, monkeypatch, caplog
):
    from cl_runner.training.acceleration import tracing

    traces, trace = [], tracing.trace
    monkeypatch.setattr(tracing, "trace", lambda *given: traces.append(1) or trace(*given))
    fast = run(tmp_path, *LONG, *words.split(), f"execution={execution}")
    plain = job(f"output_dir={tmp_path}", *LONG, *words.split(), "execution=eager")
    assert bool(traces) == (fast.folder != plain.folder) == is_traced
    assert "runs eagerly" not in caplog.text


@pytest.mark.parametrize(
    "words",
    [method("HoldsAGenerator"), method("StaticOGD", "ogd") + " method.project_every=4"],
)
def test_a_generator_that_the_step_leaves_alone_does_not_stop_tracing(words, tmp_path, caplog):
    fast = run(tmp_path, *LONG, *words.split(), "execution=traced")
    assert "runs eagerly" not in caplog.text
    plain = run(tmp_path, *LONG, *words.split(), "execution=eager")
    assert fast.folder != plain.folder
    torch.testing.assert_close(*(each.method.model.state_dict() for each in (fast, plain)))


def test_a_step_that_draws_from_its_own_generator_runs_eagerly(tmp_path, caplog):
    fast, plain = (
        run(tmp_path / how, *LONG, *method("DrawsFromIt").split(), f"execution={how}")
        for how in ("auto", "eager")
    )
    assert "draws from a generator of its own" in caplog.text
    assert_same(fast, plain)


def test_a_torch_without_the_private_interfaces_costs_only_speed(tmp_path, monkeypatch, caplog):
    plain = run(tmp_path / "plain", *LONG, "method=sgd", "execution=eager")
    package = "cl_runner.training.acceleration"
    for name in ("tracing", "compiling"):
        monkeypatch.delattr(f"{package}.{name}", raising=False)
        monkeypatch.setitem(sys.modules, f"{package}.{name}", None)
    assert_same(run(tmp_path, *LONG, "method=sgd"), plain)
    assert "runs eagerly" in caplog.text
