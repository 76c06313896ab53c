"""Methods that a paper lacks, against the best figure that it has on the same problem."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cl_runner.report.groups import Group, partition
from cl_runner.report.measures import MEASURES
from cl_runner.report.papers.items import Item, all_published_cells, published_file
from cl_runner.report.papers.placement import place
from cl_runner.report.papers.verdicts import Comparison, compare_rivals

BEYOND = "beyond"


def challenges(groups: Sequence[Group]) -> list[Comparison]:
    """On the problems of beyond.yaml, each setting that stores no examples and is no paper's."""
    entered = [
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
        found += compare_rivals(problem, entered)
    return found


def guests(item: Item, groups: Sequence[Group]) -> Iterator[Comparison]:
    """The item's guest methods, each against the paper's best in each row."""
    invited = [group for group in groups if group.method in item.guests]
    for cells in partition(item.cells, lambda cell: cell.row).values():
        if published := {cell: cell.published for cell in cells if cell.published}:
            best = max(published, key=lambda cell: MEASURES[item.metric].merit(published[cell]))
            yield from compare_rivals(best, invited)
