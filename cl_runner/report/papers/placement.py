"""Find the published cells to which a run belongs, and how it departs from their protocol.

A run belongs to a cell by its settings, whichever command made it. These labels make it "not
comparable":

- shortened: It has fewer epochs, iterations, tasks, examples or directions than the paper.
- other protocol: It has another value of a setting that the paper, or its authors' code, fixes.
- other features: It uses our pretrained features, since the paper's network was never released.
- stand-in data: Its data do not have the official sizes, which datasets.yaml lists.
- approximate: Its `method.project_every` is above 1, and validated_projection.yaml lacks it.
- other code: It uses a user's own method or model, or an edited cl_runner.
- other hardware: The figure is a time.
- diverged: Some seeds diverged. The others flatter the setting, so only "below" still counts.
"""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from cl_runner.report.groups import partition
from cl_runner.report.naming import show
from cl_runner.report.papers.items import PublishedCell, all_published_cells, published_file
from cl_runner.runs.identity import deciding_settings, spelled_out
from cl_runner.runs.records import FlatConfig, is_number

# A run that has less of these than the paper is labelled "shortened", and not "other protocol".
_AMOUNTS = (
    *("train.epochs", "method.iterations", "higher_order_directions"),
    *("scenario.train_per_class", "scenario.num_tasks"),
)
# A method that the paper lacks may choose these for itself.
_FREE_KEYS = ("method.", "train.lr", "train.momentum", "train.batch_size")
# Runs of release 0.1.0 record a user's code under these keys.
_RELEASED_CODE_KEYS = ("fingerprints.method", "fingerprints.model")
_PLACEHOLDER = re.compile(r"{(.+?)}")  # A remark may quote a setting, as in {method.alpha}.


class Placement(NamedTuple):
    """A cell to which a run belongs, with the run's departures from the paper.

    A label, such as "shortened: train.epochs=5 (paper 500)", rules out a verdict. A remark, such
    as "our solver", does not. Each has the form `kind` or `kind: detail`.
    """

    cell: PublishedCell
    labels: tuple[str, ...]
    remarks: tuple[str, ...]


def fits(settings: FlatConfig, demands: FlatConfig) -> bool:
    """Say whether the settings meet every demand in a `where`, `when` or `fixed` of published/."""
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


def published_cells(
    config: Mapping[str, Any], data: Mapping[str, Any] | None = None
) -> list[Placement]:
    """Return the cells to which a run with this resolved config belongs.

    `data` is the entry of that name in result.json. Without it, no run is labelled "stand-in data".
    """
    return place(spelled_out(deciding_settings(config)), data or {})


def place(settings: FlatConfig, data: Mapping[str, Any]) -> list[Placement]:
    """Return the cells to which a run with these flat settings belongs."""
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


def place_any_method(
    cell: PublishedCell, settings: FlatConfig, data: Mapping[str, Any]
) -> Placement | None:
    """Place a run of any method in a cell. Return None if it ran on another problem."""

    def binding(demands: FlatConfig) -> FlatConfig:
        return {key: each for key, each in demands.items() if not key.startswith(_FREE_KEYS)}

    if not fits(settings, binding(cell.where)):
        return None
    return _placement(cell, settings, data, binding(_demands(cell, settings, "fixed")))


def is_stand_in(dataset: str, data: Mapping[str, Any]) -> bool:
    """Say whether data have the name of a standard data set, but not its official sizes."""
    official = published_file("datasets").get(dataset, {})
    return any(data.get(key) not in (None, size) for key, size in official.items())


@cache
def _cells_by_method() -> dict[Any, list[list[PublishedCell]]]:
    """Index the cells by method. Cells that take the same runs share a list, to be tested once."""
    alike = partition(all_published_cells(), lambda cell: (cell.item, repr(cell.where)))
    return partition(alike.values(), lambda cells: cells[0].method)


def applying(cell: PublishedCell, settings: FlatConfig, part: str) -> list[Any]:
    """Return the entry `part`, such as "label", of each rule whose `when` the settings meet."""
    rules = (rule for rule in cell.rules if part in rule)
    return [rule[part] for rule in rules if fits(settings, rule.get("when", {}))]


def _demands(cell: PublishedCell, settings: FlatConfig, part: str) -> dict[str, Any]:
    """Merge the `where` or `fixed` of the rules that apply. A later rule wins."""
    return {key: each for rule in applying(cell, settings, part) for key, each in rule.items()}


def _placement(
    cell: PublishedCell, settings: FlatConfig, data: Mapping[str, Any], fixed: FlatConfig
) -> Placement:
    labels = [*_protocol_labels(settings, fixed), *applying(cell, settings, "label")]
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
        _PLACEHOLDER.sub(lambda key: show(settings.get(key[1])), remark)
        for remark in applying(cell, settings, "remark")
    )
    return Placement(cell, tuple(dict.fromkeys(labels)), tuple(remarks))


def _protocol_labels(settings: FlatConfig, fixed: FlatConfig) -> Iterator[str]:
    """Yield a label for each setting that differs from the value that the paper fixes."""
    # Unless a rule says otherwise, a paper has as many tasks as the classes give.
    per_task = settings.get("scenario.classes_per_task")
    classes = published_file("datasets").get(settings["dataset.name"], {}).get("num_classes")
    if classes and isinstance(per_task, int):
        fixed = {"scenario.num_tasks": [math.ceil(classes / per_task), None], **fixed}
    for key, demand in fixed.items():
        value: Any = settings.get(key)
        if fits(settings, {key: demand}):
            continue
        paper = demand[0] if isinstance(demand, list) else demand
        if isinstance(paper, dict):
            paper = paper.get("at_least", paper)
        kind, papers_text = "other protocol", show(paper)
        if key in _AMOUNTS:
            if paper is None:
                paper, papers_text = math.inf, "all"
            if is_number(value) and isinstance(paper, int | float) and value < paper:
                kind = "shortened"
        yield f"{kind}: {key}={show(value)} (paper {papers_text})"
