"""List the settings whose runs did not learn a task, or kept only the last one."""

from collections.abc import Iterator
from dataclasses import replace

from cl_runner.report.document import Section
from cl_runner.report.groups import Group, partition, pool_orders
from cl_runner.report.sweeps.benchmarks import TASK_KEYS, split_by_benchmark
from cl_runner.report.tables import Cell, Table
from cl_runner.runs.diagnosis import diagnose


def diagnosis_sections(groups: list[Group], folded: bool) -> Iterator[Section]:
    """Yield a section if any run went wrong. Test and validation runs must not be mixed.

    A folded section is left out of the terminal and of an abridged report.
    """
    rows, advice = [], {}
    benchmarks = split_by_benchmark(pool_orders(groups))
    for benchmark in benchmarks:
        for group in benchmark.groups:
            found = filter(None, map(diagnose, group.done))
            for symptom, alike in partition(found, lambda each: each.symptom).items():
                name = benchmark.naming.label(group, TASK_KEYS)
                count = f"{len(alike)} of {len(group.done)}"
                texts = benchmark.title, name, count, symptom, alike[0].evidence
                rows.append([Cell(text) for text in texts])
                advice[symptom] = alike[0].advice
    if not rows:
        return
    if groups[0].tuned:
        part, name, title = "Tuning", "tuning_warnings", "Tuning runs that went wrong"
    else:
        part, name, title = "Warnings", "warnings", "Runs that went wrong"
    header = ["Problem", "Method", "Seeds", "Symptom", "In the first such seed"]
    notes = [f"{symptom}? {text}" for symptom, text in advice.items()]
    table = Table(name, title, header, rows, [*notes, "These runs still count in the means."])
    brief = table
    if len(benchmarks) == 1:  # The terminal has just named the problem, and its lines are short.
        brief = replace(table, header=header[1:], rows=[row[1:] for row in rows])
    section = Section(part, title, [table], brief=[brief])
    yield replace(section, brief=[], abridged=[], folded=True) if folded else section
