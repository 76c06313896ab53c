"""Building each setting once before a sweep starts: it finds mistakes, and gives the costs."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.config.planning import Job
from cl_runner.experiment.building import build
from cl_runner.methods import Setup
from cl_runner.models.parts import past_stem, stem_of
from cl_runner.runs import setting_id
from cl_runner.training.optimizer import SGD

PROCESS_BYTES = 600_000_000  # Python, torch and a data set of MNIST's or CIFAR's size


@dataclass(frozen=True)
class Estimate:
    seconds: float
    memory: int


def rehearse(
    jobs: Sequence[Job], device: torch.device, memory_limit: float, timed: bool
) -> dict[str, Estimate]:
    """An estimate for each setting's id. Without `timed` the seconds are 0."""
    estimates: dict[str, Estimate] = {}
    step_seconds: dict[str, tuple[float, float]] = {}
    for job in jobs:
        if (setting := setting_id(job.config)) in estimates:
            continue
        scenario, method = build(job.settings, device, memory_limit)
        setup, seconds = method.setup, 0.0
        if timed:
            key = json.dumps([job.config["model"], setup.input_shape, setup.train.batch_size])
            step_seconds[key] = step_seconds.get(key) or _plain_step_seconds(setup)
            whole, cached = step_seconds[key]
            sizes = map(scenario.task_size, range(scenario.num_tasks))
            steps = [setup.train.epochs * math.ceil(n / setup.train.batch_size) for n in sizes]
            # A direction of the higher-order error costs about a plain step.
            work = method.work(steps) + (job.settings.higher_order_directions or 0)
            first = min(steps[0], work)
            seconds = first * whole + (work - first) * (cached if method.caches_stem else whole)
        estimates[setting] = Estimate(seconds, PROCESS_BYTES + setup.budget.reserved)
    return estimates


def measured_seconds(finished: Sequence[Job]) -> dict[str, float]:
    """What the finished seeds of a setting took, which beats any estimate."""
    times: dict[str, list[float]] = {}
    for job in finished:
        result = job.folder.read_result()
        if result["status"] == "done":
            times.setdefault(setting_id(job.config), []).append(result["seconds"]["total"])
    return {setting: median(values) for setting, values in times.items()}


def _plain_step_seconds(setup: Setup) -> tuple[float, float]:
    """On the inputs, and on a frozen stem's outputs, which replace them after the first task."""
    model = setup.new_model().train()
    size = max(min(setup.train.batch_size, setup.largest_task), 2)
    x = torch.randn(size, *setup.input_shape, device=setup.device)
    whole = _step_seconds(model, x)
    if (stem := stem_of(model)) is None:
        return whole, whole
    stem.requires_grad_(False)
    return whole, _step_seconds(model, past_stem(model, x))


def _step_seconds(model: nn.Module, x: Tensor) -> float:
    optimizer = SGD(model.parameters(), lr=0.0)
    y = torch.zeros(len(x), dtype=torch.long, device=x.device)
    times = []
    for _ in range(5):
        began = time.perf_counter()
        optimizer.minimize(F.cross_entropy(model(x), y)).item()
        times.append(time.perf_counter() - began)
    return min(times)


def show_seconds(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
