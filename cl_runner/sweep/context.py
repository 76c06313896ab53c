"""What Hydra's launchers and sweepers are given: a source of job configs, and the callbacks."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hydra.types import HydraContext
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from cl_runner.config.composing import Composer
from cl_runner.config.isolation import importable
from cl_runner.config.planning import Job, plan_jobs
from cl_runner.errors import UserError
from cl_runner.sweep.worker import Board

TICKET = "+ticket="


def with_hydra(config: dict[str, Any], hydra: DictConfig) -> DictConfig:
    whole = OmegaConf.create({**config, "hydra": hydra})
    with read_write(whole.hydra):
        whole.hydra.run.dir = whole.hydra.sweep.dir = config["output_dir"]
    OmegaConf.set_struct(whole, True)
    return whole


def job_config(job: Job, hydra: DictConfig) -> DictConfig:
    """As callbacks see it: the checked settings, with the run's folder as Hydra's output folder."""
    config = with_hydra(job.config, hydra)
    with read_write(config.hydra), open_dict(config.hydra):
        config.hydra.sweep.subdir = job.folder.path.name
        config.hydra.run.dir = str(job.folder.path)
        config.hydra.overrides.task = job.overrides
        config.hydra.job.override_dirname = ",".join(sorted(job.overrides))
        config.hydra.runtime.choices = job.choices
    return config


@dataclass
class PostedJobs:
    """Stands in for Hydra's config loader, so that editing a file changes no job in a queue."""

    board: Board

    def load_sweep_config(
        self, master_config: DictConfig, sweep_overrides: list[str]
    ) -> DictConfig:
        ticket = sweep_overrides[0].removeprefix(TICKET)
        config = job_config(self.board.job(ticket), master_config.hydra)
        with read_write(config.hydra), open_dict(config.hydra.runtime):
            config.hydra.runtime.ticket = ticket
        return config


@dataclass
class ProposedJobs(PostedJobs):
    """For a sweeper plug-in, whose overrides go through the same planning as typed ones."""

    composer: Composer
    hydra_overrides: list[str]

    def load_sweep_config(
        self, master_config: DictConfig, sweep_overrides: list[str]
    ) -> DictConfig:
        with importable(self.composer.import_paths):
            jobs = plan_jobs(self.composer, [*self.hydra_overrides, *sweep_overrides]).jobs
        if len(jobs) > 1:
            raise UserError("A sweeper plug-in takes one run a trial. Add sweeps=null.")
        self.board.post(ticket := str(time.time_ns()), jobs[0])
        return super().load_sweep_config(master_config, [ticket])

    def get_group_options(self, group_name: str, *_: Any, **__: Any) -> list[str]:
        return self.composer.options(group_name)


class Callbacks:
    """Those of `hydra.callbacks`, called as Hydra calls them. Its own dispatcher is private."""

    def __init__(self, config: DictConfig) -> None:
        self._callbacks = [instantiate(each) for each in config.hydra.callbacks.values()]

    def __getattr__(self, hook: str) -> Callable[..., None]:
        if not hook.startswith("on_"):
            raise AttributeError(hook)

        def notify(**arguments: Any) -> None:
            for callback in self._callbacks[:: -1 if hook.endswith("_end") else 1]:
                try:
                    getattr(callback, hook, lambda **_: None)(**arguments)
                except Exception as error:
                    name = type(callback).__name__
                    warnings.warn(f"Callback {name}.{hook} raised {error!r}", stacklevel=2)

        return notify

    def context(self, jobs: PostedJobs) -> HydraContext:
        return HydraContext(jobs, self)  # type: ignore[arg-type]
