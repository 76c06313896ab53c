"""Format a table as terminal text, Markdown and CSV."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Sequence

from cl_runner.report.stats import Summary
from cl_runner.report.tables import Cell, Table, printable

_NOTE_WIDTH = 100
# An underscore inside a word is no emphasis, and cf_ogd reads better than cf\_ogd.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+]")


def as_text(table: Table) -> str:
    starred = [any(cell.best for cell in column) for column in zip(*table.rows, strict=True)]
    rows_of_cells = [[Cell(title) for title in table.header], *table.rows]
    grid = [list(map(_text_cell, row, starred)) for row in rows_of_cells]
    header, *rows = ("  ".join(row).rstrip() for row in _aligned(table, grid))
    rule = "-" * max(map(len, [header, *rows]))
    notes = wrapped(table.caption("*"))
    return "\n".join([printable(table.title), header, rule, *rows, *notes]) + "\n"


def wrapped(text: str) -> list[str]:
    """Break a paragraph into lines for the terminal."""
    text = printable(text)
    return textwrap.wrap(text, _NOTE_WIDTH, break_on_hyphens=False, break_long_words=False)


def as_markdown(table: Table, aligned: bool = True) -> str:
    """Return a table under its title. `aligned` pads the cells, for reading as plain text."""
    grid = [
        [escape_markdown(title) for title in table.header],
        ["--:" if numeric else ":--" for numeric in table.numeric],
        *([_markdown_cell(cell) for cell in row] for row in table.rows),
    ]
    lines = [f"| {' | '.join(row)} |" for row in (_aligned(table, grid) if aligned else grid)]
    notes = escape_markdown(table.caption())
    blocks = [f"### {escape_markdown(table.title)}", "\n".join(lines), notes]
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))


def as_csv(table: Table) -> str:
    """Write unrounded numbers. A mean, its deviation and its seed count get a column each."""
    columns: list[list[object]] = []
    for numeric, heading, *cells in zip(table.numeric, table.header, *table.rows, strict=True):
        title = heading + max(cell.unit for cell in cells)
        if any(isinstance(cell.value, Summary) for cell in cells):
            for part, suffix in (("mean", ""), ("deviation", " deviation"), ("seeds", " seeds")):
                columns.append([title + suffix, *(getattr(c.value, part, None) for c in cells)])
        elif numeric:
            columns.append([title, *(cell.value for cell in cells)])
        else:
            columns.append([title, *(cell.text for cell in cells)])
        if any(cell.remark for cell in cells):
            columns.append([f"{title} detail", *(cell.remark for cell in cells)])
    return csv_text(zip(*columns, strict=True))


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_field, row) for row in rows)
    return text.getvalue()


def _csv_field(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.12g}"
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + printable(value)  # Otherwise a spreadsheet would run the text as a formula.
    return printable(value)


def _text_cell(cell: Cell, column_has_star: bool) -> str:
    text = printable(cell.text)
    if cell.best:
        return f"{text} *"
    return f"{text}  " if column_has_star else text  # The spaces keep the digits aligned.


def _markdown_cell(cell: Cell) -> str:
    text = cell.text if cell.value is not None else escape_markdown(cell.text)
    return f"**{text}**" if cell.best else text


def _aligned(table: Table, grid: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    pads = [str.rjust if numeric else str.ljust for numeric in table.numeric]
    return [
        [pad(text, width) for text, pad, width in zip(row, pads, widths, strict=True)]
        for row in grid
    ]
