"""That the benchmark's parts run. What they measure is not for a test to judge."""

import runpy
import sys
from functools import partial

import pytest
import torch

from scripts.timing import clocks, guarded, others, ours, sections
from tests.support import ROOT


def test_a_clock_gives_the_median_stretch_and_leaves_out_the_warm_up(monkeypatch):
    ticks = iter([50, 51, 52, 53, 54, 90, 91, 93, 95, 96, 97])  # stretches of 2, 2, 37, 4 and 2
    monkeypatch.setattr(clocks.time, "perf_counter", lambda: next(ticks))
    assert clocks.repeated(lambda: None, 10) == 1


@pytest.mark.parametrize(("other", "verdict"), [(0.004, "3, met"), (0.002, "3, missed")])
def test_a_target_can_be_missed(other, verdict):
    (row,) = sections.compared("step", 0.001, "other", other, 3)
    assert row[-1] == verdict


def test_the_runners_loops_and_the_bare_one_are_timed(digits):
    words = [*digits, "model.width=8", "train.epochs=1", "method.iterations=2"]
    assert set(ours.loops(" ".join(words), task=2)) == {"train", "basis"}
    assert others.bare_step(count=5) > 0


def test_a_guarded_step_is_timed_beside_a_plain_one():
    problem = torch.nn.Linear(3, guarded.CLASSES), torch.optim.AdamW, torch.randn(8, 3)
    assert min(guarded.steps(problem, count=1)) > 0


@pytest.mark.slow
def test_the_recipe_is_timed_beside_both_others():
    _, _, bare, avalanche = sections.recipe_step(steps=2, width=2)
    assert (bare[2], avalanche[2]) == ("bare loop", "Avalanche") and float(bare[4]) > 0


def test_the_script_prints_a_table(monkeypatch, capsys):
    monkeypatch.setattr(ours, "finished_run", partial(ours.finished_run, count=1))
    monkeypatch.setenv("MKL_NUM_THREADS", "1")  # so that what the script sets is undone
    monkeypatch.setattr(sys, "argv", ["benchmark.py", "--only", "repeated_sweep"])
    runpy.run_path(str(ROOT / "scripts" / "benchmark.py"), run_name="__main__")
    assert "| A finished run, met again |" in capsys.readouterr().out
