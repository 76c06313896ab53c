"""The runner's own times: steps inside its real loop, and whole commands."""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from cl_runner import runs
from cl_runner.cli import main
from cl_runner.config.planning import jobs_of
from cl_runner.experiment.building import build
from cl_runner.experiment.devices import resolve_device
from scripts.timing.clocks import Clock


def loops(overrides: str, task: int, device: str = "cpu") -> dict[str, float]:
    """The seconds of a step of each loop in task number `task`. Earlier tasks take one epoch."""
    (job,) = jobs_of([f"device={device}", *overrides.split()])
    scenario, method = build(job.settings, resolve_device(job.settings.device))
    setup, loop = method.setup, method.setup.loop
    method.setup = replace(setup, train=replace(setup.train, epochs=1))
    for index in range(task - 1):
        method.learn(scenario.task(index))
    clocks: dict[str, Clock] = defaultdict(Clock)
    untimed = loop.resumable

    def timed(count: int, state: Any, name: str) -> Iterator[int]:
        for position in untimed(count, state, name):
            yield position
            clocks[name].tick()

    method.setup, loop.resumable = setup, timed  # type: ignore[method-assign]
    method.learn(scenario.task(task - 1))
    return {name: clock.seconds() for name, clock in clocks.items()}


def step(overrides: str, task: int, device: str = "cpu") -> float:
    return loops(overrides, task, device)["train"]


def command(*overrides: str, output_dir: str) -> tuple[float, int]:
    """The seconds and the peak bytes of a new process."""
    words = [sys.executable, "-m", "cl_runner", "device=cpu", f"output_dir={output_dir}"]
    began = time.perf_counter()
    process = subprocess.Popen([*words, *overrides], stdout=subprocess.DEVNULL)
    # The system's own record of the peak would include this process, from before the exec.
    watched, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, watched.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"cl-runner {' '.join(overrides)} failed.")
    return time.perf_counter() - began, peak


def one_run(overrides: str) -> tuple[float, dict[str, Any]]:
    """The seconds of a new process that does one run, and the run's result."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = command(*overrides.split(), output_dir=folder)
        (result,) = Path(folder).glob(f"*/{runs.RESULT}")
        return seconds, runs.RunFolder(result.parent).read_result()


def finished_run(count: int = 20) -> float:
    """The seconds for each finished run of a sweep that is repeated, composing included."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        words = f"method=sgd model.width=4 train.epochs=1 seed=range({count})".split()
        for _ in range(2):
            began = time.perf_counter()
            main([*words, f"output_dir={folder}"])
        return (time.perf_counter() - began) / count
