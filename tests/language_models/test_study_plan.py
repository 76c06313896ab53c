"""The plan, the records and the tables of the language-model study, on made-up curves."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from scripts.language_models import plan, records, report, running
from scripts.language_models.__main__ import main
from scripts.language_models.problems import PROBLEMS
from scripts.language_models.texts import WrongInput
from scripts.language_models.training import Diverged
from scripts.language_models.ways import WAYS

PYTHON, FACTS, _ = PROBLEMS
FORGETTING = {"guarded": 0.01, "guarded_lora": 0.3, "replay_half": 0.1}  # the others' is 0.5


def made_up(run, peak_at=1.0):
    """Learning peaks at a multiple of the way's first rate, and forgetting grows with the rate."""
    size = run.rate / WAYS[run.way].first_rate
    forgot = FORGETTING.get(run.way, 0.5) * size
    return {"learned": 3 - math.log10(size / peak_at) ** 2, "forgot": forgot, "kl": forgot}


def finished(figures_of, problem=PYTHON):
    figures = {}
    while waiting := [run for run in plan.planned(problem, figures) if run not in figures]:
        figures[waiting[-1]] = figures_of(waiting[-1])
    return figures


class Unreadable(dict):
    def __getitem__(self, name):
        raise AssertionError("A test figure was read.")


def test_the_choice_reads_no_test_figure():
    blind = finished(lambda run: made_up(run) if run.split == "validation" else Unreadable(a=1))
    seeing = finished(made_up)
    assert blind.keys() == seeing.keys() and any(run.split == "test" for run in blind)
    assert plan.choose(PYTHON, blind) == plan.choose(PYTHON, seeing)


def test_each_way_gets_the_same_runs_and_is_tested_where_it_learns_just_enough():
    figures = finished(made_up)
    for way in WAYS:
        runs = [run for run in figures if run.way == way]
        assert sorted(run.seed for run in runs) == [0, 0, 0, 0, 1, 2, 3]
        tested = next(run for run in runs if run.split == "test")
        assert 3 - PYTHON.slack <= figures[tested]["learned"] < 3 - PYTHON.slack / 3
    assert plan.best_rival(plan.choose(PYTHON, figures)) == "replay_half"


@pytest.mark.parametrize("peak_at", [1 / 9, 9])
def test_a_grid_is_widened_until_its_best_point_is_inside(peak_at):
    figures = finished(lambda run: made_up(run, peak_at if run.way == "plain" else 1))
    choice = plan.choose(PYTHON, figures)["plain"]
    assert choice.curve[choice.best].rate == pytest.approx(3e-4 * peak_at, rel=0.05)
    assert plan.widening(PYTHON, choice) is None and not choice.falls_short


@pytest.mark.parametrize(
    ("all_recalled_from", "rates"),
    [
        (8e-5, [3.3e-5, 5.7e-5, 1e-4, 3e-4]),
        (2e-4, [1e-4, 1.7e-4, 3e-4]),
        (8e-4, [1e-4, 3e-4, 5.2e-4, 9e-4]),
    ],
)
def test_on_the_facts_the_rate_rises_only_until_recall_is_enough(all_recalled_from, rates):
    def figures_of(run):
        recall = min(run.rate / all_recalled_from, 1) if run.way == "plain" else 1
        return made_up(run) | {"learned": recall}

    choice = plan.choose(FACTS, finished(figures_of, FACTS))["plain"]
    assert [point.rate for point in choice.curve] == rates
    assert plan.widening(FACTS, choice) is None and not choice.falls_short


def test_a_way_that_learns_nothing_tries_higher_rates_until_its_budget_ends():
    nothing = {"learned": 0.0}
    figures = finished(lambda run: made_up(run) | (nothing if run.way == "corda" else {}))
    choices = plan.choose(PYTHON, figures)
    assert [point.rate for point in choices["corda"].curve[-2:]] == [0.027, 0.081]
    assert choices["corda"].falls_short and plan.best_rival(choices) == "replay_half"


def test_diverged_runs_lead_to_lower_rates():
    figures = finished(
        lambda run: None if run.way == "lora" and run.rate >= 1e-3 else made_up(run, 1 / 9)
    )
    choice = plan.choose(PYTHON, figures)["lora"]
    assert choice.chosen.rate < 1e-3 and not choice.falls_short


def test_the_ratios_come_from_test_figures_and_a_goal_can_be_missed():
    on_test = {"guarded": 0.01, "replay_half": 0.1, "guarded_lora": 0.3, "lora": 0.4}

    def figures_of(run):
        return made_up(run) | ({"forgot": on_test.get(run.way, 1)} if run.seed else {})

    lines = report.section(PYTHON, finished(figures_of))
    full, lora, rival = (line for line in lines if line.startswith("- "))
    assert "0.010 against 0.100 (a ratio of 0.10)" in full and full.endswith("is met.")
    assert "0.300 against 0.400 (a ratio of 0.75)" in lora and lora.endswith("is missed.")
    assert rival.startswith("- **Full, half replayed** forgot less than **LoRA, KFOGD**")


def test_forgetting_little_by_learning_less_meets_no_goal():
    less = {"learned": 2.0}
    figures = finished(lambda run: made_up(run) | (less if run.way == "guarded" else {}))
    full = next(line for line in report.section(PYTHON, figures) if line.startswith("- "))
    assert full.endswith("missed, as it learns less.")


def test_a_run_that_wrecks_the_model_is_in_the_table_and_not_in_the_chart():
    figures = finished(made_up)
    figures[plan.Run("lora", 0.009)] = {"learned": -1.0, "forgot": 5.0, "kl": 5.0}
    assert report.chart(PYTHON, figures).axes[0].get_ylim()[0] > 2
    (row,) = (line for line in report.section(PYTHON, figures) if "got worse" in line)
    assert row.startswith("| LoRA |") and "at the rate 0.009" in row


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Works through the plan with made-up figures in place of training."""
    made = []

    def fine_tune(original, way, rate, seed, split):
        made.append(run := plan.Run(way.name, rate, seed, split))
        if (way.name, rate) == ("corda", 3e-3):
            raise Diverged
        return made_up(run)

    def work(problem=PYTHON, texts="same", seconds=math.inf):
        original = SimpleNamespace(problem=problem, texts_digest=texts, device=torch.device("cpu"))
        running.work([original], tmp_path, tmp_path / "cache", seconds)

    monkeypatch.setattr(running, "fine_tune", fine_tune)
    monkeypatch.setattr(running, "gc", SimpleNamespace(collect=lambda: None))
    monkeypatch.setattr(running, "SECONDS_BETWEEN_LOOKS", 0.01)
    return SimpleNamespace(work=work, made=made)


def test_two_workers_make_each_run_once_and_a_third_makes_none(study, tmp_path, capsys):
    with ThreadPoolExecutor() as pool:
        for worker in [pool.submit(study.work), pool.submit(study.work)]:
            worker.result()
    study.work()
    stored = records.read(tmp_path, PYTHON)
    assert len(study.made) == len(stored) == 7 * len(WAYS)
    assert stored[plan.Run("corda", 3e-3)]["figures"] is None
    assert str(tmp_path) not in (tmp_path / "python.jsonl").read_text()

    main(["status", "--results", str(tmp_path)])
    assert "about 0.0 hours left" in capsys.readouterr().out
    with pytest.raises(WrongInput, match="other texts"):
        study.work(texts="other")
    with pytest.raises(WrongInput, match="other settings"):
        study.work(replace(PYTHON, steps=5))


def test_the_seeds_that_no_goal_needs_come_last(study):
    study.work()
    last = {(run.way, run.seed) for run in study.made[-8:]}
    assert last == {(w, s) for w in ("plain", "replay", "lora_decay", "corda") for s in (2, 3)}


def test_no_run_starts_that_would_end_too_late(study):
    study.work(seconds=60)
    assert not study.made


def test_one_point_of_every_way_and_problem_comes_first(tmp_path):
    first = running.unfinished(PROBLEMS, tmp_path)[: len(PROBLEMS) * len(WAYS)]
    assert len({(problem, run.way) for problem, run in first}) == len(first)
