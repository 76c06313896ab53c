"""From a run's settings to its data set and its tasks."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from cl_runner.basics.seeds import Seeds
from cl_runner.data import Dataset, DatasetConfig, fingerprint, load_dataset
from cl_runner.experiment.parts import construct
from cl_runner.experiment.settings import Settings
from cl_runner.scenarios import Scenario, Source


def scenario_of(settings: Settings, device: torch.device) -> Scenario:
    source = Source(dataset_of(settings, device), Seeds(settings.seed), device, settings.tune)
    return construct(settings.scenario, source)


def input_fingerprints(config: Mapping[str, Any]) -> dict[str, str | None]:
    """What decides a run's data and is in none of its settings."""
    return {"dataset": fingerprint(DatasetConfig(**config["dataset"]), Path(config["data_dir"]))}


def dataset_of(settings: Settings, device: torch.device) -> Dataset:
    key = json.dumps([settings.dataset, settings.fingerprints["dataset"]])
    return _cached_dataset(key, settings.data_dir, device)


@lru_cache(maxsize=1)  # the jobs of a sweep share a process
def _cached_dataset(key: str, data_dir: str, device: torch.device) -> Dataset:
    return load_dataset(DatasetConfig(**json.loads(key)[0]), Path(data_dir), device)
