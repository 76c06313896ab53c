"""The docs' tables of results say what the report computes from the reference runs."""

import re
from collections import Counter
from pathlib import Path

import pytest

from cl_runner.report.groups import group_runs
from cl_runner.report.papers.beyond import challenges
from cl_runner.report.papers.items import published_items
from cl_runner.report.papers.tables import beyond_table, comparison_table
from cl_runner.report.papers.verdicts import Verdict, compare, verdicts_by_cell
from cl_runner.runs.reading import read_runs

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def groups():
    return group_runs(read_runs([ROOT / "outputs" / "reference"])[0])


@pytest.fixture(scope="module")
def comparisons(groups):
    return [each for each in compare(groups) if each.ours and not each.cell.task]


def page_rows(*heading, name="results.md"):
    """The rows of the page's tables whose heading starts so, with a bare name for the method."""
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    rows = []
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        table = re.sub(r"`(\w+)`[^|]*", r"\1", table)
        header, _, *body = (
            [at.strip() for at in row.split("|")[1:-1]] for row in table.splitlines()
        )
        rows += body * (header[: len(heading)] == list(heading))
    assert rows
    return rows


def as_on_the_page(table):
    """From the method on, less the difference and the paper's deviation."""
    for _, method, seeds, ours, paper, _, *rest in ([c.text for c in row] for row in table.rows):
        yield [re.match(r"\w+", method)[0], seeds, ours, paper.partition(" ")[0], *rest]


@pytest.mark.parametrize("page", ["results.md", "later-methods.md"])
def test_each_row_has_the_reports_figures_verdict_and_labels(page, comparisons):
    computed = []
    for name, item in published_items().items():
        own = [each for each in comparisons if each.cell.item == name]
        computed += as_on_the_page(comparison_table(item, own, brief=True))
    rows = page_rows("Problem", "Method", "Seeds", "Ours", "Paper", "Verdict", "Labels", name=page)
    assert [row for row in rows if row[1:] not in computed] == []


def test_so_has_each_row_beyond_the_papers(groups):
    computed = list(as_on_the_page(beyond_table("", "", challenges(groups))))
    rows = page_rows("Problem", "Method", "Seeds", "Ours", "Paper's best", "State", "Labels")
    assert [row for row in rows if row[1:] not in computed] == []


@pytest.mark.parametrize("column", ["Memory of 100", "5 tasks"])
def test_so_has_each_cell_of_the_baselines(comparisons, column):
    computed = {
        (each.group.method, f"{each.ours.mean:.1f} ({each.cell.published.mean:.1f}) {each.verdict}")
        for each in comparisons
        if each.verdict and each.ours.seeds == 3 and not each.labels
    }
    rows = page_rows("Method", column)
    assert {(name, cell) for name, *cells in rows for cell in cells if cell} <= computed


def test_the_heatmaps_verdicts_are_counted_as_in_the_report(comparisons):
    verdicts = verdicts_by_cell(each for each in comparisons if each.cell.item == "cfogd_fig3")
    columns = ["matches", "above", "below", "too noisy to tell", "not comparable"]
    stated = {
        (method, verdict): int(count)
        for method, *counts, _ in page_rows("Figure 3", *columns)
        for verdict, count in zip(columns, counts, strict=True)
    }
    assert Counter(stated) == Counter((cell.method, verdict) for cell, verdict in verdicts.items())


def test_every_miss_of_the_reference_runs_is_known(groups):
    misses = [each for each in compare(groups) if each.verdict == Verdict.BELOW]
    assert misses
    assert [each.cell for each in misses if not each.known_cause] == []
