"""Sorting settings by the problem that they solve. Only those on one problem share a table."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from cl_runner.report.groups import Group, partition
from cl_runner.report.naming import Naming, file_name, readable, show_setting, values_of, variant
from cl_runner.report.papers.placement import is_stand_in
from cl_runner.runs.records import DATA_SIZE

_DATA_KEYS = ("dataset.name", "fingerprints.dataset", DATA_SIZE)
TASK_KEYS = ("scenario.name", "scenario.classes_per_task", "scenario.num_tasks")


@dataclass(frozen=True)
class Benchmark:
    name: str  # the start of its files' names
    title: str
    groups: list[Group]  # in the order of a table's rows
    naming: Naming

    def featured(self, most: int) -> list[Group]:
        """All settings if there are no more than `most`, else one for each variant of a method.

        That one is where most runs were made, so that the choice does not rest on test scores.
        """
        if len(self.groups) <= most:
            return self.groups
        shared = self.naming.shared_keys
        runs = Counter(values_of(group, shared) for group in self.groups for _ in group.done)
        labels = {group: self.naming.label(group, shared) for group in self.groups}
        uses = Counter(labels.values())

        def weight(group: Group) -> tuple[int, int, int]:
            return runs[values_of(group, shared)], uses[labels[group]], len(group.done)

        return [max(settings, key=weight) for settings in partition(self.groups, variant).values()]


def split_by_benchmark(groups: list[Group], across: Collection[str] = ()) -> list[Benchmark]:
    """One benchmark for each data set and sequence of tasks, unless `across` sweeps over those.

    The groups are all scored on test data, or all on validation data.
    """

    def identity(group: Group) -> tuple[str, list[str]]:
        data = "" if set(_DATA_KEYS) & set(across) else values_of(group, _DATA_KEYS)
        return data, [] if set(TASK_KEYS) & set(across) else _task_words(group)

    versions = {(group.settings["dataset.name"], values_of(group, _DATA_KEYS)) for group in groups}
    versions_of = Counter(dataset for dataset, _ in versions)
    benchmarks = []
    uses: Counter[str] = Counter()
    for _, members in sorted(partition(groups, lambda group: repr(identity(group))).items()):
        data, tasks = identity(members[0])
        dataset = members[0].settings["dataset.name"]
        details = _data_details(members, ambiguous=versions_of[dataset] > 1)
        prefix = "Tuning on " * members[0].tuned
        name = file_name(prefix + (" ".join([dataset + details] * bool(data) + tasks) or "all"))
        words = [readable(dataset) + details] * bool(data) + list(map(readable, tasks))
        uses[name] += 1
        name += f"-{uses[name]}" * (uses[name] > 1)
        naming = Naming(partition(members, lambda group: group.method).values(), alike=True)
        title = prefix + (", ".join(words) or "all")
        benchmarks.append(Benchmark(name, title, sorted(members, key=naming.order), naming))
    return benchmarks


def _data_details(members: list[Group], ambiguous: bool) -> str:
    first = members[0]
    details = [run.data_file for group in members for run in group.runs if run.data_file][:1]
    # A tuning run's sizes are those of its own split, which say nothing about the source.
    if not first.tuned and is_stand_in(first.settings["dataset.name"], first.runs[0].data):
        details.append("stand-in data")
    if ambiguous and "fingerprints.dataset" in first.settings:
        details.append(show_setting(first, "fingerprints.dataset"))
    return f" ({', '.join(details)})" if details else ""


def _task_words(group: Group) -> list[str]:
    count, per_task = group.num_tasks, group.settings.get("scenario.classes_per_task")
    sizes = " then ".join(map(str, per_task)) if isinstance(per_task, list) else per_task
    classes = "" if per_task is None else f" of {sizes} class{'es' * (per_task != 1)}"
    return [group.settings["scenario.name"], f"{count} task{'s' * (count != 1)}{classes}"]
