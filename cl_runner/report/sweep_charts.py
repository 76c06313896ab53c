"""Curves and heatmaps over whatever settings a sweep varies."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from cl_runner.report.benchmarks import Benchmark
from cl_runner.report.document import Chart, Curves, Heatmap, Series
from cl_runner.report.heatmaps import axis_values, heatmap
from cl_runner.report.measures import Measure
from cl_runner.report.naming import Naming, belongs_to_method, file_name, show
from cl_runner.report.records import Group, partition
from cl_runner.report.stats import Summary
from cl_runner.report.task_charts import BAND_NOTE
from cl_runner.runs.records import is_number

_MOST_PANELS = 24
_MOST_LINES_A_METHOD = 6  # there are no more dashes
_MOST_CURVE_PANELS = 6
_MOST_CURVE_KEYS = 4


def sweep_charts(benchmark: Benchmark, measure: Measure, find_heatmap: bool) -> list[Chart]:
    keys = benchmark.swept_keys
    charts: list[Chart | None] = []
    if find_heatmap:
        pairs = [(first, second) for at, first in enumerate(keys) for second in keys[at + 1 :]]
        maps = (sweep_heatmap(benchmark, pair, measure) for pair in pairs)
        charts.append(next((each for each in maps if each and _is_grid(each)), None))
    charts += islice(
        filter(None, (_curves(benchmark, key, measure) for key in keys)), _MOST_CURVE_KEYS
    )
    return [chart for chart in charts if chart]


def _is_grid(chart: Heatmap) -> bool:
    """Two keys swept one at a time fill only a cross, which curves show better."""
    cross = len(chart.rows) + len(chart.columns) - 1
    wide = min(len(chart.rows), len(chart.columns)) > 1
    return wide and any(len(panel.values) > cross for panel in chart.panels)


def _summaries(benchmark: Benchmark, keys: Sequence[str], measure: Measure) -> dict[Group, Summary]:
    return {
        group: summary
        for group in benchmark.groups
        if all(key in group.settings for key in keys) and (summary := group.summary(measure.read))
    }


def _naming_beside(groups: Sequence[Group], keys: Sequence[str]) -> Naming:
    """Names for what the axes do not tell apart, so that no two settings share a point."""

    def spot(group: Group) -> tuple[str, str]:
        return group.method, show([group.settings[key] for key in keys])

    return Naming(partition(groups, spot).values(), alike=True)


def _fullest(
    parts: dict[str, list[Group]], most: int, kind: str, a_method: int | None = None
) -> tuple[dict[str, list[Group]], list[str]]:
    """The panels or lines worth drawing, with a note if some were left out.

    Where another sweep crosses this one, it leaves many parts of a point or two each.
    """
    by_size = sorted(parts, key=lambda title: -len(parts[title]))
    if a_method:
        by_method = partition(by_size, lambda title: parts[title][0].method).values()
        # In turns, so that the limit costs no method all its parts.
        by_size = [
            own[turn]
            for turn in range(a_method)
            for own in by_method
            if turn < len(own) and 4 * len(parts[own[turn]]) > len(parts[own[0]])
        ]
    kept = {title: parts[title] for title in parts if title in by_size[:most]}
    return kept, [f"Shows the {len(kept)} fullest of {len(parts)} {kind}."] * (kept != parts)


def _divergence_notes(groups: Sequence[Group]) -> list[str]:
    count = sum(group.diverged for group in groups)
    return [f"Diverged runs are left out of the means: {count}."] * bool(count)


def sweep_heatmap(benchmark: Benchmark, keys: Sequence[str], measure: Measure) -> Heatmap | None:
    """None where no finished run has both keys."""
    summaries = _summaries(benchmark, keys, measure)
    if not summaries:
        return None
    naming = _naming_beside(list(summaries), keys)
    ordered = sorted(summaries, key=lambda group: naming.order(group, keys))
    by_label = partition(ordered, lambda group: naming.label(group, keys))
    panels, notes = _fullest(by_label, _MOST_PANELS, "panels", a_method=_MOST_PANELS // 2)
    shown = [group for groups in panels.values() for group in groups]
    row_key, column_key = keys
    grids = {
        title: {
            (show(group.settings[row_key]), show(group.settings[column_key])): summaries[group].mean
            for group in groups
        }
        for title, groups in panels.items()
    }
    return heatmap(
        f"{benchmark.name}_heatmap_{file_name(row_key)}_{file_name(column_key)}",
        f"{benchmark.title}: {measure.title.lower()}",
        {key: axis_values([group.settings[key] for group in shown]) for key in keys},
        grids,
        measure,
        [*notes, *_divergence_notes(benchmark.groups), *naming.notes(keys)],
    )


def _curves(benchmark: Benchmark, key: str, measure: Measure) -> Curves | None:
    summaries = _summaries(benchmark, [key], measure)
    groups = [group for group in summaries if is_number(group.settings[key])]
    if not groups:
        return None
    naming = _naming_beside(groups, [key])
    groups.sort(key=lambda group: naming.order(group, [key]))

    def shared(group: Group) -> dict[str, Any]:
        named = naming.named(group, [key])
        return {name: value for name, value in named.items() if not belongs_to_method(name)}

    def legend(group: Group) -> str:
        return naming.label(group, [key, *shared(group)])

    lines = partition(groups, lambda group: naming.label(group, [key])).values()
    on_lines = [group for line in lines if len(line) > 1 for group in line]
    if not on_lines:
        return None
    entries, notes = _fullest(
        partition(on_lines, legend), _MOST_PANELS, "lines", _MOST_LINES_A_METHOD
    )
    drawn = [group for members in entries.values() for group in members]
    by_panel = partition(drawn, lambda group: naming.describe(shared(group)))
    panels, more_notes = _fullest(by_panel, _MOST_CURVE_PANELS, "panels")
    notes += more_notes

    def series(members: list[Group]) -> list[Series]:
        return [
            Series(label, line[0].method, {each.settings[key]: summaries[each] for each in line})
            for label, line in partition(members, legend).items()
        ]

    return Curves(
        name=f"{benchmark.name}_by_{file_name(key)}",
        title=f"{benchmark.title}: {measure.title.lower()} by {key}",
        x_title=key,
        y_title=measure.axis_title,
        notes=[BAND_NOTE, *notes, *_divergence_notes(benchmark.groups), *naming.notes([key])],
        panels={title: series(members) for title, members in panels.items()},
    )
