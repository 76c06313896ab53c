import csv
import errno
import json
import os
import runpy
import shutil
from pathlib import Path

import pytest
import torch

from cl_runner import runs
from cl_runner.report.cli import main as report
from cl_runner.training.checkpoints import save_tensors
from tests.support import ROOT, job, run

QUICK = ["model.depth=1", "model.width=8", "train.epochs=1"]
EXAMPLES = ROOT / "scripts" / "examples"


def results(folder):
    return [json.loads(file.read_text()) for file in sorted(folder.rglob(runs.RESULT))]


def test_a_run_writes_its_files_and_is_then_skipped(command, tmp_path):
    words = "method=cf_ogd", "method.iterations=3", *QUICK, "output_dir=résultats, (1)"
    status, printed = command(*words)
    assert status == 0 and "after \\ task" in printed and "1 done, 0 skipped, 0 failed" in printed
    (folder,) = (tmp_path / "résultats, (1)").glob("[!.]*")
    names = {runs.CONFIG, runs.MATRIX, runs.RESULT, runs.LOSSES, runs.WEIGHTS, runs.LOG}
    names.add(runs.PREDICTOR)
    assert {file.name for file in folder.glob("[!.]*")} == names
    header, *rows = csv.reader((folder / runs.MATRIX).read_text().splitlines())
    assert header == ["after_task", *(f"task_{task}" for task in range(1, 6))]
    (result,) = results(folder)
    assert result["average_accuracy"] == pytest.approx(sum(map(float, rows[-1][1:])) / 5)
    assert (folder / runs.LOSSES).read_text().count(",basis,") == 4 * 3
    assert "0 done, 1 skipped" in command(*words, "threads=1", "train.lr=0.050")[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lrr=1", "lrr is not a setting"),
        ("+lrr=1", "lrr is not a setting"),
        ("lr=1", "Did you mean train.lr?"),
        ("+train.rate=1", "train.rate is not a setting"),
        ("method=sgd method.buffer_size=5", "method.buffer_size is not a setting"),
        ("method=cfogd", "Did you mean cf_ogd?"),
        ("experiment=table2", "does not exist"),
        ("train.lr=abc", "train.lr must be a number above 0, not abc"),
        ("train.lr=0,01", "Write train.lr=0.01"),
        ("seed=0,,1", "Separate values by single commas"),
        ("train.epochs=1,-1", "train.epochs must be a whole number of 1 or more"),
        ("tune=no", "tune must be true or false"),
        ("method.solver=sgd", "must be symmetric or power or adam"),
        ("device=cuda:63", "device=cuda:63 is not on this machine"),
        ("dataset=arrays", "dataset.path"),
        ("dataset=arrays dataset.path=gone.npz", "gone.npz"),
        ("scenario.num_tasks=6", "more than the 5 tasks"),
        ("scenario=online train.epochs=2", "train.epochs must be 1"),
        ("method=icarl scenario=permuted", "It takes scenario=class_il"),
        ("method=sgd model.width=10,1000000", "Training the model needs 72,"),
        ("method.num_directions=200000 model.width=1000", "The basis needs"),
        ("method=owm model.depth=1 model.width=300000 scenario=online", "The projector needs"),
        ("my runs", "Quote a value that holds spaces"),
    ],
)
def test_mistakes_are_refused_in_a_line_before_any_training(words, message, command, tmp_path):
    status, printed = command(*words.split())
    assert status == 2 and message in printed and printed.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_each_runs_score_is_printed_once_however_many_were_left_to_do(command, digits):
    words = *digits, *QUICK, "scenario.num_tasks=2"
    command("seed=0", "method=sgd", *words)
    for counts in ("1 done, 1 skipped", "0 done, 2 skipped"):
        *scores, summary = command("seed=0,1", "method=sgd", *words)[1].splitlines()
        assert summary.startswith(counts)
        for seed in ("seed=0", "seed=1"):
            assert sum(seed in line and "average accuracy" in line for line in scores) == 1


def test_dry_run_lists_what_is_left(command, tmp_path):
    command("method=sgd", *QUICK)
    status, printed = command("method=sgd,ogd", "seed=0,1", *QUICK, "dry_run=true")
    assert status == 0 and "3 of 4 runs are still to do: roughly" in printed
    assert printed.count(" MB ") == 3 and len(results(tmp_path)) == 1


def test_a_diverged_run_is_recorded_with_its_task(command, tmp_path):
    status, printed = command("method=sgd", "train.lr=1e20", "train.epochs=1")
    (result,) = results(tmp_path)
    assert status == 0 and "1 diverged" in printed
    assert (result["status"], result["diverged_in_task"]) == ("diverged", 1)
    assert result["average_accuracy"] is None


@pytest.mark.parametrize("fault", ["raise KeyError('no luck')", "raise SystemExit(0)"])
def test_a_failed_job_does_not_stop_the_others(fault, command, tmp_path):
    name = f"faulty{len(fault)}"
    (tmp_path / "method").mkdir()
    (tmp_path / "method" / f"{name}.yaml").write_text(f"_target_: {name}.Faulty")
    (tmp_path / "method" / f"{name}.py").write_text(
        "from cl_runner.methods import Method\n"
        f"class Faulty(Method):\n    def learn(self, task):\n        {fault}\n"
    )
    status, printed = command("--config-dir", tmp_path, f"method={name},sgd", *QUICK)
    assert status == 1 and "1 done, 0 skipped, 1 failed" in printed
    log = printed.split("Log: ")[1].splitlines()[0]
    assert "Traceback" in (tmp_path / log).read_text() and "Traceback" not in printed


def test_own_method_and_model_run_in_a_sweep_and_reach_the_report(command, tmp_path):
    shutil.copytree(EXAMPLES / "conf", tmp_path / "mine")
    words = ["--config-dir", "mine", "method=sgd,l2", "model=residual", "train.epochs=2"]
    assert "2 done" in command(*words)[1]
    report(["outputs/runs", "--no-figures"])
    assert "l2" in (tmp_path / "outputs/runs/report/report.md").read_text()
    plain, own = sorted(results(tmp_path), key=lambda result: result["state_bytes"])
    assert (plain["method"], own["method"]) == ("sgd", "l2") and own["average_accuracy"] > 80


@pytest.mark.slow
def test_own_loop_example_cures_forgetting(capsys):
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    without, guarded = (
        float(line.split()[-1][:-1]) for line in capsys.readouterr().out.splitlines()
    )
    assert guarded > without + 10


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save_tensors(torch.ones(3), tmp_path / runs.CHECKPOINT)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        save_tensors(torch.zeros(3), tmp_path / runs.CHECKPOINT)
    assert torch.load(tmp_path / runs.CHECKPOINT, weights_only=True).tolist() == [1, 1, 1]
    assert len(list(tmp_path.iterdir())) == 1


def test_a_damaged_checkpoint_starts_the_run_again(tmp_path, caplog):
    folder = job(f"output_dir={tmp_path}", "method=sgd", *QUICK).folder
    folder.path.mkdir()
    (folder.path / runs.CHECKPOINT).write_bytes(b"PK\x03\x04")
    assert run(tmp_path, "method=sgd", *QUICK).folder.status() == "done"
    assert "Starting again" in caplog.text


def test_higher_order_error_vanishes_for_a_linear_model(tmp_path):
    words = "method=sgd scenario=permuted scenario.num_tasks=1 train.epochs=1"
    found = {
        depth: run(tmp_path, *words.split(), f"model.depth={depth}", "higher_order_directions=150")
        for depth in (0, 2)
    }
    linear, deep = (each.folder.read_result()["higher_order"] for each in found.values())
    assert linear["drift_far"] == pytest.approx(100 * linear["drift_near"], rel=1e-4)
    assert deep["drift_far"] != pytest.approx(100 * deep["drift_near"], rel=1e-4)


def test_a_dry_run_prints_nothing_of_training_and_silences_no_later_run(command, mine, recwarn):
    code = """
    import warnings
    from cl_runner.methods.gpm import GPM

    class Loud(GPM):
        def learn(self, task):
            warnings.warn("The loss looks odd.")
            super().learn(task)
    """
    files = {
        "method/loud.yaml": "defaults: [gpm]\n_target_: loud.Loud\nname: loud",
        "loud.py": code,
    }
    words = "-cd", mine(files), "method=loud", *QUICK, "scenario.num_tasks=2"
    status, printed = command(*words, "dry_run=true")
    assert status == 0 and "1 of 1 runs" in printed and "GPM" not in printed and not recwarn
    command(*words)
    assert "; state " in next(Path().rglob(runs.LOG)).read_text()  # It ends the guard's line.
