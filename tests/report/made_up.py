"""Runs with chosen figures, written as the runner writes them."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cl_runner.report.naming import show
from cl_runner.runs import RunFolder, metrics, run_id

SAMPLE = {
    "method.name": "sgd",
    "dataset.name": "mnist_sample",
    "model.name": "mlp",
    "model.depth": 4,
    "model.width": 100,
    "model.bias": True,
    "model.init": "torch",
    "scenario.name": "task_il",
    "scenario.classes_per_task": 2,
    "scenario.class_order": "natural",
    "train.epochs": 10,
    "train.batch_size": 32,
    "train.lr": 0.05,
    "train.momentum": 0.0,
    "train.drop_last": False,
    "train.freeze_head": False,
    "seed": 0,
    "tune": False,
}
SPLIT_MNIST = {
    "dataset.name": "mnist",
    "dataset.pad_to": 32,
    "scenario.train_per_class": 1000,
    "train.epochs": 500,
    "train.lr": 0.001,
    "train.drop_last": True,
}
PERMUTED_MNIST = SPLIT_MNIST | {
    "scenario.name": "permuted",
    "scenario.classes_per_task": None,
    "scenario.class_order": None,
    "scenario.num_tasks": 15,
    "train.freeze_head": True,
}
ONLINE_MNIST = {
    "dataset.name": "mnist",
    "scenario.name": "online",
    "train.epochs": 1,
    "train.batch_size": 10,
    "train.momentum": 0.9,
}
CF_OGD = {
    "method.name": "cf_ogd",
    "method.num_directions": 100,
    "method.solver": "symmetric",
    "method.distance": 0.5,
    "method.batch_size": 128,
    "method.project_every": 1,
}
MNIST_SIZES = {"train_examples": 60000, "test_examples": 10000, "num_classes": 10}


def config_with(settings: dict[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for key, value in (SAMPLE | settings).items():
        section, _, name = key.rpartition(".")
        (config.setdefault(section, {}) if section else config)[name] = value
    return config


def write_run(
    root: Path, settings: dict[str, Any], final: float | Sequence[float] = 80, **result: Any
) -> Path:
    """Every task stands at 99 until the last is learned, and then at its value in `final`."""
    config = config_with(settings)
    tasks = settings.get("scenario.num_tasks") or 5
    last = list(final) if isinstance(final, Sequence) else [final] * tasks
    matrix = [*([99.0] * task for task in range(1, len(last))), last]
    folder = RunFolder(root / run_id(config))
    folder.path.mkdir(parents=True)
    folder.write_config(config)
    folder.write_matrix(matrix, len(last))
    overrides = [f"{key.removesuffix('.name')}={show(value)}" for key, value in settings.items()]
    defaults = {
        "status": "done",
        "split": "validation" if config["tune"] else "test",
        "average_accuracy": metrics.average_accuracy(matrix),
        "overall_accuracy": metrics.average_accuracy(matrix),
        "forgetting": metrics.forgetting(matrix),
        "backward_transfer": metrics.backward_transfer(matrix),
        "test_sizes": [2000] * len(last),
        "seconds": {"total": 14.0, "data": 1.0, "train": 12.0, "evaluate": 1.0},
        "state_bytes": 2048,
        "parameters": 133810,
        "stores_raw_data": False,
        "data": MNIST_SIZES,
        "overrides": overrides,
    }
    folder.write_result(defaults | result)
    return folder.path


def write_seeds(
    root: Path, settings: dict[str, Any], finals: Sequence[float], **result: Any
) -> None:
    for seed, final in enumerate(finals):
        write_run(root, settings | {"seed": seed}, final, **result)


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
