"""Build the sections on the papers: a part for each paper, other methods, and the verdicts."""

from collections.abc import Iterator

from cl_runner.report.commands import sweep_commands
from cl_runner.report.document import Choices, Section
from cl_runner.report.groups import Group, partition
from cl_runner.report.papers import tables
from cl_runner.report.papers.beyond import (
    BEYOND,
    baseline_notes,
    compare_beyond,
    compare_extra_methods,
)
from cl_runner.report.papers.items import Item, Paper, published_file, published_papers
from cl_runner.report.papers.openings import opening_section
from cl_runner.report.papers.verdicts import Comparison, misses, without_repeats


def paper_sections(
    groups: list[Group], comparisons: list[Comparison], choices: Choices
) -> Iterator[Section]:
    items: list[Item] = []
    for paper in published_papers():
        chosen = [item for item in paper.items if choices.only in (None, item.name)]
        names = {item.name for item in chosen}
        own = [each for each in comparisons if each.cell.item in names]
        if opening := opening_section(paper, own):
            yield opening
        yield from _item_sections(paper, chosen, own, groups, choices)
        items += chosen
    if choices.only in (None, BEYOND) and (found := compare_beyond(groups)):
        file = published_file(BEYOND)
        notes = [*file["notes"], *baseline_notes(found, comparisons)]
        table = tables.beyond_table(BEYOND, file["title"], found, *notes)
        commands = _commands(BEYOND, found)
        yield Section("Beyond the papers", table.title, [table], commands=commands, brief=[table])
    yield from _verdict_sections(items, comparisons)


def _verdict_sections(items: list[Item], comparisons: list[Comparison]) -> Iterator[Section]:
    with_values = [item for item in items if any(cell.published for cell in item.cells)]
    ran = {each.cell.item for each in comparisons}
    if found := misses(comparisons):
        table = tables.misses_table(found)
        # An abridged report gives each miss and its cause in the paper's own table alone.
        yield Section("Verdicts", table.title, [table], abridged=[])
    if with_runs := [item for item in with_values if item.name in ran]:
        table = tables.tally_table(with_values, comparisons)
        brief = [tables.tally_table(with_runs, comparisons)]
        yield Section("Verdicts", table.title, [table], brief=brief)


def _item_sections(
    paper: Paper,
    items: list[Item],
    comparisons: list[Comparison],
    groups: list[Group],
    choices: Choices,
) -> Iterator[Section]:
    """Yield a section for each of a paper's tables and figures."""
    by_item = partition(comparisons, lambda each: each.cell.item)
    kept = _kept_when_abridged(items, comparisons)
    # Where there are headline rows, their note names the source.
    source = [] if any(each.verdict for each in comparisons) else [f"Source: {paper.source}."]
    for item in items:
        own, extra = by_item.get(item.name, []), list(compare_extra_methods(item, groups))
        shown, brief, abridged, charts = [tables.comparison_table(item, own)], [], [], []
        if own and not item.figures:
            shown.insert(0, tables.layout_table(item, own))
            brief = [tables.comparison_table(item, without_repeats(own), brief=True)]
        if item.name in kept:
            abridged.append(tables.abridged_table(item, kept[item.name]))
        if extra:
            title = f"{item.title}, against the paper's best"
            shown.append(tables.beyond_table(f"{item.name}_guests", title, extra))
            abridged.append(shown[-1])
        drawn = own + extra
        if drawn and choices.figures:
            from cl_runner.report.papers.charts import paper_charts

            charts = list(paper_charts(item, drawn))
        yield Section(
            paper.title if drawn else "Not run",
            item.title,
            shown,
            charts,
            notes=[*source, item.note] if item.note else source,
            commands=_commands(item.name, drawn),
            brief=shown if item.name == choices.only else brief,
            abridged=abridged,
            folded=not drawn,
            has_files=bool(drawn),
        )


def _kept_when_abridged(
    items: list[Item], comparisons: list[Comparison]
) -> dict[str, list[Comparison]]:
    """Choose the comparisons of each item that an abridged report shows.

    Each stands once. An average that two tables print goes to the one that has no single tasks, and
    a single task's figure is kept only if it is a miss.
    """
    with_values = {item.name for item in items if any(cell.published for cell in item.cells)}
    with_tasks = {item.name for item in items if any(cell.task for cell in item.cells)}
    below = misses(comparisons)
    wanted = [each for each in comparisons if not each.cell.task or each in below]
    wanted = [each for each in wanted if each.cell.item in with_values]
    wanted.sort(key=lambda each: each.cell.item in with_tasks)
    return partition(without_repeats(wanted), lambda each: each.cell.item)


def _commands(preset: str, comparisons: list[Comparison]) -> list[str]:
    """Return the command of the whole preset, and then those that made the runs that are shown."""
    made_by = sweep_commands(dict.fromkeys(each.group for each in comparisons))
    return [f"cl-runner experiment={preset}", *made_by]
