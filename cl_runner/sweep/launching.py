"""Running a plan through a Hydra launcher, until every job has an outcome."""

import logging
import math
import shutil
import sys
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from os import getpid
from pathlib import Path

import joblib
import torch
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from cl_runner import runs
from cl_runner.config.composing import Composer
from cl_runner.config.overrides import quoted
from cl_runner.config.planning import Job
from cl_runner.errors import UserError
from cl_runner.experiment.devices import resolve_device
from cl_runner.sweep.estimates import Estimate, measured_seconds, rehearse, show_seconds
from cl_runner.sweep.worker import Board, Worker, describe
from cl_runner.training import budget

log = logging.getLogger("cl_runner")


def run_sweep(composer: Composer, jobs: Sequence[Job], hydra_overrides: Sequence[str]) -> int:
    """The exit status."""
    settings = jobs[0].settings
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
    board = Board(Path(settings.output_dir, ".sweeps", name))
    master = composer.with_hydra([f"hydra.sweep.dir={quoted(str(board.path))}", *hydra_overrides])
    is_local = "submitit" not in master.hydra.launcher._target_

    to_do = [job for job in jobs if not job.folder.status()]
    # A cluster's nodes have other devices and memory than this machine. Their jobs check those.
    devices = [_device(job) if is_local else torch.device("cpu") for job in to_do]
    device = devices[0] if devices else torch.device("cpu")
    limit = budget.capacity(device) if is_local else math.inf
    estimates = rehearse(to_do, device, limit, timed=settings.dry_run)
    if settings.dry_run:
        _print_plan(jobs, to_do, estimates)
        return 0

    stages: list[tuple[str, str]] = []
    if to_do:
        threads = _share_machine(master, to_do, estimates, device, limit)
        worker = Worker(board, len(to_do), composer.import_paths, threads, getpid(), is_local)
        stages = _launch_all(composer, master, worker, to_do)
    for job in jobs:
        if job.folder.status():
            job.folder.mark_asked()
            job.folder.remove_checkpoint()  # left by a process killed right after its last write
    return _print_summary(jobs, to_do, stages)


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
    composer: Composer, master: DictConfig, worker: Worker, jobs: Sequence[Job]
) -> list[tuple[str, str]]:
    board, numbers = worker.board, range(len(jobs))
    try:
        board.open()
        for number, job in enumerate(jobs):
            board.post(number, job)
    except OSError as error:
        folder = jobs[0].config["output_dir"]
        raise UserError(f"output_dir={folder} cannot be written: {error.strerror}.") from error

    def at(stage: str) -> list[int]:
        return [number for number in numbers if board.stage(number)[0] == stage]

    def launch(chosen: Sequence[int], worker: Worker) -> str:
        """The launcher's complaint, if it has one."""
        context = HydraContext(composer.loader, Callbacks(master))
        launcher = Plugins.instance().instantiate_launcher(context, worker, master)
        try:
            launcher.launch([[f"+job={number}"] for number in chosen], chosen[0])
        except Exception as error:  # a worker died, or the cluster refused the jobs
            return " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return ""

    try:
        # One worker's death, as for lack of memory, takes joblib's other jobs with it.
        while waiting := at("waiting"):
            complaint = launch(waiting, worker)
            if at("waiting") == waiting:
                raise UserError(f"The launcher started no job. {complaint}")
        # Each job that was cut off gets a try alone, so that only the one at fault fails.
        for number in at("running"):
            complaint = launch([number], worker)
            if board.stage(number)[0] == "running":
                board.mark(number, "failed", f"Its process died twice. {complaint}")
        for number in at("busy"):
            log.info("Waiting for another process, which is running %s.", jobs[number].label)
            launch([number], replace(worker, waits_for_lock=True))
        stages = [board.stage(number) for number in numbers]
    finally:
        board.close()
    if worker.is_local or all(job.folder.status() for job in jobs):
        shutil.rmtree(board.path, ignore_errors=True)  # else it holds the cluster's logs
    return stages


def _print_plan(jobs: Sequence[Job], to_do: Sequence[Job], estimates: dict[str, Estimate]) -> None:
    open_folders = {job.folder for job in to_do}
    measured = measured_seconds([job for job in jobs if job.folder not in open_folders])
    total, peak = 0.0, 0
    for job in to_do:
        setting = runs.setting_id(job.config)
        seconds, size = measured.get(setting, estimates[setting].seconds), estimates[setting].memory
        total, peak = total + seconds, max(peak, size)
        begun = "  (begun)" if (job.folder.path / runs.CHECKPOINT).exists() else ""
        print(f"{show_seconds(seconds):>8} {budget.show_bytes(size):>8}  {job.label}{begun}")
    print(f"{len(to_do)} of {len(jobs)} runs are still to do", end="")
    rough = f": roughly {show_seconds(total)} one at a time, in up to {budget.show_bytes(peak)}"
    print(f"{rough if to_do else ''}.")


def _print_summary(
    jobs: Sequence[Job], to_do: Sequence[Job], stages: Sequence[tuple[str, str]]
) -> int:
    if len(jobs) == 1 and jobs[0].folder.status():
        _print_matrix(jobs[0])
    counts = Counter(skipped=len(jobs) - len(to_do))
    for job, (stage, message) in zip(to_do, stages, strict=True):
        status = job.folder.status()
        counts["failed" if not status else "skipped" if stage == "skipped" else status] += 1
        if not status:
            cause, path = message or "It did not finish.", job.folder.path / runs.LOG
            print(f"Failed: {job.label}\n  {cause}\n  Log: {path}", file=sys.stderr)
    diverged = f", {counts['diverged']} diverged" if counts["diverged"] else ""
    print(
        f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed{diverged}."
    )
    return int(counts["failed"] > 0)


def _print_matrix(job: Job) -> None:
    matrix = job.folder.read_matrix()
    shown = 12  # columns that fit a terminal
    for first in range(0, len(matrix), shown) if len(matrix) <= 2 * shown else []:
        tasks = range(first, min(first + shown, len(matrix)))
        print("after \\ task", *(f"{task + 1:5d}" for task in tasks))
        for row in matrix[first:]:
            print(f"{len(row):12d}", *(f"{value:5.1f}" for value in row[first : first + shown]))
    if len(matrix) > 2 * shown:
        print("After the last task:", *(f"{value:.1f}" for value in matrix[-1]))
    print(f"{job.label}: {describe(job)}\n{job.folder.path}")
