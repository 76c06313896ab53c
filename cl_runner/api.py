"""The command line's work for Python. docs/python.md describes it."""

from pathlib import Path

import pandas as pd
import torch

from cl_runner.config.composing import composing, import_paths
from cl_runner.config.isolation import importable
from cl_runner.config.planning import Job, jobs_of
from cl_runner.experiment import trained
from cl_runner.runs import deciding_settings
from cl_runner.runs.table import load_runs
from cl_runner.sweep.launching import run_sweep

_code_of_runs: dict[Path, list[str]] = {}  # where `run` found each run's `_target_`s


def run(
    *overrides: str, config_dir: str | Path | None = None, config_name: str | None = None
) -> pd.DataFrame:
    """Compute what is still to do, and give a row for each run asked for, as `load_runs` does.

    Raises UserError before any training for a mistake in the settings, and RunsFailed once the
    other runs have finished. With dry_run=true it gives `plan`'s rows, with `seconds` and `bytes`.
    """
    with composing(config_dir=config_dir, config_name=config_name) as composer:
        outcome = run_sweep(composer, overrides)
    if outcome.costs is not None:
        costs = [outcome.costs.get(job.folder) for job in outcome.jobs]
        return _table(outcome.jobs).assign(
            seconds=[cost.seconds if cost else 0.0 for cost in costs],
            bytes=[cost.memory if cost else 0 for cost in costs],
        )
    _code_of_runs.update((job.folder.path, composer.import_paths) for job in outcome.jobs)
    outcome.raise_failures()
    return load_runs(*(job.folder.path for job in outcome.jobs))


def plan(
    *overrides: str, config_dir: str | Path | None = None, config_name: str | None = None
) -> pd.DataFrame:
    """A row for each run that `run` would give, with its checked settings. Nothing is written."""
    return _table(jobs_of(overrides, config_dir=config_dir, config_name=config_name))


def load_model(
    folder: str | Path, device: str | torch.device = "cpu", config_dir: str | Path | None = None
) -> trained.TrainedModel:
    """A finished run's model. `config_dir` holds your own code, unless `run` has just used it."""
    known = None if config_dir else _code_of_runs.get(Path(str(folder)).absolute())
    with importable(known or import_paths(config_dir)):
        return trained.load_model(folder, device)


def _table(jobs: list[Job]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "method": job.config["method"]["name"],
            "status": job.folder.status() or "to do",
            "folder": job.folder.path,
            "overrides": job.overrides,
            **deciding_settings(job.config),
        }
        for job in jobs
    )
