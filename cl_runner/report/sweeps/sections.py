"""Build the sections on the user's own sweeps, on tuning, and on runs of earlier code or data."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from cl_runner.report.commands import sweep_commands
from cl_runner.report.document import Choices, Section
from cl_runner.report.groups import ORDER_KEYS, Group, partition, pool_orders
from cl_runner.report.measures import MEASURES
from cl_runner.report.naming import show_key, show_setting, varying_keys
from cl_runner.report.sweeps.benchmarks import TASK_KEYS, Benchmark, split_by_benchmark
from cl_runner.report.sweeps.tables import paired_table, summary_table, tuning_table
from cl_runner.report.tables import Cell, Table, seeds_cell

if TYPE_CHECKING:
    from cl_runner.report.charts import Chart

_MOST_UNFOLDED = 3  # After the papers' sections, more benchmarks than this start closed.
_TUNING_NOTE = "These figures are from validation data, and appear in no other table."


def sweep_sections(
    groups: list[Group], choices: Choices, folded: bool, in_papers: Collection[Group] = ()
) -> Iterator[Section]:
    """Yield a section for each benchmark. Test and validation runs must not be mixed.

    An abridged report leaves out a folded section if it is on tuning, or if the papers' tables show
    its problem. `in_papers` holds the groups of those tables.
    """
    compared = {run.group_key for group in in_papers for run in group.runs}
    measure = MEASURES[choices.metric]
    if set(ORDER_KEYS).isdisjoint(choices.heatmap or ()):
        groups = pool_orders(groups)
    tuned = any(group.tuned for group in groups)
    part = "Tuning" if tuned else "Sweeps"
    notes = [_TUNING_NOTE] if tuned else []
    benchmarks = split_by_benchmark(groups)
    folded &= tuned or len(benchmarks) > _MOST_UNFOLDED
    for each in benchmarks:
        summary = summary_table(each, choices)
        if tuned:
            brief = [tuning_table(each, measure)]
            tables = [*brief, summary]
        else:
            paired = paired_table(each, choices.against or "sgd", measure)
            tables = [summary, paired] if paired else [summary]
            brief = [summary_table(each, choices, brief=True)]
            if paired and choices.against:
                brief.append(paired)
        charts = _charts(each, choices) if choices.figures else []
        commands = sweep_commands(each.groups)
        section = Section(part, each.title, tables, charts, notes, commands, brief, folded)
        in_paper = any(run.group_key in compared for group in each.groups for run in group.runs)
        yield replace(section, abridged=[]) if folded and (tuned or in_paper) else section
    # A requested heatmap gets its own section, since its keys may span several benchmarks.
    if choices.figures and (keys := choices.heatmap):
        from cl_runner.report.sweeps.charts import sweep_heatmap

        for each in split_by_benchmark(groups, across=keys):
            if chart := sweep_heatmap(each, keys, measure):
                title = f"{each.title}: {' by '.join(keys)}"
                yield Section(part, title, charts=[chart], commands=sweep_commands(each.groups))


def _charts(benchmark: Benchmark, choices: Choices) -> list["Chart"]:
    from cl_runner.report.sweeps.charts import sweep_charts, task_charts

    charts = list(sweep_charts(benchmark, MEASURES[choices.metric], not choices.heatmap))
    if not benchmark.groups[0].tuned:
        charts += task_charts(benchmark)
    return charts


def version_sections(successors: Mapping[Group, Group], choices: Choices) -> Iterator[Section]:
    """Set each outdated group beside its current version, which `successors` gives."""
    measure, rows = MEASURES[choices.metric], []
    splits = partition(successors, lambda group: group.tuned).values()
    for benchmark in (each for groups in splits for each in split_by_benchmark(groups)):
        for old in benchmark.groups:
            new = successors[old]
            changed = sorted(varying_keys([old, new]))
            changes = (
                f"{show_key(key)} from {show_setting(old, key)} to {show_setting(new, key)}"
                for key in changed
            )
            label = benchmark.naming.label(old, [*changed, *TASK_KEYS], full=True)
            row = [Cell(benchmark.title), Cell(label), Cell(", ".join(changes))]
            for each in (old, new):
                row += [seeds_cell(each), measure.cell(each.summary(measure.read))]
            rows.append(row)
    header = ["Problem", "Method", "Changed", "Earlier seeds", "Earlier", "Seeds", "Current"]
    note = (
        f"{measure.axis_title}. These settings also ran on other code or data, or their search has "
        "since chosen other values. The version that was requested most recently is the current "
        "one, and the other tables show only that."
    )
    if rows:
        table = Table("earlier_versions", "Earlier versions", header, rows, [note])
        yield Section("Left out", table.title, [table], brief=[table], folded=True)
