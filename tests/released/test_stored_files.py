"""Files in version 1 of each format, written by release 0.1.0, open whole. Never rewrite them."""

import csv
import shutil

import pytest
import torch

from cl_runner import projection
from cl_runner.report.cli import main as report
from tests.released import cases, guarded
from tests.released.test_golden import GOLDEN, assert_golden

CHECKPOINTS = sorted(file.stem for file in (cases.FILES / "checkpoints").glob("*.pt"))


def reported(source, out):
    assert not report([str(source), "--out", str(out), "--no-figures"])
    with (out / "runs.csv").open() as file:
        return {row["method.name"]: float(row["average_accuracy"]) for row in csv.DictReader(file)}


def final_accuracy(name):
    return pytest.approx(sum(GOLDEN[name]["accuracies"][-3:]) / 3, abs=1e-3)


def test_a_finished_run_is_reported_and_not_computed_again(tmp_path, capsys):
    runs = shutil.copytree(cases.FILES / "runs", tmp_path / "runs")
    assert_golden(cases.run(cases.CASES["cf_ogd"], runs), "cf_ogd")
    assert "0 done, 1 skipped" in capsys.readouterr().out
    assert reported(runs, tmp_path / "report") == {"cf_ogd": final_accuracy("cf_ogd")}


def test_a_pack_is_reported(tmp_path):
    expected = {name: final_accuracy(name) for name in ("sgd", "cf_ogd", "aop", "er", "rls")}
    assert reported(cases.FILES / "five.runs.jsonl", tmp_path) == expected


@pytest.mark.parametrize("stored", CHECKPOINTS)
def test_a_checkpoint_resumes_to_the_golden_result(stored, tmp_path):
    name = stored.removesuffix("-basis")
    folder = tmp_path / GOLDEN[name]["id"]
    folder.mkdir()
    shutil.copy(cases.FILES / "checkpoints" / f"{stored}.pt", folder / "checkpoint.pt")
    assert_golden(cases.run(cases.CASES[name], tmp_path), name)
    log = (folder / "run.log").read_text()
    assert "Resuming in task 2" in log and "After task 1" not in log


@pytest.mark.parametrize("name", guarded.SETTINGS)
def test_a_guards_state_projects_as_it_did(name):
    stored = torch.load(cases.FILES / "guards" / f"{name}.pt", weights_only=True)
    model = guarded.model()
    model.load_state_dict(stored["model"])
    guard = getattr(projection, name)(model, **guarded.SETTINGS[name])
    guard.load_state_dict(stored["guard"])
    torch.testing.assert_close(guarded.step(model, guard), stored["moves"], atol=1e-5, rtol=1e-4)
