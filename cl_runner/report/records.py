"""Runs that differ only in their seed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from cl_runner.report.stats import Summary, summarize
from cl_runner.runs.records import FlatConfig, Run

Element = TypeVar("Element")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Group:
    """The runs of one setting. These, and no others, are ever averaged."""

    runs: tuple[Run, ...]

    @property
    def settings(self) -> FlatConfig:
        return self.runs[0].shared_settings

    @property
    def method(self) -> str:
        return self.settings["method.name"]

    @property
    def tuned(self) -> bool:
        """Whether the runs were scored on validation data."""
        return bool(self.settings.get("tune"))

    @cached_property
    def done(self) -> list[Run]:
        return [run for run in self.runs if run.done]

    @property
    def diverged(self) -> int:
        return len(self.runs) - len(self.done)

    @property
    def num_tasks(self) -> int:
        return max(len(run.result.get("test_sizes") or []) for run in self.runs)

    @property
    def stores_raw_data(self) -> bool:
        return any(run.result.get("stores_raw_data") for run in self.runs)

    def summary(self, read: Callable[[Run], float | None]) -> Summary | None:
        return summarize(map(read, self.done))


def group_runs(runs: Iterable[Run]) -> list[Group]:
    by_setting = partition(sorted(runs, key=lambda run: run.seed), lambda run: run.group_key)
    return [Group(tuple(members)) for members in by_setting.values()]


def partition(
    elements: Iterable[Element], key: Callable[[Element], Key]
) -> dict[Key, list[Element]]:
    parts = defaultdict(list)
    for element in elements:
        parts[key(element)].append(element)
    return dict(parts)
