import json
import sys

import pytest

from cl_runner.errors import UserError
from tests.experiment.test_resuming import QUICK, Stop, run_counting
from tests.support import job, run

SGD = [*QUICK, "method=sgd"]


def expected_values(done):
    """By name, as steps and values."""
    values = {
        f"loss/task {task}/{name}": dict(enumerate(losses, start=1))
        for task, name, losses in done.loop.curves
    }
    for after, row in enumerate(done.matrix, start=1):
        values.setdefault("accuracy/average", {})[after] = sum(row) / len(row)
        for task, accuracy in enumerate(row, start=1):
            values.setdefault(f"accuracy/task {task}", {})[after] = accuracy
    return {name: pytest.approx(each) for name, each in values.items()}


def test_tensorboard_gets_every_value_of_a_run_that_was_stopped(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with pytest.raises(Stop):
        run_counting(monkeypatch, tmp_path, "method=sgd tracker=tensorboard", stop_at=32)
    done, _ = run_counting(monkeypatch, tmp_path, "method=sgd tracker=tensorboard")
    events = EventAccumulator(str(done.folder.path / "tensorboard")).Reload()
    tags = events.Tags()["scalars"]
    found = {tag: {each.step: each.value for each in events.Scalars(tag)} for tag in tags}
    assert found == expected_values(done)
    assert b"batch_size: 16" in events.Tensors("config/text_summary")[0].tensor_proto.string_val[0]
    assert done.folder == job(f"output_dir={tmp_path}", *SGD).folder


@pytest.mark.slow
def test_wandb_gets_every_value_offline(tmp_path, monkeypatch):
    import wandb

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "offline")
    found, configs, log = {}, [], wandb.Run.log

    def noting(self, values):
        configs.append(self.config)
        *named, (_, step) = values.items()
        for name, value in named:
            found.setdefault(name, {})[step] = value
        log(self, values)

    monkeypatch.setattr(wandb.Run, "log", noting)
    try:
        done = run(tmp_path, *SGD, "tracker=wandb", "tracker.mode=offline")
    finally:
        wandb.teardown()
    assert found == expected_values(done) and configs[0]["train"]["batch_size"] == 16
    (stored,) = done.folder.path.glob(f"wandb/offline-run-*/run-{done.folder.path.name}.wandb")
    assert json.dumps(done.loop.curves[-1][2][-1]).encode() in stored.read_bytes()


def test_a_missing_extra_is_named_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=r"pip install 'cl_runner\[wandb\]'"):
        run(tmp_path, *SGD, "tracker=wandb")
    assert not list(tmp_path.glob("*/losses.csv"))
