"""Compare methods that a paper lacks with its best figure on the same problem."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cl_runner.report.groups import Group, partition
from cl_runner.report.measures import MEASURES
from cl_runner.report.naming import counted
from cl_runner.report.papers.items import Item, all_published_cells, published_file
from cl_runner.report.papers.placement import place
from cl_runner.report.papers.verdicts import Comparison, compare_any_method

BEYOND = "beyond"


def compare_beyond(groups: Sequence[Group]) -> list[Comparison]:
    """Compare groups with the best published figure on each problem of beyond.yaml.

    A group is left out if it stores examples, or if it reproduces a published cell exactly.
    """
    candidates = [
        group
        for group in groups
        if not group.stores_raw_data
        and all(each.labels for each in place(group.settings, group.runs[0].data))
    ]
    cells = {(cell.item, cell.row, cell.method): cell for cell in all_published_cells()}
    found: list[Comparison] = []
    for row in published_file(BEYOND)["rows"]:
        best = cells[row["best"]["item"], row["best"]["row"], row["best"]["method"]]
        problem = replace(best, row=row["name"], rules=[*best.rules, *row.get("rules", ())])
        found += compare_any_method(problem, candidates)
    return found


def baseline_notes(found: Sequence[Comparison], comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Warn where a lead over the paper's best is no larger than our sgd's lead over the paper's.

    `found` is from `compare_beyond`, and `comparisons` are those with the papers' own cells.
    """
    for row in published_file(BEYOND)["rows"]:
        cell = row["best"]["item"], row["best"]["row"], "sgd"
        baselines = [
            each
            for each in comparisons
            if (each.cell.item, each.cell.row, each.cell.method) == cell and not each.labels
        ]
        if not baselines:
            continue
        sgd = min(baselines, key=Comparison.distance)
        offset = sgd.difference or 0
        if any(
            0 < (each.difference or 0) <= offset for each in found if each.cell.row == row["name"]
        ):
            yield (
                f"On {row['name']}, our sgd is already {offset:.1f} points above the paper's "
                f"({counted(len(sgd.group.done), 'seed')}), so a smaller difference shows no lead."
            )


def compare_extra_methods(item: Item, groups: Sequence[Group]) -> Iterator[Comparison]:
    """Compare each of an item's extra methods with the paper's best figure in each row."""
    candidates = [group for group in groups if group.method in item.extra_methods]
    for cells in partition(item.cells, lambda cell: cell.row).values():
        if published := {cell: cell.published for cell in cells if cell.published}:
            best = max(published, key=lambda cell: MEASURES[item.metric].merit(published[cell]))
            yield from compare_any_method(best, candidates)
