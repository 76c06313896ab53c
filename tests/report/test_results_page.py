"""Each figure in a table of test results comes from its own problem's and method's runs.

The tables are in the README, docs/results.md and outputs/reference/differences.md.

A checker reads one kind of table. For each cell it yields the cell's text and what the reference
runs give: a text, or a list of numbers. Figures in prose and in tables of tuning are not checked.
"""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest

from cl_runner.report.groups import group_runs, partition
from cl_runner.report.measures import MEASURES
from cl_runner.report.papers.beyond import compare_beyond
from cl_runner.report.papers.items import all_published_cells, published_items
from cl_runner.report.papers.placement import fits
from cl_runner.report.papers.tables import beyond_table, comparison_table
from cl_runner.report.papers.verdicts import Verdict, compare, verdicts_by_cell
from cl_runner.runs.reading import read_runs
from tests.report.documented_problems import (
    PROBLEMS,
    VARIANTS,
    added_labels,
    intents,
    online_mnist,
    split_mnist,
)

ROOT = Path(__file__).parents[2]


@cache
def reference_groups():
    groups = group_runs(read_runs([ROOT / "outputs" / "reference"])[0])
    return [group for group in groups if not group.tuned]


@cache
def groups_by_method():
    return partition(reference_groups(), lambda group: group.method)


@cache
def comparisons_by_group():
    return partition(compare(reference_groups()), lambda each: each.group)


def runs_of(problem, name):
    """Find the runs of a method, such as "`cf_ogd`, Adam". Of several settings, most seeds wins."""
    method, variant = re.fullmatch(r"`(\w+)`(?:, )?(.*)", name).groups()
    demands = problem.settings | VARIANTS[variant]
    found = [group for group in groups_by_method()[method] if fits(group.settings, demands)]
    assert found, f"There are no runs of {name} with {demands}."
    most = max(len(group.done) for group in found)
    found = [group for group in found if len(group.done) == most]
    assert len(found) == 1, f"Several settings of {name} have {demands}."
    return found[0]


def is_of(problem, cell):
    return cell.row == problem.row and cell.item.startswith(problem.item)


def published_cells(problem):
    return [cell for cell in all_published_cells() if is_of(problem, cell)]


def papers_figures(problem):
    return {cell.method: cell.published.mean for cell in published_cells(problem) if cell.published}


def papers_best(problem):
    """If a table's best method is not built in, the item's note gives its figure."""
    note = published_items()[published_cells(problem)[0].item].note
    noted = re.findall(r"best figure .* (\d+\.\d+)", note)
    return max(*papers_figures(problem).values(), *map(float, noted))


def summary(group, metric):
    return group.summary(MEASURES[metric].read)


def accuracy(problem, group):
    """Use the same kind of accuracy as the problem's paper."""
    return summary(group, published_cells(problem)[0].metric)


def with_deviation(figure):
    return [figure.mean] if figure.deviation is None else [figure.mean, figure.deviation]


def comparison_of(problem, group):
    (found,) = (each for each in comparisons_by_group()[group] if is_of(problem, each.cell))
    return found


def labels_of(name, method, labels, reported):
    """A row has the labels that the report gives it and those that the docs add, and no others."""
    expected = {*reported.split("; "), *added_labels(name, method)} - {""}
    return "; ".join(sorted(labels.split("; "))), "; ".join(sorted(expected))


def headline_table(header, rows):
    for name, methods, seeds, ours, paper, _ in rows:
        problem = PROBLEMS[name]
        groups = [runs_of(problem, method) for method in methods.split(", ")]
        counts = [len(group.done) for group in groups]
        yield seeds, counts if len(set(counts)) > 1 else counts[:1]
        yield ours, [accuracy(problem, group).mean for group in groups]
        figures = papers_figures(problem)
        theirs = [figures[group.method] for group in groups if group.method in figures]
        yield paper, [*theirs, papers_best(problem)] if "best method" in paper else theirs


def verdict_table(header, rows):
    for name, method, seeds, ours, paper, verdict, labels in rows:
        problem = PROBLEMS[name]
        each = comparison_of(problem, runs_of(problem, method))
        item, published = published_items()[each.cell.item], each.cell.published
        (reported,) = comparison_table(item, [each], brief=True).rows
        yield seeds, [each.ours.seeds]
        yield ours, with_deviation(each.ours)
        yield paper, [published.mean] if published else "–"
        yield verdict, reported[-2].text
        yield labels_of(name, method, labels, reported[-1].text)


def beyond_the_papers(header, rows):
    for name, method, seeds, ours, best, state, labels in rows:
        problem = PROBLEMS[name]
        group = runs_of(problem, method)
        (reported,) = beyond_table("", "", compare_beyond([group])).rows
        yield seeds, [len(group.done)]
        yield ours, with_deviation(accuracy(problem, group))
        yield best, [papers_best(problem)]
        yield state, reported[-2].text
        yield labels_of(name, method, labels, reported[-1].text)


def baselines(header, rows):
    for method, *cells in rows:
        for name, text in zip(header[1:], cells, strict=True):
            if text:
                each = comparison_of(PROBLEMS[name], runs_of(PROBLEMS[name], method))
                assert each.ours.seeds == 3  # The sentence above each table says so.
                yield text, [each.ours.mean, each.cell.published.mean]
                yield text.partition(") ")[2], each.verdict


def equal_widths(header, rows):
    for width, seeds, *cells in rows:
        problem = online_mnist(1000).where({"model.width": int(width.replace(",", ""))})
        usual, _, exception = seeds.partition("; ")  # An example is "3; 5 for `aop`".
        for method, text in zip(header[2:], cells, strict=True):
            figure = accuracy(problem, runs_of(problem, method))
            yield exception if method in exception else usual, [figure.seeds]
            yield text, with_deviation(figure)


def verdict_counts(header, rows):
    every = (each for some in comparisons_by_group().values() for each in some)
    verdicts = verdicts_by_cell(each for each in every if each.cell.item == "cfogd_fig3")
    counts = Counter((f"`{cell.method}`", verdict) for cell, verdict in verdicts.items())
    for method, *cells, _ in rows:
        for verdict, text in zip(header[1:-1], cells, strict=True):
            yield text, [counts.pop((method, verdict), 0)]
    assert not counts, "The table leaves out these verdicts."


def kf_ogd_table(header, rows):
    for name, seeds, ours, forgetting, state, best, _ in rows:
        problem = PROBLEMS[name]
        group = runs_of(problem, "`kf_ogd`")
        yield seeds, [len(group.done)]
        yield ours, with_deviation(accuracy(problem, group))
        yield forgetting, [summary(group, "forgetting").mean]
        yield state, [summary(group, "state_bytes").mean / 1e6]
        yield best, [papers_best(problem)]


def kf_ogd_grid(header, rows):
    for depth, *cells in rows:
        for width, text in zip(header[1:], cells, strict=True):
            problem = split_mnist(int(depth), int(width.removeprefix("Width ")))
            yield text, [accuracy(problem, runs_of(problem, "`kf_ogd`")).mean, papers_best(problem)]


def intents_table(header, rows):
    metrics = ("average_accuracy", "forgetting", "logit_drift")
    for method, _, *cells in rows:
        for scenario, texts in ((header[2], cells[:3]), (header[5], cells[3:])):
            group = runs_of(intents(scenario.strip("`")), method)
            for metric, text in zip(metrics, texts, strict=True):
                if text:
                    yield text, [summary(group, metric).mean]


README, RESULTS, DIFFERENCES = "README.md", "docs/results.md", "outputs/reference/differences.md"
BESIDE_THE_PAPER = "Problem | Method | Seeds | Ours | Paper |"
BESIDE_THE_BEST = "Problem | Method | Seeds | Ours | Paper's best"

# Each entry has a page, the start of a table's header, its checker, and a column of figures.
TABLES = [
    (README, BESIDE_THE_PAPER, headline_table, 3),
    (RESULTS, BESIDE_THE_PAPER, verdict_table, 3),
    (RESULTS, BESIDE_THE_BEST, beyond_the_papers, 3),
    (RESULTS, "Figure 3", verdict_counts, 1),
    (RESULTS, "Method | Encoder", intents_table, 2),
    (DIFFERENCES, BESIDE_THE_PAPER, verdict_table, 3),
    (DIFFERENCES, BESIDE_THE_BEST, beyond_the_papers, 3),
    (DIFFERENCES, "Method | Memory of 100", baselines, 2),
    (DIFFERENCES, "Method | 5 tasks", baselines, 1),
    (DIFFERENCES, "Width | Seeds", equal_widths, 2),
    (DIFFERENCES, "Problem | Seeds | Accuracy", kf_ogd_table, 2),
    (DIFFERENCES, "Depth | Width 20", kf_ogd_grid, 1),
]
# The pages' other tables list the docs, give times, or give the cost of presets.
WITHOUT_ACCURACIES = ["Page |", "Work |", "`experiment=` |"]


def tables_in(page):
    return re.findall(r"(?:^\|.*\n)+", (ROOT / page).read_text("utf-8"), re.MULTILINE)


def read_table(page, start):
    """Join a page's tables whose header starts so. An empty first cell repeats the one above."""
    rows = []
    for table in tables_in(page):
        if table.startswith(f"| {start}"):
            lines = table.splitlines()
            header, _, *body = ([at.strip() for at in line.split("|")[1:-1]] for line in lines)
            rows += body
    assert rows, f"{page} has no table that starts with {start}."
    for above, row in pairwise(rows):
        row[0] = row[0] or above[0]
    return header, rows


def agrees(text, expected):
    """A number agrees if it is the expected one, rounded to the digits that it shows."""
    if isinstance(expected, str):
        return text == expected
    numbers = re.findall(r"\d+(?:\.\d+)?", text)
    return len(numbers) == len(expected) and all(
        abs(float(number) - value) <= 0.5 * 10 ** -len(number.partition(".")[2]) + 1e-9
        for number, value in zip(numbers, expected, strict=True)
    )


def wrong_cells(check, header, rows):
    return [(text, right) for text, right in check(header, rows) if not agrees(text, right)]


@pytest.mark.parametrize(("page", "start", "check", "column"), TABLES)
def test_each_figure_is_that_of_its_own_problem_and_method(page, start, check, column):
    assert wrong_cells(check, *read_table(page, start)) == []


@pytest.mark.parametrize(("page", "start", "check", "column"), TABLES)
def test_swapping_two_neighbouring_figures_is_noticed(page, start, check, column):
    header, rows = read_table(page, start)
    pairs = [(one, other) for one, other in pairwise(rows) if one[column] != other[column]]
    assert pairs
    for one, other in pairs:
        one[column], other[column] = other[column], one[column]
        assert len(wrong_cells(check, header, rows)) >= 2, (one, other)
        one[column], other[column] = other[column], one[column]


@pytest.mark.parametrize("page", [README, RESULTS, DIFFERENCES])
def test_no_table_of_results_goes_unchecked(page):
    starts = [start for each, start, _, _ in TABLES if each == page] + WITHOUT_ACCURACIES
    starts = tuple(f"| {start}" for start in starts)
    assert [table for table in tables_in(page) if not table.startswith(starts)] == []


@pytest.mark.parametrize(
    "labels",
    ["is told the task", "departs from its authors' code", "{}; tuned here"],
)
def test_a_missing_or_wrong_label_is_noticed(labels):
    header, rows = read_table(RESULTS, BESIDE_THE_PAPER)
    row = next(row for row in rows if row[1] == "`trgp`")
    assert not wrong_cells(verdict_table, header, [row])
    assert wrong_cells(verdict_table, header, [[*row[:-1], labels.format(row[-1])]])


def test_a_correct_row_under_another_problem_is_noticed():
    header, rows = read_table(RESULTS, BESIDE_THE_PAPER)
    row = next(row for row in rows if row[:2] == ["Split MNIST", "`sgd`"])
    assert not wrong_cells(verdict_table, header, [row])
    assert wrong_cells(verdict_table, header, [["Permuted MNIST", *row[1:]]])


def test_every_miss_of_the_reference_runs_is_known():
    every = (each for some in comparisons_by_group().values() for each in some)
    misses = [each for each in every if each.verdict == Verdict.BELOW]
    assert misses
    assert [each.cell for each in misses if not each.known_cause] == []
