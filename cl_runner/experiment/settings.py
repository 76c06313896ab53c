"""The types of the settings that belong to no method, model, data set or scenario.

conf/config.yaml holds their defaults and says what each does.
"""

from dataclasses import dataclass, field
from typing import Any

from cl_runner.basics.ranges import Count, Natural, NonNegative
from cl_runner.training.acceleration import Execution

RECIPE_GROUPS = ("optimizer", "schedule", "augment", "tracker")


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
    # The runs that release 0.1.0 stored have none of these.
    optimizer: dict[str, Any] = field(default_factory=lambda: _part("sgd", "torch.optim.SGD"))
    schedule: dict[str, Any] = field(default_factory=lambda: _part("constant"))
    augment: dict[str, Any] = field(default_factory=lambda: _part("none"))
    tracker: dict[str, Any] = field(default_factory=lambda: _part("none"))


def _part(name: str, target: str | None = None) -> dict[str, Any]:
    return {"name": name, "_target_": target}
