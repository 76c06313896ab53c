"""The papers' tables and figures, cell by cell, from the data files in published/."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cl_runner.report.measures import MEASURES, Reader, accuracy_after, show_minutes
from cl_runner.report.settings import read_yaml
from cl_runner.report.stats import Summary
from cl_runner.runs.records import FlatConfig

PUBLISHED = Path(__file__).parents[1] / "published"


@dataclass(frozen=True)
class PublishedCell:
    """One method in one row of a table, or at one point of a figure."""

    item: str  # the name of the experiment preset
    row: str
    method: str
    protocol: str = field(compare=False)
    published: Summary | None = field(compare=False)  # None where the paper prints no value
    metric: str = field(compare=False, repr=False)
    task: int | None = field(compare=False, repr=False)
    read: Reader = field(compare=False, repr=False)
    where: FlatConfig = field(compare=False, repr=False)
    rules: Sequence[Mapping[str, Any]] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Item:
    """A table or a figure."""

    name: str
    source: str
    seeds: int
    cells: list[PublishedCell]
    metric: str
    title: str
    methods: list[str]
    note: str = ""
    methods_as_rows: bool = False
    figures: Sequence[Mapping[str, Any]] = ()
    guests: Sequence[str] = ()  # methods that the paper lacks, shown in its heatmap


def published_file(name: str) -> dict[str, Any]:
    return read_yaml(PUBLISHED / f"{name}.yaml")


@cache
def published_items() -> dict[str, Item]:
    """Those of every file that has `items`, the latest paper first."""
    files = (published_file(path.stem) for path in sorted(PUBLISHED.glob("*.yaml")))
    papers = sorted((file for file in files if "items" in file), key=lambda file: -file["year"])
    return {name: _item(paper, name) for paper in papers for name in paper["items"]}


def all_published_cells() -> list[PublishedCell]:
    return [cell for item in published_items().values() for cell in item.cells]


def _item(paper: Mapping[str, Any], name: str) -> Item:
    item = paper["items"][name]
    metric = item.get("metric", paper["metric"])
    cells = [cell for row in _rows(item) for cell in _cells(paper, name, metric, row)]
    layout = item.keys() & {"title", "methods", "note", "methods_as_rows", "figures", "guests"}
    return Item(
        name, paper["source"], paper["seeds"], cells, metric, **{key: item[key] for key in layout}
    )


def _rows(item: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each row with a name, and a grid as the rows at its points."""
    for row in item["rows"]:
        grid, where = row.get("grid", {}), row.get("where", {})
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            parts = (f"{key.split('.')[-1]} {value}" for key, value in (point or where).items())
            name = f"Task {row['task']}" if "task" in row else ", ".join(parts)
            yield {"name": name, **row, "where": where | point}


def _cells(
    paper: Mapping[str, Any], name: str, metric: str, row: Mapping[str, Any]
) -> Iterator[PublishedCell]:
    item = paper["items"][name]
    protocol_name = row.get("protocol") or item["protocol"]
    protocol = paper["protocols"][protocol_name]
    rules = [*paper.get("rules", ()), *protocol.get("rules", ()), {"fixed": item.get("fixed", {})}]
    task, after_task = row.get("task"), item.get("after_task")
    read = accuracy_after(after_task, task) if task or after_task else MEASURES[metric].read
    values = row.get("values", [None] * len(item["methods"]))
    for method, value in zip(item["methods"], values, strict=True):
        where = {"method.name": method} | protocol["where"] | item.get("where", {}) | row["where"]
        if method in item.get("without_buffer", ()):
            del where["method.buffer_size"]
        published = None if value is None else _parse_value(str(value), paper["seeds"])
        yield PublishedCell(
            name, row["name"], method, protocol_name, published, metric, task, read, where, rules
        )


def _parse_value(text: str, seeds: int) -> Summary:
    mean, _, deviation = text.partition("±")
    return Summary(float(mean), float(deviation) if deviation else None, seeds)


def estimated_cost(cell: PublishedCell) -> str:
    costs = published_file("costs")
    row = "Average" if cell.task else cell.row  # one run fills all the tasks' rows
    seconds = costs["seconds"].get(cell.item, {}).get(row, {}).get(cell.method)
    return "" if seconds is None else f"about {show_minutes(seconds)} a seed on {costs['hardware']}"
