"""Describe a report apart from its file format: what was asked for, and its sections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cl_runner.report.tables import Table

if TYPE_CHECKING:  # Charts need pandas, which a report without figures does not load.
    from cl_runner.report.charts import Chart


@dataclass(frozen=True)
class Choices:
    """The command line's options that shape a report. `cl-report --help` explains them."""

    metric: str = "average_accuracy"
    against: str | None = None
    heatmap: Sequence[str] | None = None
    only: str | None = None
    figures: bool = True
    columns: Sequence[str] | None = None
    deviations: bool = False


@dataclass(frozen=True)
class Section:
    """The tables and charts on one subject, such as one benchmark or one table of a paper.

    Args:
        part: The heading under which it stands, such as "Sweeps".
        title: Its own heading.
        tables: The tables that go into the report's files.
        charts: The charts to draw.
        notes: Remarks in small print on the HTML page and in report.md.
        commands: Command lines that repeat its runs.
        brief: The tables that the terminal shows.
        folded: Whether the HTML page starts with the section closed.
        has_files: False for a section that appears on the HTML page alone.
        summary: Paragraphs that open the section. The terminal prints them before `brief`.
        abridged: The tables that stay in a report.md that has to be shortened. None keeps all.
    """

    part: str
    title: str
    tables: Sequence[Table] = ()
    charts: Sequence["Chart"] = ()
    notes: Sequence[str] = ()
    commands: Sequence[str] = ()
    brief: Sequence[Table] = ()
    folded: bool = False
    has_files: bool = True
    summary: Sequence[str] = ()
    abridged: Sequence[Table] | None = None
