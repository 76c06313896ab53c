"""Which published cells a setting falls in, and what keeps it from being compared with them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from cl_runner.report.naming import show
from cl_runner.report.papers import PublishedCell, all_published_cells, published_file
from cl_runner.report.records import partition
from cl_runner.runs import deciding_settings
from cl_runner.runs.records import FlatConfig, is_number

# Less of these than the paper has is a shortened protocol, rather than another one.
_AMOUNTS = (
    *("train.epochs", "method.iterations", "higher_order_directions"),
    *("scenario.train_per_class", "scenario.num_tasks"),
)
# What another method chooses for itself, when it takes on a paper's problem.
_FREE_TO_RIVALS = ("method.", "train.lr", "train.momentum", "train.batch_size")


@dataclass(frozen=True)
class Placement:
    """A label reads `kind` or `kind: detail`. A setting with a label gets no verdict."""

    cell: PublishedCell
    labels: tuple[str, ...]


def published_cells(
    config: Mapping[str, Any], data: Mapping[str, Any] | None = None
) -> list[Placement]:
    """The cells that a resolved config falls in, each with its labels.

    `data` is the entry of that name in result.json; without it, stand-in data goes unnoticed.
    """
    return place(deciding_settings(config), data or {})


def place(settings: FlatConfig, data: Mapping[str, Any]) -> list[Placement]:
    if settings.get("tune"):
        return []
    placements = []
    for alike in _cells_by_method().get(settings.get("method.name"), []):
        cell = alike[0]
        if not _fits(settings, cell.where):
            continue
        where = _demands(cell, settings, "where") | dict(cell.where)
        if _fits(settings, where):
            fixed = _demands(cell, settings, "fixed")
            # A value that the cell itself sets, as a point of a sweep does, is no departure.
            own = {key for key, demand in cell.where.items() if not isinstance(demand, dict)}
            fixed = {key: value for key, value in fixed.items() if key not in own}
            labels = (*_protocol_labels(settings, fixed), *_other_labels(cell, settings, data))
            placements += [Placement(each, labels) for each in alike]
    return placements


def rival_labels(
    cell: PublishedCell, settings: FlatConfig, data: Mapping[str, Any]
) -> tuple[str, ...] | None:
    """How a setting of any method departs from a cell's problem. None if it is on another one."""

    def binding(demands: FlatConfig) -> FlatConfig:
        return {key: each for key, each in demands.items() if not key.startswith(_FREE_TO_RIVALS)}

    if not _fits(settings, binding(cell.where)):
        return None
    fixed = binding(_demands(cell, settings, "fixed"))
    return (*_protocol_labels(settings, fixed), *_other_labels(cell, settings, data))


def is_stand_in(dataset: str, data: Mapping[str, Any]) -> bool:
    official = published_file("datasets").get(dataset, {})
    return any(data.get(key) not in (None, size) for key, size in official.items())


@cache
def _cells_by_method() -> dict[Any, list[list[PublishedCell]]]:
    """Cells that take the same runs, such as a table's tasks, are tested once."""
    alike = partition(all_published_cells(), lambda cell: (cell.item, repr(cell.where)))
    return partition(alike.values(), lambda cells: cells[0].method)


def _demands(cell: PublishedCell, settings: FlatConfig, part: str) -> dict[str, Any]:
    """Later rules take the place of earlier ones."""
    demands: dict[str, Any] = {}
    for rule in cell.rules:
        if part in rule and _fits(settings, rule.get("when", {})):
            demands |= rule[part]
    return demands


def _fits(settings: FlatConfig, demands: FlatConfig) -> bool:
    return all(_meets(settings.get(key), demand) for key, demand in demands.items())


def _meets(value: Any, demand: Any) -> bool:
    match demand:
        case list():
            return value in demand
        case {"at_least": least}:
            return is_number(value) and value >= least
        case {"other_than": excluded}:
            return value not in excluded
    return value == demand


def _protocol_labels(settings: FlatConfig, fixed: FlatConfig) -> Iterator[str]:
    for key, demand in (_all_tasks(settings) | dict(fixed)).items():
        value = settings.get(key)
        if _meets(value, demand):
            continue
        paper = demand[0] if isinstance(demand, list) else demand
        paper = paper["at_least"] if isinstance(paper, dict) else paper
        less = key in _AMOUNTS and is_number(value) and (paper is None or value < paper)
        kind = "shortened" if less else "other protocol"
        yield f"{kind}: {key}={show(value)} (paper {show(paper)})"


def _all_tasks(settings: FlatConfig) -> dict[str, Any]:
    """Both papers split a data set into as many tasks as its classes give."""
    per_task = settings.get("scenario.classes_per_task")
    if per_task is None:
        return {}
    classes = published_file("datasets")[settings["dataset.name"]]["num_classes"]
    return {"scenario.num_tasks": [math.ceil(classes / per_task), None]}


def _other_labels(
    cell: PublishedCell, settings: FlatConfig, data: Mapping[str, Any]
) -> Iterator[str]:
    dataset = settings["dataset.name"]
    if dataset.endswith("_features") or "dataset.backbone" in settings:
        yield "other features"
    if is_stand_in(dataset, data):
        yield "stand-in data"
    if "fingerprints.method" in settings or "fingerprints.model" in settings:
        yield "other code"
    if cell.metric == "training_seconds":
        yield "other hardware"
    every = settings.get("method.project_every", 1)
    if every != 1 and not any(
        entry["protocol"] == cell.protocol and _fits(settings, entry["where"])
        for entry in published_file("validated_projection")["entries"]
    ):
        yield f"approximate: method.project_every={show(every)}"
