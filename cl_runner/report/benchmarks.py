"""Sorting settings by the problem that they solve. Only those on one problem share a table."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from cl_runner.report.naming import Naming, belongs_to_method, file_name, show, variant
from cl_runner.report.placement import is_stand_in
from cl_runner.report.records import Group, partition
from cl_runner.runs.records import DATA_SIZE

_DATA_KEYS = ("dataset.name", "fingerprints.dataset", DATA_SIZE)
_TASK_KEYS = {"scenario.name", "scenario.classes_per_task", "scenario.num_tasks"}


@dataclass(frozen=True)
class Benchmark:
    name: str  # the start of its files' names
    title: str
    groups: list[Group]  # in the order of a table's rows
    naming: Naming

    @cached_property
    def swept_keys(self) -> list[str]:
        """The keys in which the settings of one method differ."""
        return self.naming.keys

    @cached_property
    def shared_keys(self) -> list[str]:
        """The swept keys that any method has, such as the model's."""
        return [key for key in self.swept_keys if not belongs_to_method(key)]

    def featured(self, most: int) -> list[Group]:
        """All settings if there are no more than `most`, else one for each variant of a method.

        That one is where most runs were made, so that the choice does not rest on test scores.
        """
        if len(self.groups) <= most:
            return self.groups

        def place(group: Group) -> str:
            return show([group.settings.get(key) for key in self.shared_keys])

        runs = Counter(place(group) for group in self.groups for _ in group.done)
        uses = Counter(self.naming.label(group, self.shared_keys) for group in self.groups)

        def weight(group: Group) -> tuple[int, int, int]:
            return (
                runs[place(group)],
                uses[self.naming.label(group, self.shared_keys)],
                len(group.done),
            )

        return [max(settings, key=weight) for settings in partition(self.groups, variant).values()]


def split_by_benchmark(groups: list[Group], across: Collection[str] = ()) -> list[Benchmark]:
    """One benchmark for each data set and sequence of tasks, unless `across` sweeps over those.

    The groups are all scored on test data, or all on validation data.
    """

    def identity(group: Group) -> tuple[str, str]:
        data = "" if set(_DATA_KEYS) & set(across) else _data_identity(group)
        return data, "" if _TASK_KEYS & set(across) else _tasks_title(group)

    versions = partition(groups, lambda group: group.settings["dataset.name"])
    several = {name for name, same in versions.items() if len(set(map(_data_identity, same))) > 1}
    benchmarks = []
    uses: Counter[str] = Counter()
    for (data, tasks), members in sorted(partition(groups, identity).items()):
        data = data and _data_title(members, members[0].settings["dataset.name"] in several)
        title = "Tuning on " * members[0].tuned + (", ".join(filter(None, (data, tasks))) or "all")
        name = file_name(title)
        uses[name] += 1
        name += f"-{uses[name]}" * (uses[name] > 1)
        naming = Naming(partition(members, lambda group: group.method).values(), alike=True)
        benchmarks.append(Benchmark(name, title, sorted(members, key=naming.order), naming))
    return benchmarks


def _data_identity(group: Group) -> str:
    return show([group.settings.get(key) for key in _DATA_KEYS])


def _data_title(members: list[Group], ambiguous: bool) -> str:
    settings = members[0].settings
    files = [run.data_file for group in members for run in group.runs if run.data_file]
    details = files[:1]
    # A tuning run's sizes are those of its own split, which say nothing about the source.
    if not members[0].tuned and is_stand_in(settings["dataset.name"], members[0].runs[0].data):
        details.append("stand-in data")
    if ambiguous and "fingerprints.dataset" in settings:
        details.append(show(settings["fingerprints.dataset"])[:8])
    return settings["dataset.name"] + (f" ({', '.join(details)})" if details else "")


def _tasks_title(group: Group) -> str:
    count, per_task = group.num_tasks, group.settings.get("scenario.classes_per_task")
    title = f"{group.settings['scenario.name']}, {count} task{'s' * (count != 1)}"
    return title if per_task is None else f"{title} of {per_task} class{'es' * (per_task != 1)}"
