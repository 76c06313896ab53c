"""A sweep's jobs in Slurm's queue.

Hydra's launcher gives up at the first job that dies, and submits one array of any size. So it only
describes and runs a job here, and this module submits and waits.
"""

import getpass
import logging
import math
import os
import re
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

from omegaconf import DictConfig, OmegaConf

from cl_runner.errors import UserError
from cl_runner.sweep.estimates import CUDA_HOST_BYTES

log = logging.getLogger("cl_runner")

AS_NEEDED = -1  # as the launcher's mem_gb
GB_WITHOUT_ESTIMATE = 8
MARGIN, SPARE_GB = 1.25, 1  # estimates leave out passing tensors, and the C compiler
LONGEST_PAUSE = 30  # in seconds, between two questions to the scheduler

ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT", "unknown"),
}

Call = tuple[Any, ...]  # a function and its arguments


def is_slurm(launcher: DictConfig) -> bool:
    return launcher._target_.endswith("submitit_launcher.SlurmLauncher")


def asks_for_gpu(launcher: DictConfig) -> bool:
    asked = {**launcher, **launcher.additional_parameters}
    return "gpu" in str(asked.get("gres")) or any(asked[k] for k in asked if k.startswith("gpus"))


def gb_for(launcher: DictConfig, estimate: int) -> int:
    size = MARGIN * estimate + CUDA_HOST_BYTES * asks_for_gpu(launcher)
    return math.ceil(size / 2**30) + SPARE_GB


def sets_memory(launcher: DictConfig) -> bool:
    """Whether the request is ours to make. Slurm takes only one kind."""
    asked = {**launcher, **launcher.additional_parameters, "mem_gb": None}
    return launcher.mem_gb == AS_NEEDED and not any(asked[k] for k in asked if k.startswith("mem"))


class Queue:
    def __init__(self, launcher: DictConfig, is_over: Callable[[str], bool]) -> None:
        """`is_over` tells whether the call of that name came to its own end."""
        self._is_over = is_over
        self._settings: Any = OmegaConf.to_container(launcher, resolve=True)
        self._sets_memory = sets_memory(launcher)
        self._array_size = _max_array_size()
        self._submitted: dict[str, Any] = {}  # submitit's job for each call, of its latest try
        self._queued: dict[str, str] = {}  # the call of each job's id
        self._states: dict[str, str] = {}  # of each call's latest try
        self._cancellations = 0

    def run(self, calls: Mapping[str, Call], gb: Mapping[str, int]) -> dict[str, str]:
        """Run all calls, and once more those that died. Gives the cause for each that is not over.

        One cancelled job among others counts as dead. More mean that the sweep is to stop.
        """
        self._cancellations = 2 if self._is_stopped else int(len(calls) == 1)
        try:
            self._run_once(calls, gb)
            if (dead := [key for key in calls if not self._is_over(key)]) and not self._is_stopped:
                for key in dead:
                    log.info("%s It gets a second try.", self._cause(key))
                # Some versions of Slurm say FAILED of a job whose step ran out of memory.
                starved = {k for k in dead if self._states[k] in ("OUT_OF_MEMORY", "FAILED")}
                more = {key: gb[key] * (2 if key in starved else 1) for key in dead}
                self._run_once({key: calls[key] for key in dead}, more)
        finally:
            if self._queued:
                subprocess.run(["scancel", "--quiet", *{_array_of(id_) for id_ in self._queued}])
        return {key: self._cause(key) for key in calls if not self._is_over(key)}

    def results(self) -> list[Any]:
        """Of the calls that returned."""
        results = []
        for job in self._submitted.values():
            if job.paths.result_pickle.exists():  # else submitit would wait for sacct's word
                with suppress(RuntimeError):
                    results.append(job.result())
        return results

    @property
    def _is_stopped(self) -> bool:
        return self._cancellations > 1

    def _run_once(self, calls: Mapping[str, Call], gb: Mapping[str, int]) -> None:
        # The largest go first, so that a request that no node can meet is refused at once.
        waiting, began = sorted(calls, key=lambda key: -gb[key]), time.monotonic()
        while self._queued or (waiting and not self._is_stopped):
            has_room = len(self._queued) < self._settings["array_parallelism"]
            if waiting and has_room and not self._is_stopped:
                most = gb[waiting[0]]
                alike = [key for key in waiting if 2 * gb[key] > most or not self._sets_memory]
                if self._submit({key: calls[key] for key in alike[: self._array_size]}, most):
                    del waiting[: min(len(alike), self._array_size)]
                    continue
            time.sleep(min(1 + (time.monotonic() - began) / 20, LONGEST_PAUSE))
            self._note_ends()

    def _submit(self, calls: Mapping[str, Call], gb: int) -> bool:
        """False if Slurm may take them later."""
        from submitit.core.utils import FailedJobError

        executor = self._executor(gb)
        try:
            with executor.batch():
                jobs = [executor.submit(*call) for call in calls.values()]
        except FailedJobError as error:
            refusal = " ".join(str(error).split())
            if "submit limit" in refusal and (self._queued or len(calls) > 1):
                if not self._queued:
                    self._array_size = len(calls) // 2
                return False
            if not self._submitted:
                memory = f" They ask for {gb} GB each." if self._sets_memory else ""
                raise UserError(f"Slurm refused the jobs: {refusal}{memory}") from error
            self._states |= dict.fromkeys(calls, f"refused: {refusal}")
            return True
        for key, job in zip(calls, jobs, strict=True):
            self._submitted[key], self._queued[job.job_id] = job, key
            self._states[key] = "PENDING"
        memory = f", with {gb} GB each" if self._sets_memory else ""
        log.info("Submitted %d as Slurm job %s%s.", len(jobs), _array_of(jobs[0].job_id), memory)
        return True

    def _executor(self, gb: int) -> Any:
        import submitit
        from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

        settings = dict(self._settings)
        if settings["mem_gb"] == AS_NEEDED:
            settings["mem_gb"] = gb if self._sets_memory else None
        folder, requeues = settings.pop("submitit_folder"), settings.pop("max_num_timeout")
        del settings["_target_"]
        executor = submitit.AutoExecutor(folder, "slurm", slurm_max_num_timeout=requeues)
        general = {field.name for field in fields(BaseQueueConf)}
        executor.update_parameters(
            **{key if key in general else f"slurm_{key}": value for key, value in settings.items()}
        )
        return executor

    def _note_ends(self) -> None:
        """From squeue, since sacct needs an accounting database, and lags."""
        command = ["squeue", "--noheader", "--all", "--array", "--states=all", "--format=%i %T"]
        command.append(f"--user={getpass.getuser()}")
        if cluster := self._settings["additional_parameters"].get("clusters"):
            command.append(f"--clusters={cluster}")
        unfiltered = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
        listing = subprocess.run(command, capture_output=True, text=True, env=unfiltered)
        if listing.returncode:
            return log.warning("Still waiting, as squeue failed: %s", listing.stderr.strip())
        states = dict(re.findall(r"(?m)^(\S+) (\S+)$", listing.stdout))
        for job_id, key in list(self._queued.items()):
            if job_id not in states:
                # Slurm forgets a job some minutes after its end, but at once if it is cancelled
                # while it waits in an array.
                never_ran = self._states[key] == "PENDING" and not self._is_over(key)
                states[job_id] = "CANCELLED" if never_ran else "unknown"
            self._states[key] = states[job_id]
            if self._states[key] in ENDED:
                del self._queued[job_id]
                self._cancellations += self._states[key] == "CANCELLED"

    def _cause(self, key: str) -> str:
        state = self._states.get(key)
        if state is None:
            return "It was not submitted, as other jobs were cancelled."
        if state.startswith("refused"):
            return f"Slurm {state}"
        job = self._submitted[key]
        return f"Slurm job {job.job_id} ended as {state}; its output is in {job.paths.folder}."


def _array_of(job_id: str) -> str:
    return job_id.partition("_")[0]


def _max_array_size() -> int:
    try:
        shown = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True)
    except FileNotFoundError as error:
        raise UserError("This machine has no Slurm. Use hydra/launcher=parallel.") from error
    limits = re.findall(r"(?:MaxArraySize\s*|max_array_tasks)=\s*(\d+)", shown.stdout)
    return max(min(map(int, limits), default=1001), 1)  # Slurm's default; 0 forbids arrays
