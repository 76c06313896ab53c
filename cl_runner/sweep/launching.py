"""Running a plan through a Hydra launcher or sweeper, until every job has an outcome."""

import logging
import math
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from os import getpid
from pathlib import Path

import joblib
import torch
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.errors import InstantiationException
from hydra.types import RunMode
from omegaconf import DictConfig, read_write

from cl_runner import runs
from cl_runner.basics.seeds import global_random_state, set_global_random_state
from cl_runner.config.composing import Composer
from cl_runner.config.overrides import is_for_hydra, parse, unswept, with_quoted_path
from cl_runner.config.planning import Job, Plan, plan_jobs
from cl_runner.errors import RunsFailed, UserError
from cl_runner.experiment.devices import resolve_device
from cl_runner.sweep.context import (
    TICKET,
    Callbacks,
    PostedJobs,
    ProposedJobs,
    job_config,
    with_hydra,
)
from cl_runner.sweep.estimates import Estimate, measured_seconds, rehearse
from cl_runner.sweep.worker import Board, Worker
from cl_runner.training import budget

log = logging.getLogger("cl_runner")

Stages = dict[runs.RunFolder, tuple[str, str]]  # of the jobs that were launched, with any message


@dataclass(frozen=True)
class Outcome:
    jobs: list[Job]
    stages: Stages
    costs: dict[runs.RunFolder, Estimate] | None = None  # of a dry run's unfinished jobs

    def raise_failures(self) -> None:
        failures = [
            f"Failed: {job.label}\n  {self.stages[job.folder][1] or 'It did not finish.'}\n"
            f"  Log: {job.folder.path / runs.LOG}"
            for job in self.jobs
            if job.folder in self.stages and not job.folder.status()
        ]
        if failures:
            raise RunsFailed("\n".join(failures))


def run_sweep(composer: Composer, words: Sequence[str]) -> Outcome:
    with _torch_as_found():
        try:
            if composer.compose(unswept(parse(words, composer.loader))).has_sweeper_plugin:
                outcome = _run_sweeper(composer, words)
            else:
                outcome = _run_plan(composer, plan_jobs(composer, words))
        except InstantiationException as error:  # a nested _target_, or a callback
            raise UserError(" ".join(str(error).split())) from error
    for job in outcome.jobs if outcome.costs is None else []:
        if job.folder.status():
            job.folder.mark_asked()
            job.folder.remove_checkpoint()  # left by a process killed right after its last write
    return outcome


@contextmanager
def _torch_as_found() -> Iterator[None]:
    cpu, threads = torch.device("cpu"), torch.get_num_threads()
    flushes_denormals, state = sys.float_info.min / 2 == 0, global_random_state(cpu)
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad():
            yield
    finally:
        set_global_random_state(state, cpu)
        torch.set_flush_denormal(flushes_denormals)
        torch.set_num_threads(threads)


def _run_plan(composer: Composer, plan: Plan) -> Outcome:
    jobs, is_dry = plan.jobs, plan.jobs[0].config["dry_run"]
    master = job_config(jobs[0], plan.hydra)
    to_do = [job for job in jobs if not job.folder.status()]
    # A cluster's nodes have other devices and memory than this machine. Their jobs check those.
    devices = [_device(job) if _is_local(master) else torch.device("cpu") for job in to_do]
    device = devices[0] if devices else torch.device("cpu")
    limit = budget.capacity(device) if _is_local(master) else math.inf
    estimates = rehearse(to_do, device, limit, timed=is_dry)
    if is_dry:
        for setting, seconds in measured_seconds([j for j in jobs if j.folder.status()]).items():
            if setting in estimates:
                estimates[setting] = replace(estimates[setting], seconds=seconds, is_timed=True)
        costs = {job.folder: estimates[runs.setting_id(job.config)] for job in to_do}
        return Outcome(jobs, {}, costs)

    callbacks, stages, returns = Callbacks(master), {}, list[JobReturn]()
    is_multirun = len(jobs) > 1 or master.hydra.mode == RunMode.MULTIRUN
    with read_write(master.hydra):
        master.hydra.mode = RunMode.MULTIRUN if is_multirun else RunMode.RUN
    seen = {"config": master, "config_name": master.hydra.job.config_name}
    (callbacks.on_multirun_start if is_multirun else callbacks.on_run_start)(**seen)
    if to_do:
        threads = _share_machine(master, to_do, estimates, device, limit)
        with _opened_board(master) as board:
            worker = Worker(
                board, len(to_do), composer.import_paths, threads, getpid(), _is_local(master)
            )
            returns = _launch_all(master, callbacks, worker, to_do)
            stages = {job.folder: board.stage(str(number)) for number, job in enumerate(to_do)}
    if is_multirun:
        callbacks.on_multirun_end(**seen)
    else:
        callbacks.on_run_end(**seen, job_return=returns[-1] if returns else None)
    return Outcome(jobs, stages)


def _run_sweeper(composer: Composer, words: Sequence[str]) -> Outcome:
    """A plug-in proposes the runs, and each gives it its validation accuracy."""
    point = unswept(parse(words, composer.loader))
    config = composer.config({k: v for k, v in point.items() if "." not in k or is_for_hydra(k)})[0]
    if config["dry_run"]:
        raise UserError("A sweeper plug-in chooses its runs as it goes, so it has no dry run.")
    if not config["tune"]:
        log.warning("The sweeper gets no scores, as they are on test data. Add tune=true.")
    config["output_dir"] = str(Path(config["output_dir"]).expanduser().absolute())
    master = with_hydra(config, composer.compose(point).hydra)
    callbacks = Callbacks(master)
    seen = {"config": master, "config_name": master.hydra.job.config_name}
    callbacks.on_multirun_start(**seen)
    with _opened_board(master) as board:
        worker = Worker(board, None, composer.import_paths, None, getpid(), _is_local(master), True)
        proposed = ProposedJobs(board, composer, list(filter(is_for_hydra, words)))
        sweeper = Plugins.instance().instantiate_sweeper(
            hydra_context=callbacks.context(proposed), task_function=worker, config=master
        )
        try:
            sweeper.sweep([with_quoted_path(word) for word in words if not is_for_hydra(word)])
        except Exception:  # a failed job gives no score, and is then the cause to show
            _launched(board).raise_failures()
            raise
        outcome = _launched(board)
    callbacks.on_multirun_end(**seen)
    return outcome


def _launched(board: Board) -> Outcome:
    jobs, stages = [], Stages()
    for ticket in board.tickets():
        job, stage = board.job(ticket), board.stage(ticket)
        # Sweepers compose some jobs only to check them.
        if stage[0] != "waiting" and job.folder not in stages:
            jobs.append(job)
            stages[job.folder] = stage
    return Outcome(jobs, stages)


def _is_local(master: DictConfig) -> bool:
    return "submitit" not in master.hydra.launcher._target_


@contextmanager
def _opened_board(master: DictConfig) -> Iterator[Board]:
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
    board = Board(Path(master.output_dir, ".sweeps", name))
    try:
        board.open()
    except OSError as error:
        cause = f"output_dir={master.output_dir} cannot be written: {error.strerror}."
        raise UserError(cause) from error
    try:
        yield board
    finally:
        board.close()
    if _is_local(master) or all(job.folder.status() for job in _launched(board).jobs):
        shutil.rmtree(board.path, ignore_errors=True)  # else it holds the cluster's logs


def _device(job: Job) -> torch.device:
    device = resolve_device(job.config["device"])
    if job.config["execution"] == "cuda_graph" and device.type != "cuda":
        raise UserError("execution=cuda_graph needs a CUDA device. Use execution=auto.")
    return device


def _share_machine(
    master: DictConfig,
    jobs: Sequence[Job],
    estimates: dict[str, Estimate],
    device: torch.device,
    limit: float,
) -> int | None:
    """Fix how many jobs run at once under joblib, and give the threads of each."""
    launcher = master.hydra.launcher
    if "n_jobs" not in launcher:
        return launcher.get("cpus_per_task")
    if launcher.n_jobs == 0:
        raise UserError("hydra.launcher.n_jobs must be 1 or more, or -1 for one a core.")
    gpus = torch.cuda.device_count() if jobs[0].config["device"] in ("auto", "cuda") else 1
    devices = gpus if device.type == "cuda" else 1
    wanted = min(joblib.effective_n_jobs(launcher.n_jobs), len(jobs))
    largest = max(estimate.memory for estimate in estimates.values())
    launcher.n_jobs = min(wanted, devices * max(int(limit // largest), 1))
    if launcher.n_jobs < wanted:
        size = budget.show_bytes(largest)
        log.info("Running %d jobs at once, as one needs up to %s.", launcher.n_jobs, size)
    return max(joblib.cpu_count() // launcher.n_jobs, 1)


def _launch_all(
    master: DictConfig, callbacks: Callbacks, worker: Worker, jobs: Sequence[Job]
) -> list[JobReturn]:
    board, returns = worker.board, list[JobReturn]()
    for number, job in enumerate(jobs):
        board.post(str(number), job)
    launcher_config = master.copy()
    with read_write(launcher_config.hydra):
        launcher_config.hydra.sweep.dir = str(board.path)  # where a cluster's own logs go

    def at(stage: str) -> list[str]:
        return [ticket for ticket in board.tickets() if board.stage(ticket)[0] == stage]

    def launch(tickets: Sequence[str], worker: Worker) -> str:
        """The launcher's complaint, if it has one."""
        context = callbacks.context(PostedJobs(board))
        launcher = Plugins.instance().instantiate_launcher(context, worker, launcher_config)
        try:
            returns.extend(launcher.launch([[TICKET + each] for each in tickets], int(tickets[0])))
        except Exception as error:  # a worker died, or the cluster refused the jobs
            return " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return ""

    # One worker's death, as for lack of memory, takes joblib's other jobs with it.
    while waiting := at("waiting"):
        complaint = launch(waiting, worker)
        if at("waiting") == waiting:
            raise UserError(f"The launcher started no job. {complaint}")
    # Each job that was cut off gets a try alone, so that only the one at fault fails.
    for ticket in at("running"):
        complaint = launch([ticket], worker)
        if board.stage(ticket)[0] == "running":
            board.mark(ticket, "failed", f"Its process died twice. {complaint}")
    for ticket in at("busy"):
        log.info("Waiting for another process, which is running %s.", jobs[int(ticket)].label)
        launch([ticket], replace(worker, waits_for_lock=True))
    return returns
