"""The types of the settings that belong to no method, model, data set or scenario.

conf/config.yaml holds their defaults and says what each does.
"""

from dataclasses import dataclass
from typing import Any

from cl_runner.basics.ranges import Count, Natural, NonNegative
from cl_runner.training.acceleration import Execution


@dataclass(frozen=True)
class Settings:
    method: dict[str, Any]
    dataset: dict[str, Any]
    model: dict[str, Any]
    scenario: dict[str, Any]
    train: dict[str, Any]
    fingerprints: dict[str, Any]
    seed: Natural
    tune: bool
    higher_order_directions: Count | None
    device: str
    threads: Count | None
    execution: Execution
    checkpoint_seconds: NonNegative
    output_dir: str
    data_dir: str
    dry_run: bool
