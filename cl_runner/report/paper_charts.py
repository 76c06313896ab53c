"""The papers' figures, drawn from our runs as the `figures` of each item describe them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cl_runner.report.document import Bars, Chart, Curves, Series
from cl_runner.report.heatmaps import Point, axis_values, heatmap
from cl_runner.report.measures import MEASURES
from cl_runner.report.naming import Naming, file_name, raw_data_notes, show
from cl_runner.report.paper_tables import LABEL_MARK, label_notes, representatives
from cl_runner.report.papers import Item, PublishedCell, published_items
from cl_runner.report.records import partition
from cl_runner.report.task_charts import BAND_NOTE, BAR_NOTE
from cl_runner.report.verdicts import Comparison
from cl_runner.runs.records import is_number

Figure = Mapping[str, Any]
Lines = dict[str, list[Comparison]]  # by label


def paper_charts(item: Item, comparisons: Sequence[Comparison]) -> list[Chart]:
    makers = {"curves": _curves, "bars": _bars, "heatmap": _heatmaps}
    charts: list[Chart] = []
    for figure in item.figures:
        inside = [each for each in comparisons if each.ours and _belongs(each.cell, figure)]
        # A run of Table 2 is one point of several figures, and one point makes no figure.
        if len({each.cell.row for each in inside}) > 1:
            lines = {
                name + LABEL_MARK * any(each.labels for each in line): line
                for name, line in _without_strays(representatives(item, inside)).items()
            }
            charts += makers[figure["kind"]](item, figure, lines)
    return charts


def _without_strays(lines: Lines) -> Lines:
    """A variant run at one point stays in the table, where another variant draws the method."""
    drawn = {line[0].cell.method for line in lines.values() if len(line) > 1}
    return {
        name: line
        for name, line in lines.items()
        if len(line) > 1 or line[0].cell.method not in drawn
    }


def _belongs(cell: PublishedCell, figure: Figure) -> bool:
    on_axis = "x" not in figure or is_number(cell.where.get(figure["x"]))
    return on_axis and all(cell.where.get(key) == at for key, at in figure.get("where", {}).items())


def _title(item: Item, lines: Lines) -> str:
    """The marks are explained inside the picture, which travels without its caption."""
    shown = [each for line in lines.values() for each in line]
    marks = [*raw_data_notes(each.group for each in shown), *label_notes(shown)]
    return " ".join([f"{item.title}." if marks else item.title, *marks])


def _notes(lines: Lines, axes: Sequence[str]) -> list[str]:
    groups = dict.fromkeys(each.group for line in lines.values() for each in line)
    fewest, most = (extreme(len(group.done) for group in groups) for extreme in (min, max))
    seeds = f"Seeds: {fewest}." if fewest == most else f"Seeds: {fewest} to {most}."
    return [seeds, *Naming([group] for group in groups).notes(axes)]


def _published(
    figure: Figure, method: str, position: Callable[[PublishedCell], float]
) -> dict[float, float]:
    cells = published_items()[figure["marks"]].cells if "marks" in figure else []
    return {
        position(cell): cell.published.mean
        for cell in cells
        if cell.method == method and cell.published and _belongs(cell, figure)
    }


def _curves(item: Item, figure: Figure, lines: Lines) -> list[Chart]:
    key, panel_key, metric = (
        figure["x"],
        figure.get("panels", ""),
        figure.get("metric", item.metric),
    )
    measure = MEASURES[metric]
    panels: dict[Any, list[Series]] = {}
    for label, line in lines.items():
        method = line[0].cell.method
        for value, members in partition(line, lambda each: each.cell.where.get(panel_key)).items():
            summaries = {each.cell.where[key]: each.group.summary(measure.read) for each in members}
            points = {x: summary for x, summary in summaries.items() if summary}
            marks = _published(figure, method, lambda cell: cell.where[key])
            panels.setdefault(value, []).append(Series(label, method, points, marks))
    panels = {
        at: panel for at, panel in panels.items() if any(len(each.points) > 1 for each in panel)
    }
    if not panels:
        return []
    every_series = (series for panel in panels.values() for series in panel)
    positive = all(point.mean > 0 for each in every_series for point in each.points.values())
    chart = Curves(
        name=f"{item.name}_{figure.get('metric') or file_name(key)}",
        title=_title(item, lines),
        x_title=key,
        y_title=measure.axis_title,
        notes=[BAND_NOTE, *_notes(lines, [key, panel_key or key])],
        panels={f"{panel_key}={at}" if panel_key else "": panels[at] for at in sorted(panels)},
        log_y=figure.get("log_y", False) and positive,
    )
    return [chart]


def _bars(item: Item, figure: Figure, lines: Lines) -> list[Chart]:
    rows = list(dict.fromkeys(cell.row for cell in item.cells))
    series = [
        Series(
            label,
            line[0].cell.method,
            {rows.index(each.cell.row): each.ours for each in line if each.ours},
            _published(figure, line[0].cell.method, lambda cell: rows.index(cell.row)),
        )
        for label, line in lines.items()
    ]
    chart = Bars(
        name=f"{item.name}_per_task",
        title=_title(item, lines),
        x_title="",
        y_title="Accuracy (%)",
        notes=[BAR_NOTE, *_notes(lines, [])],
        categories=rows,
        series=series,
    )
    return [chart]


def _heatmaps(item: Item, figure: Figure, lines: Lines) -> list[Chart]:
    """Ours and the paper's, on one colour scale."""
    keys, measure = figure["keys"], MEASURES[item.metric]

    def point(cell: PublishedCell) -> Point:
        return show(cell.where[keys[0]]), show(cell.where[keys[1]])

    ours = {
        label: {point(each.cell): each.ours.mean for each in line if each.ours}
        for label, line in lines.items()
    }
    theirs = {
        method: {point(cell): cell.published.mean for cell in cells if cell.published}
        for method, cells in partition(item.cells, lambda cell: cell.method).items()
    }
    axes = {key: axis_values([cell.where[key] for cell in item.cells]) for key in keys}
    scale = [value for grid in (*ours.values(), *theirs.values()) for value in grid.values()]
    name, as_published = f"{item.name}_heatmap", f"{item.title}, as published"
    return [
        heatmap(name, _title(item, lines), axes, ours, measure, _notes(lines, keys), scale),
        heatmap(f"{name}_published", as_published, axes, theirs, measure, (), scale),
    ]
