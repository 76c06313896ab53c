"""Send a run's config, losses and accuracies to TensorBoard or Weights & Biases.

A tracker is any class that is built from the run's folder and config, and has the methods `log` and
`close`. A resumed run sends some values again, unchanged and at the same steps.

The values have names such as `loss/task 1/train`, `accuracy/task 1` and `accuracy/average`.
"""

import importlib
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import yaml

from cl_runner.errors import UserError
from cl_runner.experiment.parts import construct
from cl_runner.experiment.settings import Settings


class TensorBoard:
    """Write TensorBoard's event files into `tensorboard/` in the run's folder.

    Args:
        folder: The run's folder.
        config: The run's settings, which TensorBoard shows as text.

    Example:
        >>> import cl_runner
        >>> runs = cl_runner.run("method=sgd", "tracker=tensorboard")
    """

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        writers = _import_extra("torch.utils.tensorboard", "tensorboard")
        self._writer = writers.SummaryWriter(folder / "tensorboard")
        self._writer.add_text("config", f"```\n{yaml.safe_dump(config, sort_keys=False)}```")

    def log(self, values: Mapping[str, float], axis: str, step: int) -> None:
        """Record each value at `step`. TensorBoard has no use for the name of the x `axis`."""
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)
        self._writer.flush()  # The run may be killed before it can close the writer.

    def close(self) -> None:
        self._writer.close()


class WeightsAndBiases:
    """Log to a run on Weights & Biases whose id is the name of the run's folder.

    Args:
        folder: The run's folder, in which wandb keeps its own files.
        config: The run's settings.
        project: The project that the run belongs to.
        entity: The user or team that owns the project. Null is your account's default.
        mode: Either "online" or "offline". Null leaves the choice to `WANDB_MODE`.

    Example:
        >>> import cl_runner
        >>> runs = cl_runner.run("method=sgd", "tracker=wandb", "tracker.mode=offline")
    """

    def __init__(
        self,
        folder: Path,
        config: Mapping[str, Any],
        project: str,
        entity: str | None,
        mode: Literal["online", "offline"] | None,
    ) -> None:
        wandb = _import_extra("wandb", "wandb")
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
                reinit="create_new",  # A worker computes one run after another.
                settings=wandb.Settings(silent=True, console="off"),
            )
        except wandb.Error as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"tracker=wandb: {cause} Or set tracker.mode=offline.") from error

    def log(self, values: Mapping[str, float], axis: str, step: int) -> None:
        """Record each value at `step` on an x axis named `axis`, such as "epoch"."""
        for name in values:
            self._run.define_metric(name, step_metric=axis)
        self._run.log({**values, axis: step})

    def close(self) -> None:
        self._run.finish()


class Tracking:
    """Pass a run's losses and accuracies on to its tracker, if it has one."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        section = settings.tracker
        self._tracker: Any = None
        if section["_target_"]:
            self._tracker = construct(section, folder, asdict(settings))
        self._sent: Counter[int] = Counter()  # This counts the values sent of each loss curve.

    def curve(self, number: int, task: int, name: str, values: list[float]) -> None:
        """Send the new values of the run's loss curve with this `number`."""
        for index in range(self._sent[number], len(values)):
            self._tracker.log({f"loss/task {task}/{name}": values[index]}, "epoch", index + 1)
        self._sent[number] = len(values)

    def matrix(self, rows: list[list[float]]) -> None:
        """Send the newest row of the accuracy matrix and its mean, as far as they are measured."""
        if self._tracker:
            values = {f"accuracy/task {task}": each for task, each in enumerate(rows[-1], start=1)}
            values["accuracy/average"] = fmean(rows[-1])
            values = {name: value for name, value in values.items() if not math.isnan(value)}
            self._tracker.log(values, "tasks learned", len(rows))

    def close(self) -> None:
        if self._tracker:
            self._tracker.close()


def _import_extra(module: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"tracker={name} needs an extra: pip install 'cl_runner[{name}]'"
        ) from error
