"""The command lines behind runs, from the overrides that they recorded."""

import shlex
from collections.abc import Iterable

from cl_runner.report.groups import ORDER_KEYS, Group, group_runs, partition
from cl_runner.runs.records import override_key

_HOW_NOT_WHAT = ("seed", "device", "threads", "execution", "checkpoint_seconds", "dry_run")

Sweep = dict[str, tuple[str, ...]]  # the values of each override, by what precedes them


def deciding_overrides(group: Group) -> list[str]:
    """Without those that set a key of another method, as `owm.alpha` does in a run of sgd."""
    sections = {group.method, *(key.partition(".")[0] for key in group.settings)}
    keys = {override: override_key(override) for override in group.runs[0].overrides}
    if "experiment" in keys.values():  # stored runs lack this, and would name their whole preset
        keys.setdefault("sweeps=null", "sweeps")
    return [
        override
        for override, key in keys.items()
        if (key.partition(".")[0] in sections if "." in key else key not in _HOW_NOT_WHAT)
        and (key not in ORDER_KEYS or len(group.orders) == 1)
    ]


def sweep_commands(groups: Iterable[Group]) -> list[str]:
    """Commands that make these runs and no others. Settings that form a grid share one."""
    sweeps: list[Sweep] = []
    for group in group_runs(run for each in groups for run in each.runs):  # an order at a time
        parts = (override.partition("=") for override in deciding_overrides(group))
        sweep = {key + sign: (value,) for key, sign, value in parts}
        sweeps.append({**sweep, "seed=": tuple(str(run.seed) for run in group.runs)})
    for key in dict.fromkeys(key for sweep in sweeps for key in sweep):
        sweeps = _merged(sweeps, key)
    return [
        shlex.join(["cl-runner", *(key + ",".join(values) for key, values in sweep.items())])
        for sweep in sweeps
    ]


def _merged(sweeps: list[Sweep], key: str) -> list[Sweep]:
    def rest(sweep: Sweep) -> frozenset[tuple[str, frozenset[str]]]:
        return frozenset((name, frozenset(() if name == key else sweep[name])) for name in sweep)

    merged = []
    for alike in partition(sweeps, rest).values():
        values = tuple(dict.fromkeys(value for sweep in alike for value in sweep.get(key, ())))
        merged.append({**alike[0], key: values} if values else alike[0])
    return merged
