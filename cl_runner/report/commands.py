"""Rebuild the command lines that repeat runs, from the overrides that the runs recorded."""

import re
import shlex
from collections.abc import Iterable

from cl_runner.report.groups import ORDER_KEYS, Group, group_runs, partition
from cl_runner.report.naming import VARIANT_KEYS
from cl_runner.runs.records import override_key

# These keys do not belong to a group's setting.
_RUN_KEYS = ("seed", "device", "threads", "execution", "checkpoint_seconds", "dry_run")

Sweep = dict[str, tuple[str, ...]]  # An example is {"method=": ("sgd", "ewc"), "seed=": ("0",)}.


def deciding_overrides(group: Group) -> list[str]:
    """Return the overrides that affect a group's result, and then flags such as --config-dir.

    `owm.alpha` does not affect `sgd`.
    """
    sections = {group.method, *(key.partition(".")[0] for key in group.settings)}

    def decides(key: str) -> bool:
        if key in ORDER_KEYS and len(group.orders) > 1:
            return False
        if "." in key:
            return key.partition(".")[0] in sections
        return key not in _RUN_KEYS

    keys = {override: override_key(override) for override in group.runs[0].overrides}
    if "experiment" in keys.values():  # Without this, the command would run the whole preset.
        keys.setdefault("sweeps=null", "sweeps")
    for key in VARIANT_KEYS:  # The run may be from a release that had another default.
        if key in group.settings and key in group.changed_keys and key not in keys.values():
            keys[f"{key}={group.settings[key]}"] = key
    flags = map(str, group.runs[0].result.get("flags") or ())
    return [*(override for override, key in keys.items() if decides(key)), *flags]


def sweep_commands(groups: Iterable[Group]) -> list[str]:
    """Return commands that make exactly these runs. Groups that form a grid share a command."""
    sweeps: list[Sweep] = []
    # Grouping the runs again separates the class orders, which each need their own override.
    for group in group_runs(run for each in groups for run in each.runs):
        parts = (override.partition("=") for override in deciding_overrides(group))
        sweep: Sweep = {key + sign: (value,) for key, sign, value in parts}
        if "start_from=" in sweep:  # Each seed went on from its own run, whose seed it inherited.
            parts = (override.partition("=") for run in group.runs for override in run.overrides)
            sweep["start_from="] = tuple(value for key, _, value in parts if key == "start_from")
        else:
            sweep["seed="] = tuple(str(run.seed) for run in group.runs)
        sweeps.append(sweep)
    for key in dict.fromkeys(key for sweep in sweeps for key in sweep):
        if not key.startswith("--"):  # A flag takes a single value.
            sweeps = _merged(sweeps, key)
    return [
        shell_line(["cl-runner", *(key + ",".join(values) for key, values in sweep.items())])
        for sweep in sweeps
    ]


def shell_line(words: Iterable[str]) -> str:
    """Quote words for a POSIX shell. Hydra's own quotes stay readable, as in "path='a b'"."""
    return " ".join(
        f'"{word}"' if "'" in word and not re.search(r'["$`\\!]', word) else shlex.quote(word)
        for word in words
    )


def _merged(sweeps: list[Sweep], key: str) -> list[Sweep]:
    """Join the sweeps that differ only in their values for `key`."""

    def rest(sweep: Sweep) -> frozenset[tuple[str, frozenset[str]]]:
        return frozenset((name, frozenset(() if name == key else sweep[name])) for name in sweep)

    merged = []
    for alike in partition(sweeps, rest).values():
        values = tuple(dict.fromkeys(value for sweep in alike for value in sweep.get(key, ())))
        merged.append({**alike[0], key: values} if values else alike[0])
    return merged
