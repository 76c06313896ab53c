"""The best setting of each method, from runs that were scored on validation data."""

import shlex
from collections.abc import Sequence

from cl_runner.report.benchmark_tables import seeds_cell
from cl_runner.report.benchmarks import Benchmark
from cl_runner.report.commands import deciding_overrides
from cl_runner.report.document import MISSING, Cell, Table, number_cell
from cl_runner.report.measures import Measure
from cl_runner.report.naming import marked_method, raw_data_notes
from cl_runner.report.records import Group, partition
from cl_runner.runs.records import override_key


def best_settings_table(benchmark: Benchmark, measure: Measure) -> Table:
    by_method = partition(benchmark.groups, lambda group: group.method).values()
    rows = [
        [Cell(marked_method(tried[0])), number_cell(len(tried), "d"), *_best_cells(tried, measure)]
        for tried in by_method
    ]
    header = ["Method", "Tried", "Seeds", measure.axis_title, "Overrides"]
    notes = ["A setting with a diverged seed cannot win.", *raw_data_notes(benchmark.groups)]
    return Table(f"{benchmark.name}_best", f"{benchmark.title}: best settings", header, rows, notes)


def _best_cells(tried: Sequence[Group], measure: Measure) -> list[Cell]:
    summaries = {
        group: summary
        for group in tried
        if not group.diverged and (summary := group.summary(measure.read))
    }
    if not summaries:
        return [Cell(MISSING), Cell(MISSING), Cell("none: no setting gave a figure on every seed")]
    best = max(summaries, key=lambda group: measure.merit(summaries[group].mean))
    score = Cell(measure.show(summaries[best]), summaries[best])
    return [seeds_cell(best), score, Cell(shlex.join(_test_overrides(best)))]


def _test_overrides(group: Group) -> list[str]:
    overrides = deciding_overrides(group)
    others = [override for override in overrides if override_key(override) != "tune"]
    # Where nobody typed tune=true, it came from a preset, and would come again.
    return others if others != overrides else [*others, "tune=false"]
