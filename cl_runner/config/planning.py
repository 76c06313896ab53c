"""From a command line to the distinct runs that it asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cl_runner.config.checking import Checker
from cl_runner.config.composing import Composer
from cl_runner.config.overrides import Point, expand, parse
from cl_runner.experiment.inputs import forget_inputs
from cl_runner.experiment.settings import Settings
from cl_runner.runs import DECIDING, RunFolder, run_id


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    overrides: list[str]  # those that bear on the result

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.config["output_dir"], run_id(self.config)))

    @property
    def settings(self) -> Settings:
        return Settings(**self.config)

    @property
    def label(self) -> str:
        words = [word for word in self.overrides if not word.startswith("experiment=")]
        return " ".join(words) or f"method={self.config['method']['name']}"


def plan(composer: Composer, words: Sequence[str]) -> tuple[list[Job], list[str]]:
    """The jobs, and the overrides that are for Hydra itself."""
    forget_inputs()
    for_hydra = [word for word in words if word.lstrip("+~").startswith(("hydra.", "hydra/"))]
    typed = parse([word for word in words if word not in for_hydra], composer.loader)
    experiments = {"experiment": typed.pop("experiment")} if "experiment" in typed else {}
    preset = [
        point
        for experiment in expand(experiments)
        for line in composer.sweeps(experiment)
        for point in expand(parse(line, composer.loader), [experiment])
    ]
    points = expand(typed, preset)

    # In `method=sgd,er method.buffer_size=100` the key is meant for the methods that have it.
    # One that no run has stays in, to be refused.
    meant_for_some = {
        key
        for key in {key for point in points for key in point}
        if any(composer.has_key(point, key) for point in points + ([] if key in typed else preset))
    }

    def applicable(point: Point) -> Point:
        return {
            key: value
            for key, value in point.items()
            if key not in meant_for_some or composer.has_key(point, key)
        }

    checker = Checker()
    jobs: dict[RunFolder, Job] = {}
    for point in map(applicable, points):
        overrides = [
            f"{key}={value.text}"
            for key, value in point.items()
            if key.partition(".")[0] in (*DECIDING, "protocol", "experiment")
        ]
        job = Job(checker.checked(composer.config(point)), overrides)
        jobs.setdefault(job.folder, job)
    return list(jobs.values()), for_hydra
