"""Which published cells a setting falls in, and what keeps it from being compared with them."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from cl_runner.report.groups import partition
from cl_runner.report.naming import show
from cl_runner.report.papers.items import PublishedCell, all_published_cells, published_file
from cl_runner.report.settings import fits
from cl_runner.runs.identity import deciding_settings, spelled_out
from cl_runner.runs.records import FlatConfig, is_number

# Less of these than the paper has is a shortened protocol, rather than another one.
_AMOUNTS = (
    *("train.epochs", "method.iterations", "higher_order_directions"),
    *("scenario.train_per_class", "scenario.num_tasks"),
)
# What another method chooses for itself, when it takes on a paper's problem.
_FREE_TO_RIVALS = ("method.", "train.lr", "train.momentum", "train.batch_size")
_RELEASED_CODE_KEYS = ("fingerprints.method", "fingerprints.model")
_KEY = re.compile(r"{(.+?)}")  # in a remark


class Placement(NamedTuple):
    """Labels and remarks read `kind` or `kind: detail`. Only a label rules out a verdict."""

    cell: PublishedCell
    labels: tuple[str, ...]
    remarks: tuple[str, ...]


def published_cells(
    config: Mapping[str, Any], data: Mapping[str, Any] | None = None
) -> list[Placement]:
    """The cells that a resolved config falls in.

    `data` is the entry of that name in result.json; without it, stand-in data goes unnoticed.
    """
    return place(spelled_out(deciding_settings(config)), data or {})


def place(settings: FlatConfig, data: Mapping[str, Any]) -> list[Placement]:
    placements = []
    for alike in _cells_by_method().get(settings.get("method.name"), []):
        cell = alike[0]
        if settings.get("tune") or not fits(settings, cell.where):
            continue
        if fits(settings, _demands(cell, settings, "where") | dict(cell.where)):
            # A value that the cell itself sets, as a point of a sweep does, is no departure.
            own = {key for key, demand in cell.where.items() if not isinstance(demand, dict)}
            fixed = {k: v for k, v in _demands(cell, settings, "fixed").items() if k not in own}
            placement = _placement(cell, settings, data, fixed)
            placements += [placement._replace(cell=each) for each in alike]
    return placements


def place_rival(
    cell: PublishedCell, settings: FlatConfig, data: Mapping[str, Any]
) -> Placement | None:
    """A setting of any method on the problem of a cell. None if it is on another one."""

    def binding(demands: FlatConfig) -> FlatConfig:
        return {key: each for key, each in demands.items() if not key.startswith(_FREE_TO_RIVALS)}

    if not fits(settings, binding(cell.where)):
        return None
    return _placement(cell, settings, data, binding(_demands(cell, settings, "fixed")))


def is_stand_in(dataset: str, data: Mapping[str, Any]) -> bool:
    official = published_file("datasets").get(dataset, {})
    return any(data.get(key) not in (None, size) for key, size in official.items())


@cache
def _cells_by_method() -> dict[Any, list[list[PublishedCell]]]:
    """Cells that take the same runs, such as a table's tasks, are tested once."""
    alike = partition(all_published_cells(), lambda cell: (cell.item, repr(cell.where)))
    return partition(alike.values(), lambda cells: cells[0].method)


def _applying(cell: PublishedCell, settings: FlatConfig, part: str) -> list[Any]:
    rules = (rule for rule in cell.rules if part in rule)
    return [rule[part] for rule in rules if fits(settings, rule.get("when", {}))]


def _demands(cell: PublishedCell, settings: FlatConfig, part: str) -> dict[str, Any]:
    """Later rules take the place of earlier ones."""
    return {key: each for rule in _applying(cell, settings, part) for key, each in rule.items()}


def _placement(
    cell: PublishedCell, settings: FlatConfig, data: Mapping[str, Any], fixed: FlatConfig
) -> Placement:
    labels = [*_protocol_labels(settings, fixed), *_applying(cell, settings, "label")]
    if is_stand_in(settings["dataset.name"], data):
        labels.append("stand-in data")
    if any(key.endswith("_code") or key in _RELEASED_CODE_KEYS for key in settings):
        labels.append("other code")
    if cell.metric == "training_seconds":
        labels.append("other hardware")
    every = settings.get("method.project_every", 1)
    if every != 1 and not any(
        entry["protocol"] == cell.protocol and fits(settings, entry["where"])
        for entry in published_file("validated_projection")["entries"]
    ):
        labels.append(f"approximate: method.project_every={show(every)}")
    remarks = (
        _KEY.sub(lambda key: show(settings.get(key[1])), remark)
        for remark in _applying(cell, settings, "remark")
    )
    return Placement(cell, tuple(dict.fromkeys(labels)), tuple(remarks))


def _protocol_labels(settings: FlatConfig, fixed: FlatConfig) -> Iterator[str]:
    # Unless a rule says otherwise, a paper has as many tasks as the classes give.
    per_task = settings.get("scenario.classes_per_task")
    classes = published_file("datasets").get(settings["dataset.name"], {}).get("num_classes")
    if classes and isinstance(per_task, int):
        fixed = {"scenario.num_tasks": [math.ceil(classes / per_task), None], **fixed}
    for key, demand in fixed.items():
        value = settings.get(key)
        if fits(settings, {key: demand}):
            continue
        paper = demand[0] if isinstance(demand, list) else demand
        paper = paper.get("at_least", paper) if isinstance(paper, dict) else paper
        less = is_number(value) and (paper is None or (is_number(paper) and value < paper))
        kind = "shortened" if less and key in _AMOUNTS else "other protocol"
        theirs = "all" if paper is None and key in _AMOUNTS else show(paper)
        yield f"{kind}: {key}={show(value)} (paper {theirs})"
