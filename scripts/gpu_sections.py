"""The sections of gpu_check.py. Each prints Markdown, and gives whether all was well."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from cl_runner import runs
from cl_runner.errors import UserError
from cl_runner.experiment import provenance
from cl_runner.experiment.devices import NEED_FLOAT64, computing_on, device_name, resolve_device
from scripts.timing import ours
from tests.devices import checks, sources

TIMED = ["sgd", "ogd", "cf_ogd", "aop scenario=online", "er scenario=online", "sgd model=lenet"]


def print_section(name: str, wanted: str, jobs: Sequence[int]) -> int:
    try:
        device = resolve_device(wanted)
    except UserError as error:
        print(error)
        return 2
    sections: dict[str, Callable[[torch.device], bool]] = {
        each.__name__: each for each in (machine, cuda_tests, methods, steps)
    }
    return int(not (sections | {"sweeps": partial(sweeps, jobs=jobs)})[name](device))


def machine(device: torch.device) -> bool:
    print(f"- Device: {device}, {device_name(device)}")
    print(f"- Host: {platform.platform()}, {os.cpu_count()} cores")
    print(f"- CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}")
    print(f"- {provenance.versions()}, commit {provenance.commit()}")
    return True


def cuda_tests(device: torch.device) -> bool:
    if device.type != "cuda":
        print(f"Not run: {device} is no CUDA device.")
        return True
    print("```")
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short", "tests/devices/test_cuda.py"]
    status = subprocess.call(command)
    print("```")
    return status == 0


def methods(device: torch.device) -> bool:
    print(
        "Three short tasks, one seed, and the CPU's random draws. The distance is the largest of "
        f"any tensor from the CPU's, as a share of its update; up to {checks.GPU_SHARE} passes.\n"
    )
    _heading("Method", "Distance", "A stopped run resumes bit for bit")
    verdicts = []
    for case in checks.CASES:
        if device.type == "mps" and case.split()[0] in NEED_FLOAT64:
            continue
        with tempfile.TemporaryDirectory() as folder:
            data = sources.data_overrides("arrays", Path(folder))
            arguments = device, [*data, *checks.short_run_of(case)], folder
            cells = [
                _tried(partial(checks.distance_from_the_cpu, *arguments, checks.DrawingOnTheCPU)),
                _tried(partial(checks.run_resumes_exactly, *arguments)),
            ]
        is_close = isinstance(cells[0], float) and cells[0] <= checks.GPU_SHARE
        verdicts.append(is_close and cells[1] is None)
        distance = f"{cells[0]:.1e}" if isinstance(cells[0], float) else cells[0]
        _row(f"`{case}`", distance if is_close else f"**{distance}**", cells[1] or "yes")
    return all(verdicts)


def steps(device: torch.device) -> bool:
    print("Milliseconds a step in task 2 of the embedded sample, with default settings.\n")
    ways = ["eager", "traced", *(["cuda_graph"] if device.type == "cuda" else [])]
    _heading("Method", *ways, "CPU, one thread")
    torch.set_num_threads(1)
    is_well = True
    for case in TIMED:
        if device.type == "mps" and case.split()[0] in NEED_FLOAT64:
            continue
        words = f"method={case} scenario.num_tasks=2" + " method.iterations=3" * (case == "cf_ogd")
        with computing_on(device):
            times = [
                _tried(partial(ours.step, f"{words} execution={way}", 2, str(device)))
                for way in ways
            ]
        times.append(_tried(partial(ours.step, words, 2)))
        is_well &= all(isinstance(each, float) for each in times)
        _row(f"`{case}`", *(f"{1000 * t:.3f}" if isinstance(t, float) else t for t in times))
    return is_well


def sweeps(device: torch.device, jobs: Sequence[int]) -> bool:
    print("Default `sgd` runs on the embedded sample, all on the one device.\n")
    _heading("Jobs", "Runs", "Runs a second", "From the first run's start to the last one's end")
    for count in jobs:
        folder, total = Path(tempfile.mkdtemp()), max(2 * count, 4)
        words = f"method=sgd seed=range({total}) device={device} hydra/launcher=parallel".split()
        words += [f"hydra.launcher.n_jobs={count}", f"output_dir={folder}"]
        began = time.monotonic()
        sweep = subprocess.run(
            [sys.executable, "-m", "cl_runner", *words], capture_output=True, text=True
        )
        seconds = time.monotonic() - began
        if sweep.returncode:
            print(f"\n```\n{sweep.stdout}{sweep.stderr}```")
            return False
        first = min(file.stat().st_mtime for file in folder.glob(f"*/{runs.CONFIG}"))
        last = max(file.stat().st_mtime for file in folder.glob(f"*/{runs.RESULT}"))
        fewer = [line for line in sweep.stderr.splitlines() if "jobs at once" in line]
        rates = f"{total / seconds:.2f}", f"{total / (last - first):.2f}"
        _row(" ".join([str(count), *fewer]), total, *rates)
    return True


def _tried(work: Callable[[], object]) -> object:
    """Its result, or its error in a line."""
    try:
        return work()
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:150]}"


def _heading(*names: str) -> None:
    _row(*names)
    _row(*["---"] * len(names))


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")
