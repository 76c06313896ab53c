"""Do from Python what the command `cl-runner` does, and load the trained models."""

from pathlib import Path

import pandas as pd
import torch

from cl_runner.config.composing import composing, import_paths
from cl_runner.config.isolation import importable
from cl_runner.config.planning import Job, plan_jobs
from cl_runner.experiment import trained
from cl_runner.runs import deciding_settings
from cl_runner.runs.table import load_runs
from cl_runner.sweep.launching import run_sweep
from cl_runner.sweep.printing import print_diagnoses
from cl_runner.sweep.search import known_jobs, plan_searches

# `run` records where each run's code lies, so that `load_model` need not be told again.
_code_of_runs: dict[Path, list[str]] = {}


def run(
    *overrides: str, config_dir: str | Path | None = None, config_name: str | None = None
) -> pd.DataFrame:
    """Train every run that the overrides ask for, and return the results.

    Runs that are already finished are read from the disk, and interrupted ones are resumed. A sweep
    prints a line for each run that it computes. Any run that did not learn a task, or kept only the
    last, prints what to try. Your random generators, torch's thread count and your own Hydra are
    left as they were.

    Calls from several threads take turns, since a run seeds torch's global generator, and your
    other threads must not draw from it meanwhile. For runs side by side, add
    "hydra/launcher=parallel". A class from a notebook's cell works only without that launcher.

    Args:
        *overrides: Hydra overrides as on the command line, one in each string. A list of values,
            as in "seed=0,1", gives a run for each value.
        config_dir: A folder of your own config files and of the code that they name.
        config_name: A main config file of your own, which starts with `defaults: [config, _self_]`.

    Returns:
        A DataFrame with a row for each run, and the columns that `load_runs` describes. With
        "dry_run=true" the runs are only timed for a few steps: the result is then that of `plan`,
        with the estimated `seconds` and `bytes` of each run. With "trials=8" the rows are the runs
        of the chosen settings, whose column `search` describes the choice. `load_runs` has the
        trials too.

    Raises:
        UserError: A setting is wrong. This is raised before any training.
        RunsFailed: Some runs failed. This is raised once the others have finished.

    Example:
        >>> import cl_runner
        >>> runs = cl_runner.run("method=sgd,gpm", "seed=1")  # doctest: +ELLIPSIS
        [1/2] method=sgd seed=1: average accuracy ...
        [2/2] method=gpm seed=1: average accuracy ...
        >>> means = runs.groupby("method").average_accuracy.mean()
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
    print_diagnoses(outcome)
    outcome.raise_failures()
    return load_runs(*(job.folder.path for job in outcome.jobs if job.folder not in outcome.trials))


def plan(
    *overrides: str, config_dir: str | Path | None = None, config_name: str | None = None
) -> pd.DataFrame:
    """Check the settings and list the runs that `run` would compute, without training any.

    Args:
        *overrides: Hydra overrides, one in each string, as `run` takes them.
        config_dir: A folder of your own config files and of the code that they name.
        config_name: A main config file of your own, which starts with `defaults: [config, _self_]`.

    Returns:
        A DataFrame with a row for each run. Its columns are `method`, `status` ("to do", "done" or
        "diverged"), `folder`, `overrides`, and the settings under dotted keys. With "trials=8" it
        lists the trials, and once those have finished also the runs that they choose.

    Raises:
        UserError: A setting is wrong.

    Example:
        >>> import cl_runner
        >>> cl_runner.plan("method=ewc", "train.lr=0.01,0.1")["train.lr"].tolist()
        [0.01, 0.1]
    """
    with composing(config_dir=config_dir, config_name=config_name) as composer:
        planned = plan_jobs(composer, overrides)
        if any(request.has_trials for request in planned.requests):
            return _table(known_jobs(plan_searches(planned.requests)))
        return _table(planned.jobs)


def load_model(
    folder: str | Path, device: str | torch.device = "cpu", config_dir: str | Path | None = None
) -> trained.TrainedModel:
    """Load the model of a finished run, which takes raw inputs and predicts the data's own labels.

    Args:
        folder: The run's folder, as in the column `folder` of `run` and `load_runs`.
        device: The device to predict on, which need not be the one that the run trained on.
        config_dir: The folder with your own model or method, if the run used one. It is not needed
            if `run` has returned this run in the same process.

    Returns:
        A `TrainedModel`. Its `predict(x, task)` gives labels, its `scores(x, task)` gives a
        DataFrame with a column for each label, and its `module` is the `nn.Module`.

    Raises:
        UserError: The run is unfinished or damaged, or its code cannot be imported.

    Example:
        >>> import cl_runner, torch
        >>> runs = cl_runner.run("method=sgd")
        >>> model = cl_runner.load_model(runs.folder[0])
        >>> images = torch.zeros(3, 28, 28, dtype=torch.uint8)
        >>> model.predict(images, task=0).shape
        (3,)
    """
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
