"""Short names for settings: enough to tell them apart, with the other differences in a note."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from cl_runner.report.records import Group, partition
from cl_runner.runs.records import is_number

METHOD_ORDER = (
    *(
        "sgd",
        "ogd",
        "pca_ogd",
        "cf_ogd",
        "kf_ogd",
        "owm",
        "aop",
        "gpm",
        "rls",
        "ewc",
        "agem",
        "lwf",
        "imm",
    ),
    *("icarl", "pgma", "rpsnet", "hnet", "er", "mir", "gss", "aser", "gdumb"),
)
UPPER_BOUND = "joint"
RAW_DATA_MARK = "†"

# These choose between algorithms, so the method's name alone would mislead.
_ALWAYS_NAMED = ("method.solver", "method.merge", "method.variant")
_APPROXIMATING = "method.project_every"
# Of keys that change together, the first in this list names the row.
_PREFERRED = (
    *("dataset.name", "scenario.name", "model.name", "model.depth", "model.width"),
    *_ALWAYS_NAMED,
    *("train.lr", "train.epochs"),
)
_MOST_KEYS_EXPLAINED = 4
_LONGEST_NAME = 70


def show(value: Any) -> str:
    """A value as it is typed in an override."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.15g}"
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def value_order(value: Any) -> tuple[int, float, str]:
    return (0, value, "") if is_number(value) else (1, 0, show(value))


def method_order(method: str) -> tuple[int, str]:
    if method in METHOD_ORDER:
        return METHOD_ORDER.index(method), ""
    return len(METHOD_ORDER) + (method == UPPER_BOUND), method


def belongs_to_method(key: str) -> bool:
    return key.startswith("method.") or key == "fingerprints.method"


def varying_keys(groups: Sequence[Group]) -> set[str]:
    first = groups[0].settings
    keys = {key for group in groups for key in group.settings}
    return {
        key
        for key in keys
        if any(repr(group.settings.get(key)) != repr(first.get(key)) for group in groups[1:])
    }


class Naming:
    """Names that tell apart the groups within each set of rivals.

    Rivals share a method and would otherwise land on one spot: a row, or a cell of a panel.
    With `alike`, a key of the model or the training that one method needs is named for all.
    """

    def __init__(self, rivals: Iterable[Sequence[Group]], alike: bool = False) -> None:
        by_method = partition(rivals, lambda groups: groups[0].method)
        self._keys = {method: _telling_keys(sets) for method, sets in by_method.items()}
        members = (group for sets in by_method.values() for groups in sets for group in groups)
        self._groups = list(dict.fromkeys(members))
        if alike:
            needed = set().union(*self._keys.values())
            shared = {key for key in needed if not belongs_to_method(key)}
            self._keys = {method: keys | shared for method, keys in self._keys.items()}
        every_key = {key for group in self._groups for key in group.settings}
        self._by_last_word = partition(every_key, lambda key: key.rpartition(".")[2])

    @property
    def keys(self) -> list[str]:
        """Those that some method needs to tell its settings apart."""
        return sorted(set().union(*self._keys.values()), key=_preference)

    def named(self, group: Group, without: Collection[str] = ()) -> dict[str, Any]:
        keys = self._keys[group.method] | (group.settings.keys() & set(_ALWAYS_NAMED))
        if group.settings.get(_APPROXIMATING, 1) != 1:
            keys.add(_APPROXIMATING)
        keys -= set(without)
        return {key: group.settings.get(key) for key in sorted(keys, key=_preference)}

    def describe(self, settings: dict[str, Any]) -> str:
        return " ".join(
            f"{self.short(key)}={_show_setting(key, value)}" for key, value in settings.items()
        )

    def label(self, group: Group, without: Collection[str] = ()) -> str:
        return f"{marked_method(group)} {self.describe(self.named(group, without))}".rstrip()

    def order(self, group: Group, without: Collection[str] = ()) -> tuple[Any, ...]:
        values = [(key, value_order(value)) for key, value in self.named(group, without).items()]
        return method_order(group.method), values

    def notes(self, shown_elsewhere: Collection[str] = ()) -> list[str]:
        """What the names leave out, although it differs between the groups."""
        by_method = partition(self._groups, lambda group: group.method)
        shown_elsewhere = {"method.name", _APPROXIMATING, *shown_elsewhere}
        differences = {}
        for key in sorted(varying_keys(self._groups) - shown_elsewhere):
            users = [
                group
                for members in by_method.values()
                if not belongs_to_method(key) or any(key in each.settings for each in members)
                for group in members
            ]
            values = self._by_value(users, key)
            named = key in _ALWAYS_NAMED or all(key in self._keys[each.method] for each in users)
            if len(values) > 1 and not named and not _follows_from_name(key, users):
                differences[key] = values
        if not differences:
            return []
        if len(differences) > _MOST_KEYS_EXPLAINED:
            return [f"Settings also differ in {', '.join(differences)}; see runs.csv."]
        return [_explain(key, values) for key, values in differences.items()]

    def _by_value(self, groups: list[Group], key: str) -> dict[str, list[Group]]:
        ordered = sorted(groups, key=lambda group: method_order(group.method))
        return partition(ordered, lambda group: _show_setting(key, group.settings.get(key)))

    def short(self, key: str) -> str:
        section, _, word = key.rpartition(".")
        if word == "name":
            return section
        unique = len(self._by_last_word.get(word, ())) == 1
        return word if unique and section != "fingerprints" else key


def marked_method(group: Group) -> str:
    return group.method + RAW_DATA_MARK * group.stores_raw_data


def variant(group: Group) -> str:
    """The method, with the choices that make it another algorithm."""
    keys = (key for key in _ALWAYS_NAMED if key in group.settings)
    choices = (f"{key.removeprefix('method.')}={show(group.settings[key])}" for key in keys)
    return " ".join([marked_method(group), *choices])


def file_name(text: str) -> str:
    """Safe on any file system, in a URL and in LaTeX's \\input."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[a-z0-9]+", letters.lower()))[:_LONGEST_NAME] or "unnamed"


def raw_data_notes(groups: Iterable[Group]) -> list[str]:
    stored = any(group.stores_raw_data for group in groups)
    return [f"{RAW_DATA_MARK} stores raw training examples."] if stored else []


def _show_setting(key: str, value: Any) -> str:
    return show(value)[:8] if key.startswith("fingerprints.") else show(value)


def _preference(key: str) -> tuple[int, str]:
    if key in _PREFERRED:
        return _PREFERRED.index(key), key
    return len(_PREFERRED) + key.startswith(("fingerprints.", "data.")), key


def _telling_keys(sets: Sequence[Sequence[Group]]) -> set[str]:
    contested = [groups for groups in sets if len(groups) > 1]
    keys = set().union(*map(varying_keys, contested))
    # A key that merely follows another, by a default, can go. One that was typed was a choice.
    runs = (run for groups in contested for group in groups for run in group.runs[:1])
    typed = {override.partition("=")[0] for run in runs for override in run.overrides}
    for key in sorted(keys - typed, key=_preference, reverse=True):
        rest = keys - {key}
        if all(_told_apart(groups, rest) for groups in contested):
            keys = rest
    return keys


def _told_apart(groups: Sequence[Group], keys: Collection[str]) -> bool:
    return len({repr([group.settings.get(key) for key in keys]) for group in groups}) == len(groups)


def _follows_from_name(key: str, groups: list[Group]) -> bool:
    """Two methods, or two models, differ in their code as a matter of course."""
    section, _, word = key.partition(".")
    if word != "_target_" and section != "fingerprints":
        return False
    name = f"{word if section == 'fingerprints' else section}.name"
    by_name = partition(groups, lambda group: show(group.settings.get(name)))
    return all(
        len({show(each.settings.get(key)) for each in same}) == 1 for same in by_name.values()
    )


def _explain(key: str, values: dict[str, list[Group]]) -> str:
    methods = {
        value: list(dict.fromkeys(group.method for group in groups))
        for value, groups in values.items()
    }
    listed = [method for users in methods.values() for method in users]
    if len(listed) > len(set(listed)):
        return f"{key} also differs; see runs.csv."
    parts = (f"{value} for {', '.join(users)}" for value, users in methods.items())
    return f"{key} is {'; '.join(parts)}."
