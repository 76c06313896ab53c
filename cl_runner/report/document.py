"""What a report holds, apart from any format. All strings here are plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cl_runner.report.groups import Group
from cl_runner.report.stats import Summary

if TYPE_CHECKING:
    from cl_runner.report.charts import Chart

MISSING = "–"
SPREAD_NOTE = "Mean ± sample deviation over seeds."


@dataclass(frozen=True)
class Choices:
    """What the command line asks of a report."""

    metric: str = "average_accuracy"
    against: str | None = None
    heatmap: Sequence[str] | None = None
    only: str | None = None
    figures: bool = True  # without them, neither pandas nor matplotlib is loaded


@dataclass(frozen=True)
class Cell:
    text: str
    value: Summary | float | None = None  # unrounded, for CSV
    best: bool = False
    remark: str = ""  # what a mark or a gap in the text stands for
    unit: str = ""  # of the value, where the column's heading has none
    aside: str = ""  # a small second line, on the page alone
    verdict: str | None = None  # colours it there


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: Sequence[str] = ()

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        columns = zip(*self.rows, strict=True)
        filled = ([cell for cell in column if cell.text != MISSING] for column in columns)
        return [not cells or any(cell.value is not None for cell in cells) for cells in filled]

    def caption(self, best: str = "Bold:") -> str:
        marked = any(cell.best for row in self.rows for cell in row)
        return " ".join([*[f"{best} best beyond the seeds' noise."] * marked, *self.notes])


@dataclass(frozen=True)
class Section:
    part: str  # the heading that it stands under
    title: str
    tables: Sequence[Table] = ()
    charts: Sequence["Chart"] = ()
    notes: Sequence[str] = ()
    commands: Sequence[str] = ()
    brief: Sequence[Table] = ()  # what the terminal shows of it
    folded: bool = False
    has_files: bool = True


def number_cell(value: float | None, number_format: str) -> Cell:
    return Cell(MISSING) if value is None else Cell(format(value, number_format), value)


def seeds_cell(group: Group) -> Cell:
    """Each order of a seed counts as a seed."""
    count, orders = len(group.done), len(group.orders)
    parts = [f"over {orders} orders"] * (orders > 1)
    remark = ", ".join(parts + [f"+{group.diverged} diverged"] * bool(group.diverged))
    return Cell(f"{count} ({remark})" if remark else str(count), count, remark=remark)


def printable(text: str) -> str:
    """Spell out line breaks, escape codes and undecodable bytes, which no format can hold."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
