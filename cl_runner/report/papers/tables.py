"""Build the tables that set our figures beside a paper's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from cl_runner.report.groups import partition
from cl_runner.report.measures import MEASURES
from cl_runner.report.naming import Naming, changes_note, method_order, raw_data_notes, variant
from cl_runner.report.papers.items import (
    Item,
    Paper,
    PublishedCell,
    estimated_cost,
    published_items,
)
from cl_runner.report.papers.verdicts import (
    RULE,
    Comparison,
    Verdict,
    counted_cells,
    kinds,
    verdicts_by_cell,
)
from cl_runner.report.tables import MISSING, SPREAD_NOTE, Cell, Table, number_cell, seeds_cell

LABEL_MARK = "‡"
NOT_RUN = "not run"

_COMPARED = ["Method", "Seeds", "Ours", "Paper", "Difference"]
_MOST_DEPARTURES_NOTED = 10


def representatives(comparisons: Iterable[Comparison]) -> dict[str, list[Comparison]]:
    """Choose the group closest to the paper's protocol for each cell and variant of a method.

    The result's keys are headings, such as "cf_ogd solver=power (our solver)".
    """
    places = partition(comparisons, lambda each: (each.cell, variant(each.group))).values()
    chosen = [min(candidates, key=Comparison.distance) for candidates in places]
    chosen.sort(key=lambda each: (method_order(each.group.method), variant(each.group)))
    lines = {}
    for name, line in partition(chosen, lambda each: variant(each.group)).items():
        counts = Counter(kind for each in line for kind in kinds(each.remarks))
        remarks = ", ".join(
            f"partly {kind}" if count < len(line) else kind for kind, count in counts.items()
        )
        lines[f"{name} ({remarks})" if remarks else name] = line
    return lines


def mark_notes(comparisons: Sequence[Comparison]) -> list[str]:
    """Explain the marks that follow these comparisons' names and figures."""
    found = kinds(label for each in comparisons for label in each.labels)
    notes = [f"{LABEL_MARK} not as in the paper: {', '.join(found)}."] if found else []
    return [*raw_data_notes(each.group for each in comparisons), *notes]


def settings_notes(comparisons: Sequence[Comparison], in_rows: bool = False) -> list[str]:
    """Describe the settings that differ from the paper's or the defaults, if no row shows them.

    `in_rows` means that each row's name already lists its changed settings.
    """
    changed, departing = {}, defaultdict(list)
    for each in sorted(comparisons, key=lambda each: method_order(each.group.method)):
        shown = Naming([[each.group]]).keys_in_name(each.group, full=True) if in_rows else ()
        changed[each.group] = each.group.changed_keys - {*_keys_of_cell(each), *shown}
        for label in each.labels:
            if "(paper " in label:
                departing[label.partition(": ")[2]].append(each.group.method)
    parts = [f"{what} for {', '.join(dict.fromkeys(users))}" for what, users in departing.items()]
    text = "; ".join(parts[:_MOST_DEPARTURES_NOTED])
    if len(parts) > _MOST_DEPARTURES_NOTED:
        text += " and more; see the CSV file"
    notes = [f"Not as in the paper: {text}."] if parts else []
    return [*_rule_notes(comparisons), *notes, *changes_note(changed)]


def _rule_notes(comparisons: Iterable[Comparison]) -> list[str]:
    return list(dict.fromkeys(note for each in comparisons for note in each.texts("note")))


def _keys_of_cell(each: Comparison) -> list[str]:
    """List the keys whose values follow from the cell, so that a name need not show them."""
    keys = [key for key, demand in each.cell.where.items() if not isinstance(demand, dict | list)]
    if each.group.method != each.cell.method:
        keys = [key for key in keys if not key.startswith("method.")]
    return keys


def layout_table(item: Item, comparisons: Sequence[Comparison]) -> Table:
    """Arrange our figures in the rows and columns of the paper's own table."""
    chosen = representatives(comparisons)
    columns: dict[str, dict[str, Comparison]] = {}
    for method in item.methods:
        variants = {name: ours for name, ours in chosen.items() if ours[0].cell.method == method}
        for name, ours in (variants or {method: []}).items():
            columns[name] = {each.cell.row: each for each in ours}
    shown = [each for ours in chosen.values() for each in ours]
    counts = {each.ours.seeds for each in shown if each.ours}
    header, names = list(columns), list(dict.fromkeys(cell.row for cell in item.cells))
    grid = [
        _layout_row(item, [ours.get(name) for ours in columns.values()], len(counts) > 1)
        for name in names
    ]
    if item.methods_as_rows:
        header, names, grid = names, header, [list(cells) for cells in zip(*grid, strict=True)]
    seeds = "Seed counts are in brackets." if len(counts) != 1 else f"Seeds: {min(counts)}."
    notes = [_unit_note(item), SPREAD_NOTE, seeds, *mark_notes(shown), *settings_notes(shown)]
    if len(shown) < len(comparisons):
        notes.append("Of several settings in a cell, the closest to the paper's is shown.")
    rows = [[Cell(name), *cells] for name, cells in zip(names, grid, strict=True)]
    corner = "Method" if item.methods_as_rows else "Row"
    return Table(item.name, item.title, [corner, *header], rows, notes)


def _layout_row(item: Item, row: Sequence[Comparison | None], with_seeds: bool) -> list[Cell]:
    measure = MEASURES[item.metric]
    best = measure.winner({each: each.ours for each in row if each and each.ours})

    def cell(each: Comparison | None) -> Cell:
        if each is None:
            return Cell(NOT_RUN, remark=NOT_RUN)
        remark = "; ".join(each.labels)
        if each.ours is None:
            return Cell("diverged" if each.group.diverged else MISSING, remark=remark)
        text = measure.show(each.ours)
        if with_seeds:
            text += f" ({each.ours.seeds})"
        if each.labels:
            text += LABEL_MARK
        aside = f"{each.cell.published.mean:g}: {each.verdict}" if each.cell.published else ""
        return Cell(text, each.ours, each is best, remark, aside=aside, verdict=each.verdict)

    return list(map(cell, row))


def comparison_table(item: Item, comparisons: Sequence[Comparison], brief: bool = False) -> Table:
    """Give each group in each cell a row, with the paper's figure and the verdict.

    `brief` leaves out the cells that have no runs, and the cells of single tasks.
    """
    compared = _compared_cells(comparisons)
    by_cell = partition(compared, lambda each: each.cell)
    cells = [cell for cell in item.cells if not brief or (cell in by_cell and not cell.task)]
    rows = []
    for cell in cells:
        if cell not in by_cell:
            rows.append(_unrun_row(cell))
        for each in by_cell.get(cell, ()):
            name = Cell(cell.title if brief else cell.row)
            rows.append([name, *compared[each], _verdict_cell(each), _remarks_cell(each)])
    header = ["Row", *_COMPARED, "Verdict", "Remarks"]
    notes = [_unit_note(item), *_row_notes(comparisons)]
    title = f"{item.title}, against the paper"
    return Table(f"{item.name}_against_paper", title, header, rows, notes)


def abridged_table(item: Item, comparisons: Sequence[Comparison]) -> Table:
    """Give each comparison a row. Unlike `comparison_table`, this adds the causes of misses."""
    compared = _compared_cells(comparisons)
    has_misses = any(each.verdict == Verdict.BELOW for each in comparisons)
    rows = []
    for each in sorted(compared, key=lambda each: item.cells.index(each.cell)):
        row = [Cell(each.cell.title), *compared[each], _verdict_cell(each), _departures_cell(each)]
        rows.append([*row, _cause_cell(each)] if has_misses else row)
    header = ["Row", *_COMPARED, "Verdict", "Remarks", *(["Cause"] if has_misses else [])]
    return Table(item.name, item.title, header, rows, [_unit_note(item), *_row_notes(comparisons)])


def headline_table(paper: Paper, problems: Sequence[tuple[str, Comparison]]) -> Table:
    """Give each comparison a row under its problem's name, with every departure spelled out."""
    shown = [each for _, each in problems]
    compared = _compared_cells(shown)
    rows = []
    for problem, each in problems:
        names = Cell(problem), Cell(variant(each.group))
        remarks = Cell("; ".join([*each.labels, *each.remarks, *each.texts("gist")]))
        rows.append([*names, *compared[each][1:], _verdict_cell(each), remarks])
    units = dict.fromkeys(f"{MEASURES[each.cell.metric].axis_title}." for each in shown)
    notes = [
        *units,
        SPREAD_NOTE,
        "Each row is the setting closest to the paper's protocol, whatever its score.",
        *raw_data_notes(each.group for each in shown),
        *_rule_notes(shown),
        f"Source: {paper.source}.",
    ]
    header = ["Problem", *_COMPARED, "Verdict", "Remarks"]
    name, title = f"{paper.name}_headline", f"Headline rows of {paper.title}"
    return Table(name, title, header, rows, notes)


def beyond_table(name: str, title: str, comparisons: Sequence[Comparison], *notes: str) -> Table:
    """List methods that a paper lacks beside its best figures."""
    compared, state = _compared_cells(comparisons), MEASURES["state_bytes"]
    problems = list(dict.fromkeys(each.cell.row for each in comparisons))
    rows = []
    for each in sorted(compared, key=lambda each: problems.index(each.cell.row)):
        size = state.cell(each.group.summary(state.read))
        rows.append([Cell(each.cell.row), *compared[each], size, _remarks_cell(each)])
    header = ["Problem", *_COMPARED[:3], "Paper's best", "Difference", "State", "Remarks"]
    notes = (f"Accuracy (%). {SPREAD_NOTE}", *notes, *_row_notes(comparisons))
    return Table(name, title, header, rows, notes)


def misses_table(misses: Sequence[Comparison]) -> Table:
    """List the figures that are below the paper's, each with its cause if that is known."""
    rows = []
    for each, cells in _compared_cells(misses).items():
        name = Cell(f"{published_items()[each.cell.item].short_title}: {each.cell.title}")
        rows.append([name, *cells, _remarks_cell(each), _cause_cell(each)])
    header = ["Cell", *_COMPARED, "Remarks", "Cause"]
    return Table("misses", "Figures below the paper's", header, rows, _row_notes(misses))


def _compared_cells(comparisons: Sequence[Comparison]) -> dict[Comparison, list[Cell]]:
    """Return each comparison's cells under the headings `_COMPARED`, sorted by its name."""
    clashes = partition(comparisons, lambda each: (each.cell, each.group.method)).values()
    naming = Naming([each.group for each in same] for same in clashes)

    def cells(each: Comparison) -> list[Cell]:
        measure = MEASURES[each.cell.metric]
        return [
            Cell(naming.label(each.group, _keys_of_cell(each), full=True)),
            seeds_cell(each.group),
            *map(measure.cell, (each.ours, each.cell.published)),
            number_cell(each.difference, f"+z{measure.number_format}"),
        ]

    return {each: cells(each) for each in sorted(comparisons, key=lambda c: naming.order(c.group))}


def _verdict_cell(each: Comparison) -> Cell:
    return Cell(each.verdict or MISSING, verdict=each.verdict)


def _remarks_cell(each: Comparison) -> Cell:
    texts = (*each.labels, *each.remarks)
    return Cell("; ".join([*kinds(each.labels), *each.remarks]), remark="; ".join(texts))


def _departures_cell(each: Comparison) -> Cell:
    return Cell("; ".join([*kinds(each.labels), *each.remarks, *each.texts("gist")]))


def _cause_cell(each: Comparison) -> Cell:
    if each.verdict != Verdict.BELOW:
        return Cell("")
    return Cell(each.known_cause or "New: not among the known misses.")


def _row_notes(comparisons: Sequence[Comparison]) -> list[str]:
    marks = raw_data_notes(each.group for each in comparisons)
    return [*marks, *settings_notes(comparisons, in_rows=True)]


def _unit_note(item: Item) -> str:
    return "Accuracy (%)." if item.cells[0].task else f"{MEASURES[item.metric].axis_title}."


def _unrun_row(cell: PublishedCell) -> list[Cell]:
    gap, published = Cell(MISSING), MEASURES[cell.metric].cell(cell.published)
    names = [Cell(cell.row), Cell(cell.method)]
    return [*names, gap, gap, published, gap, Cell(NOT_RUN), Cell(estimated_cost(cell))]


def tally_table(items: Iterable[Item], comparisons: Sequence[Comparison]) -> Table:
    """Count each item's published values by their verdict."""
    verdicts, columns, rows = verdicts_by_cell(comparisons), [*Verdict, NOT_RUN], []
    for item in items:
        counts = Counter(verdicts.get(cell, NOT_RUN) for cell in counted_cells(item.cells))
        cells = (Cell(str(counts[name] or MISSING), counts[name]) for name in columns)
        rows.append([Cell(item.title), *cells])
    note = (
        "Each value that a table prints counts once, and those of single tasks do not count. A "
        "value is below if any setting is, and otherwise takes the verdict of the setting closest "
        "to the paper's."
    )
    return Table("verdicts", "Verdicts by table", ["Item", *columns], rows, [note, RULE])
