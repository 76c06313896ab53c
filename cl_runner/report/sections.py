"""Which tables and charts a report has, and in what order."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cl_runner.errors import UserError
from cl_runner.report.benchmark_tables import paired_table, summary_table
from cl_runner.report.benchmarks import Benchmark, split_by_benchmark
from cl_runner.report.beyond import BEYOND, beyond_sections
from cl_runner.report.commands import sweep_commands
from cl_runner.report.document import Cell, Section, Table
from cl_runner.report.measures import MEASURES
from cl_runner.report.paper_charts import paper_charts
from cl_runner.report.paper_tables import comparison_table, layout_table, tally_table
from cl_runner.report.papers import Item, published_items
from cl_runner.report.records import Group, partition
from cl_runner.report.sweep_charts import sweep_charts, sweep_heatmap
from cl_runner.report.task_charts import task_charts
from cl_runner.report.tuning import best_settings_table
from cl_runner.report.verdicts import Comparison
from cl_runner.runs.reading import Problem

_USUAL_REFERENCE = "sgd"


@dataclass(frozen=True)
class Choices:
    metric: str
    against: str | None
    heatmap_keys: Sequence[str] | None
    only: str | None


def build_sections(
    groups: list[Group], comparisons: list[Comparison], problems: list[Problem], choices: Choices
) -> list[Section]:
    tested = [group for group in groups if not group.tuned]
    tuned = [group for group in groups if group.tuned]
    _check_choices(groups, choices)
    return [
        *(_benchmark_section(each, choices) for each in split_by_benchmark(tested)),
        *_heatmap_sections(tested, choices),
        *(_tuning_section(each, choices) for each in split_by_benchmark(tuned)),
        *_heatmap_sections(tuned, choices),
        *(beyond_sections(tested) if choices.only in (None, BEYOND) else ()),
        *(_paper_sections(comparisons, choices.only) if choices.only != BEYOND else ()),
        *_problem_sections(problems),
    ]


def _check_choices(groups: list[Group], choices: Choices) -> None:
    methods = sorted({group.method for group in groups})
    if choices.against and choices.against not in methods:
        raise UserError(f"--against {choices.against}: the methods here are {', '.join(methods)}.")
    if not choices.heatmap_keys:
        return
    known = {key for group in groups for key in group.settings}
    for key in choices.heatmap_keys:
        if key not in known:
            close = [name for name in sorted(known) if name.endswith(f".{key}")]
            close = close or difflib.get_close_matches(key, known, 1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise UserError(f"--heatmap: no run has the key {key}.{hint}")
    keys = set(choices.heatmap_keys)
    if len(keys) < 2 or not any(keys <= group.settings.keys() for group in groups):
        raise UserError("--heatmap takes two different keys that one run has together.")


def _benchmark_section(benchmark: Benchmark, choices: Choices) -> Section:
    measure = MEASURES[choices.metric]
    paired = paired_table(benchmark, choices.against or _USUAL_REFERENCE, measure)
    extra = [paired] if paired else []
    brief = summary_table(benchmark, choices.metric, brief=True)
    return Section(
        benchmark.title,
        tables=[summary_table(benchmark, choices.metric), *extra],
        charts=[
            *sweep_charts(benchmark, measure, not choices.heatmap_keys),
            *task_charts(benchmark),
        ],
        commands=sweep_commands(benchmark.groups),
        brief=[brief, *extra] if choices.against else [brief],
    )


def _tuning_section(benchmark: Benchmark, choices: Choices) -> Section:
    measure = MEASURES[choices.metric]
    best = best_settings_table(benchmark, measure)
    return Section(
        benchmark.title,
        tables=[best, summary_table(benchmark, choices.metric)],
        charts=sweep_charts(benchmark, measure, not choices.heatmap_keys),
        notes=["These figures are from held-out training data, and stand in no other table."],
        commands=sweep_commands(benchmark.groups),
        brief=[best],
    )


def _heatmap_sections(groups: list[Group], choices: Choices) -> Iterator[Section]:
    """Apart from the benchmarks' sections, since the keys may cut across benchmarks."""
    keys = choices.heatmap_keys
    if not keys:
        return
    for benchmark in split_by_benchmark(groups, across=keys):
        if chart := sweep_heatmap(benchmark, keys, MEASURES[choices.metric]):
            title = f"{benchmark.title}: {' by '.join(keys)}"
            yield Section(title, charts=[chart], commands=sweep_commands(benchmark.groups))


def _paper_sections(comparisons: list[Comparison], only: str | None) -> Iterator[Section]:
    items = [item for item in published_items().values() if only in (None, item.name)]
    by_item = partition(comparisons, lambda each: each.cell.item)
    if by_item:
        yield Section(
            "Both papers at a glance",
            tables=[tally_table(items, by_item)],
            brief=[tally_table((item for item in items if item.name in by_item), by_item)],
        )
    for item in items:
        yield _item_section(item, by_item.get(item.name, []), in_full=item.name == only)


def _item_section(item: Item, comparisons: list[Comparison], in_full: bool) -> Section:
    tables, brief = [comparison_table(item, comparisons)], []
    if comparisons and not item.figures:
        tables.insert(0, layout_table(item, comparisons))
        brief = [comparison_table(item, comparisons, brief=True)]
    made_by = sweep_commands(dict.fromkeys(each.group for each in comparisons))
    return Section(
        item.title,
        tables=tables,
        charts=paper_charts(item, comparisons),
        notes=[f"Source: {item.source}.", *item.notes],
        commands=[f"cl-runner experiment={item.name}", *(f"{each}  # as run" for each in made_by)],
        brief=tables if in_full else brief,
        has_runs=bool(comparisons),
    )


def _problem_sections(problems: list[Problem]) -> Iterator[Section]:
    if problems:
        rows = [[Cell(each.kind), Cell(each.origin), Cell(each.reason)] for each in problems]
        table = Table("problems", "Runs that give no figures", ["State", "Run", "Detail"], rows)
        yield Section("Unfinished, diverged and damaged runs", tables=[table], brief=[table])
