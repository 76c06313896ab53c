"""Read the papers' tables and figures from published/.

To add a paper, write a preset such as conf/experiment/new_table.yaml, and a file in published/:

```yaml
source: Authors, title, venue
year: 2030
seeds: 5
metric: average_accuracy
protocols:
  sample:
    where: {dataset.name: mnist_sample, scenario.name: task_il}
    rules: [{fixed: {train.epochs: 10}}]
items:
  new_table:
    title: New Table 1
    protocol: sample
    methods: [sgd, ewc]
    rows: [{name: Sample, values: [70.1 ± 0.5, 90]}]
```

An item is a table or a figure, and is named after the preset that fills it. These keys are known:

- `where` is what a run must meet to fall in a cell. A protocol, an item, a row and a rule may each
  have one. A demand in it is a value, a list of values, `{at_least: N}` or `{other_than: [...]}`.
- `fixed` is what a run must meet to go without a label. Of two rules, the later wins.
- A rule applies to the runs that meet its `when`. Its `label` rules out a verdict, its `remark`
  only stands in the row, and its `note` stands below the table. A `gist` gives the note in a few
  words, for the headline rows and an abridged report.md.
- A row's `task` reads one task's accuracy, and its `grid` stands for a grid of settings.
- An item's `figures` are its curves, bars or heatmaps. Its `guests` are methods that the paper
  lacks, which the heatmap shows too. Its `without_buffer` lists the methods that have no memory.
- The paper's `title` heads its part of the report, and `about` says what the paper claims. It must
  say nothing of our results, since anyone's runs may follow it.
- The paper's `headline` names its own `method`, the `rival` that it claims to beat, and the
  `methods` and `problems` of its headline rows. A problem is given as an item and a row.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cl_runner.report.defaults import read_yaml
from cl_runner.report.measures import MEASURES, Reader, accuracy_after, show_minutes
from cl_runner.report.stats import Summary
from cl_runner.runs.records import FlatConfig

PUBLISHED = Path(__file__).parents[1] / "published"


@dataclass(frozen=True)
class PublishedCell:
    """One method in one row of a paper's table, or at one point of its figure.

    Args:
        item: The name of the table or figure, which is also the name of its experiment preset.
        row: The name of the row or point.
        method: The method's name.
        title: The row's name as it applies to this method, which may have no memory.
        protocol: The name of the paper's protocol for this row.
        published: The paper's value, or None if the paper prints none.
        metric: The metric of that value, as a key of `MEASURES`.
        task: The task whose accuracy the cell holds, or None if it covers all tasks.
        read: A function that returns a run's value for this cell.
        where: The settings that a run needs in order to belong to this cell.
        rules: The paper's protocol, from which a run in the cell may depart.
    """

    item: str
    row: str
    method: str
    title: str = field(compare=False)
    protocol: str = field(compare=False)
    published: Summary | None = field(compare=False)
    metric: str = field(compare=False, repr=False)
    task: int | None = field(compare=False, repr=False)
    read: Reader = field(compare=False, repr=False)
    where: FlatConfig = field(compare=False, repr=False)
    rules: Sequence[Mapping[str, Any]] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Item:
    """A table or a figure of a paper."""

    name: str
    seeds: int
    cells: list[PublishedCell]
    metric: str
    title: str
    methods: list[str]
    note: str = ""
    methods_as_rows: bool = False
    figures: Sequence[Mapping[str, Any]] = ()
    extra_methods: Sequence[str] = ()  # The paper lacks these, but its heatmap shows them too.

    @property
    def short_title(self) -> str:
        return self.title.partition(":")[0]


@dataclass(frozen=True)
class Paper:
    """A paper. `headline` maps each of its headline cells to the name of its problem."""

    name: str  # The name of its file in published/.
    title: str
    source: str
    about: str
    items: list[Item]
    headline: dict[PublishedCell, str]
    method: str
    rival: str


def published_file(name: str) -> dict[str, Any]:
    return read_yaml(PUBLISHED / f"{name}.yaml")


@cache
def published_papers() -> list[Paper]:
    """Return every paper, with the latest first."""
    files = {path.stem: published_file(path.stem) for path in sorted(PUBLISHED.glob("*.yaml"))}
    names = sorted(
        (name for name in files if "items" in files[name]), key=lambda name: -files[name]["year"]
    )
    return [_paper(name, files[name]) for name in names]


def published_items() -> dict[str, Item]:
    """Return every paper's tables and figures by name."""
    return {item.name: item for paper in published_papers() for item in paper.items}


def all_published_cells() -> list[PublishedCell]:
    return [cell for item in published_items().values() for cell in item.cells]


def _paper(name: str, file: Mapping[str, Any]) -> Paper:
    items = [_item(file, item) for item in file["items"]]
    cells = {(cell.item, cell.row, cell.method): cell for item in items for cell in item.cells}
    headline = file.get("headline", {})
    problems = {
        cells[item, row, method]: problem
        for problem, (item, row) in headline.get("problems", {}).items()
        for method in headline["methods"]
        if (item, row, method) in cells
    }
    title, about = file.get("title", file["source"]), file.get("about", "")
    contest = headline.get("method", ""), headline.get("rival", "")
    return Paper(name, title, file["source"], about, items, problems, *contest)


def _item(paper: Mapping[str, Any], name: str) -> Item:
    item = paper["items"][name]
    metric = item.get("metric", paper["metric"])
    cells = [cell for row in _rows(item) for cell in _cells(paper, name, metric, row)]
    keys = item.keys() & {"title", "methods", "note", "methods_as_rows", "figures"}
    layout = {key: item[key] for key in keys} | {"extra_methods": item.get("guests", ())}
    return Item(name, paper["seeds"], cells, metric, **layout)


def _rows(item: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield an item's rows, each with a name. A row with a `grid` gives one row for each point."""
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
        title = row["name"]
        if method in item.get("without_buffer", ()):
            title = title.replace(f"B={where.pop('method.buffer_size')}", "no memory")
        published = None if value is None else _parse_value(str(value), paper["seeds"])
        names = name, row["name"], method, title, protocol_name
        yield PublishedCell(*names, published, metric, task, read, where, rules)


def _parse_value(text: str, seeds: int) -> Summary:
    mean, _, deviation = text.partition("±")
    return Summary(float(mean), float(deviation) if deviation else None, seeds)


def estimated_cost(cell: PublishedCell) -> str:
    """Say how long one seed of this cell takes, or return "" if that is not known."""
    costs = published_file("costs")
    row = "Average" if cell.task else cell.row  # One run fills the rows of all tasks.
    seconds = costs["seconds"].get(cell.item, {}).get(row, {}).get(cell.method)
    return "" if seconds is None else f"about {show_minutes(seconds)} a seed on {costs['hardware']}"
