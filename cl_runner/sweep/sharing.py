"""How a sweep's jobs share this machine's cores, memory and GPUs."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import joblib
import psutil
import torch
from omegaconf import DictConfig

from cl_runner.config.planning import Job
from cl_runner.errors import UserError
from cl_runner.experiment import devices
from cl_runner.projection.capacity import capacity, cgroup_limit, show_bytes
from cl_runner.sweep.estimates import CUDA_HOST_BYTES, Estimate, rehearse
from cl_runner.sweep.processes import in_fresh_process

log = logging.getLogger("cl_runner")


@dataclass(frozen=True)
class Survey:
    estimates: dict[str, Estimate]
    free: dict[int, int]  # the bytes of each GPU that parallel jobs may take


def survey(jobs: Sequence[Job], launcher: DictConfig, timed: bool) -> Survey:
    """A process that has used a GPU holds some of its memory, so a mere launcher uses none."""
    placed = [devices.device_of(job.settings) for job in jobs]
    if not any(device.type == "cuda" for device in placed):
        return _survey(jobs, placed, [], timed)
    gpus = gpus_for(launcher, jobs[0].config["device"])
    if gpus or devices.cuda_is_broken():
        return in_fresh_process(_survey, jobs, placed, gpus, timed)
    return _survey(jobs, placed, gpus, timed)


def gpus_for(launcher: DictConfig, device: str) -> list[int]:
    """Those that parallel jobs go round."""
    if "n_jobs" not in launcher or device in ("cpu", "mps"):
        return []
    return [devices.resolve_device(device).index] if ":" in device else devices.usable_gpus()


def _survey(
    jobs: Sequence[Job], placed: Sequence[torch.device], gpus: Sequence[int], timed: bool
) -> Survey:
    free, estimates = {gpu: _free_bytes(gpu) for gpu in gpus}, dict[str, Estimate]()
    jobs_on = defaultdict(list)
    for job, device in zip(jobs, placed, strict=True):
        if device.type == "cuda" and free:
            device = torch.device("cuda", max(free, key=free.__getitem__))
        jobs_on[device].append(job)
    for device, some in jobs_on.items():
        with devices.computing_on(device):
            estimates |= rehearse(some, device, capacity(device), timed)
    return Survey(estimates, free)


def _free_bytes(gpu: int) -> int:
    try:
        return torch.cuda.mem_get_info(gpu)[0]
    except RuntimeError:  # too full to ask, or another process's alone
        return 0


def share_machine(launcher: DictConfig, count: int, found: Survey) -> tuple[int | None, list[int]]:
    """Fix how many jobs run at once under joblib. Gives a job's threads, and each worker's GPU."""
    if "n_jobs" not in launcher:
        return launcher.get("cpus_per_task"), []
    if launcher.n_jobs == 0:
        raise UserError("hydra.launcher.n_jobs must be 1 or more, or -1 for one a core.")
    wanted = min(joblib.effective_n_jobs(launcher.n_jobs), count)
    largest = max(estimate.memory for estimate in found.estimates.values())
    # A GPU's second job comes after every GPU's first, and the emptiest GPU goes first.
    places = sorted(
        (turn, -free, gpu) for gpu, free in found.free.items() for turn in range(free // largest)
    )
    gpus = [gpu for *_, gpu in places] or sorted(found.free, key=found.free.__getitem__)[-1:]
    on_host = largest + CUDA_HOST_BYTES * bool(gpus)
    fitting = int(min(psutil.virtual_memory().available, cgroup_limit()) // on_host)
    launcher.n_jobs = min(wanted, max(fitting, 1), len(gpus) or wanted)
    if launcher.n_jobs < wanted:
        size = show_bytes(largest)
        log.info("Running %d jobs at once, as one needs up to %s.", launcher.n_jobs, size)
    return max(joblib.cpu_count() // launcher.n_jobs, 1), gpus[: launcher.n_jobs]
