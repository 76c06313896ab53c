"""Sending a run's config, losses and accuracies to TensorBoard or Weights & Biases.

A tracker is built from the run's folder and config, and has `log` and `close`. A resumed run sends
some values again, unchanged and at the same steps.
"""

import importlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import yaml

from cl_runner.errors import UserError
from cl_runner.experiment.parts import construct
from cl_runner.experiment.settings import Settings
from cl_runner.runs import metrics


class TensorBoard:
    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        writers = _extra("torch.utils.tensorboard", "tensorboard")
        self._writer = writers.SummaryWriter(folder / "tensorboard")
        self._writer.add_text("config", f"```\n{yaml.safe_dump(config, sort_keys=False)}```")

    def log(self, values: Mapping[str, float], axis: str, step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)
        self._writer.flush()  # the run may be killed

    def close(self) -> None:
        self._writer.close()


class WeightsAndBiases:
    def __init__(
        self,
        folder: Path,
        config: Mapping[str, Any],
        project: str,
        entity: str | None,
        mode: Literal["online", "offline"] | None,
    ) -> None:
        wandb = _extra("wandb", "wandb")
        try:
            self._run = wandb.init(
                entity=entity,
                project=project,
                dir=folder,
                id=folder.name,
                name=f"{config['method']['name']}-seed{config['seed']}-{folder.name[:6]}",
                config=config,
                mode=mode,
                resume="allow",
                reinit="create_new",  # a worker does one job after another
                settings=wandb.Settings(silent=True, console="off"),
            )
        except wandb.Error as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"tracker=wandb: {cause} Or set tracker.mode=offline.") from error

    def log(self, values: Mapping[str, float], axis: str, step: int) -> None:
        for name in values:
            self._run.define_metric(name, step_metric=axis)
        self._run.log({**values, axis: step})

    def close(self) -> None:
        self._run.finish()


class Tracking:
    """What a run tells its tracker, if it has one."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        section = settings.tracker
        self._tracker = section["_target_"] and construct(section, folder, asdict(settings))
        self._sent: Counter[int] = Counter()

    def curve(self, number: int, task: int, name: str, values: list[float]) -> None:
        for index in range(self._sent[number], len(values)):
            self._tracker.log({f"loss/task {task}/{name}": values[index]}, "epoch", index + 1)
        self._sent[number] = len(values)

    def matrix(self, rows: list[list[float]]) -> None:
        """Sends the newest row."""
        if self._tracker:
            values = {f"accuracy/task {task}": each for task, each in enumerate(rows[-1], start=1)}
            values["accuracy/average"] = metrics.average_accuracy(rows)
            self._tracker.log(values, "tasks learned", len(rows))

    def close(self) -> None:
        if self._tracker:
            self._tracker.close()


def _extra(module: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"tracker={name} needs an extra: pip install 'cl_runner[{name}]'"
        ) from error
