"""Name a table's rows and a chart's lines.

A name is the method, with just enough settings to tell it from the others: "owm alpha=4".
Notes below the table then give the differences that the names leave out.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from cl_runner.report.groups import Group, partition
from cl_runner.runs import is_version_key
from cl_runner.runs.records import is_number
from cl_runner.runs.searches import searched_keys

METHOD_ORDER = (
    *("sgd", "ogd", "pca_ogd", "cf_ogd", "kf_ogd", "owm", "aop", "gpm", "sgp", "trgp"),
    *("adam_nscl", "inflora", "ncm", "rls", "ewc", "si", "agem", "lwf", "imm", "icarl", "pgma"),
    *("rpsnet", "hnet", "er", "derpp", "er_ace", "mir", "gss", "aser", "gdumb"),
)
UNRANKED = "joint"  # It retrains on all the data, so it is not a continual learner.

# These keys choose between algorithms, so the method's name alone would mislead.
VARIANT_KEYS = ("method.solver", "method.merge", "method.variant")
# If several keys change together, the one that comes first here names the row.
_PREFERRED_KEYS = (
    *("dataset.name", "scenario.name", "model.name", "model.depth", "model.width"),
    *(*VARIANT_KEYS, "train.lr", "train.epochs"),
)
_READABLE = {
    "mnist": "MNIST",
    "mnist_sample": "MNIST sample",
    "fashion_mnist": "Fashion-MNIST",
    "emnist": "EMNIST",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "cifar10_features": "CIFAR-10 features",
    "cifar100_features": "CIFAR-100 features",
    "task_il": "task-incremental",
    "class_il": "class-incremental",
    "domain_il": "domain-incremental",
    "model.depth": "Depth",
    "model.width": "Width",
    "train.lr": "Learning rate",
}
# A run records its versions of the code and data under this prefix. No user sets these keys.
_FINGERPRINT = "fingerprints."
_FINGERPRINT_NAMES = {
    "dataset": "data version",
    "checkpoint": "pretrained weights",
    "method": "method code",
    "model": "model code",
    "revision": "code revision",
    "execution": "execution mode",
    "batch_norm": "BatchNorm handling",
    "guards": "guard handling",
    "lora": "LoRA handling",
}
_MOST_KEYS_EXPLAINED = 4
_LONGEST_FILE_NAME = 70


def show(value: Any) -> str:
    """Format a value as it would be typed in an override."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.15g}"
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def show_key(key: str) -> str:
    """Return a config key as it is, and a fingerprint's key in plain words."""
    if not key.startswith(_FINGERPRINT):
        return key
    name = key.removeprefix(_FINGERPRINT)
    return _FINGERPRINT_NAMES.get(name, name.replace("_", " "))


def show_setting(group: Group, key: str) -> str:
    """Format a group's value for a key. A fingerprint's digest is cut to eight digits."""
    value = group.settings.get(key)
    if not key.startswith(_FINGERPRINT):
        return show(value)
    if value is None:
        return "built-in" if show_key(key).endswith(" code") else "standard"
    return re.sub("([0-9a-f]{8})[0-9a-f]+", r"\1", show(value))


def readable(name: str) -> str:
    return _READABLE.get(name, show_key(name))


def counted(count: int, singular: str, plural: str = "") -> str:
    """Return text such as "1 task" or "5 tasks"."""
    return f"{count} {singular if count == 1 else plural or singular + 's'}"


def listed(words: Iterable[str]) -> str:
    """Return text such as "sgd, ogd and ewc"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def value_order(value: Any) -> tuple[int, float, str]:
    """Return a sort key that puts numbers first, by size, and then all else, by its text."""
    return (0, value, "") if is_number(value) else (1, 0, show(value))


def method_order(method: str) -> tuple[int, str]:
    """Return a sort key that puts built-in methods first, then users' methods, then `joint`."""
    if method in METHOD_ORDER:
        return METHOD_ORDER.index(method), ""
    return len(METHOD_ORDER) + (method == UNRANKED), method


def belongs_to_method(key: str) -> bool:
    return key.startswith(("method.", "fingerprints.method"))


def values_of(group: Group, keys: Iterable[str]) -> str:
    """Return a text that is equal for groups with the same values for these keys."""
    return repr([group.settings.get(key) for key in keys])


def varying_keys(groups: Sequence[Group]) -> set[str]:
    """Return the keys in which these groups do not all agree."""
    keys = {key for group in groups for key in group.settings}
    return {key for key in keys if len({repr(group.settings.get(key)) for group in groups}) > 1}


class Naming:
    """Choose the settings that appear in the names of one table or chart.

    Args:
        clashes: Lists of groups. The groups in one list share a method and a place, such as a cell
            of a heatmap, so their names must differ.
        same_keys_for_all: If one method's names need a key of the model or the training, put that
            key in the names of all methods.

    Attributes:
        keys: The keys that tell any of the groups apart.
        shared_keys: Those of `keys` that are not a method's own, such as `model.width`.
    """

    def __init__(self, clashes: Iterable[Sequence[Group]], same_keys_for_all: bool = False) -> None:
        by_method = partition(clashes, lambda groups: groups[0].method)
        self._keys = {method: _distinguishing_keys(lists) for method, lists in by_method.items()}
        self.keys = sorted(set().union(*self._keys.values()), key=_preference)
        self.shared_keys = [key for key in self.keys if not belongs_to_method(key)]
        if same_keys_for_all:
            for keys in self._keys.values():
                keys.update(self.shared_keys)
        members = (group for lists in by_method.values() for groups in lists for group in groups)
        self._groups = sorted(dict.fromkeys(members), key=lambda group: method_order(group.method))
        every_key = {key for group in self._groups for key in group.settings}
        self._by_last_word = partition(every_key, lambda key: key.rpartition(".")[2])

    def keys_in_name(
        self, group: Group, without: Collection[str] = (), full: bool = False
    ) -> list[str]:
        """List the keys that a group's name shows, leaving out those in `without`.

        `full` adds each changed setting that an override set or that is the method's own.
        """
        keys = self._keys[group.method] | (group.settings.keys() & set(VARIANT_KEYS))
        if full:
            for key in group.changed_keys:
                if key in group.overridden_keys or belongs_to_method(key):
                    keys.add(key)
        if group.settings.get("method.project_every", 1) != 1:  # It makes the method approximate.
            keys.add("method.project_every")
        return sorted(keys - set(without), key=_preference)

    def describe(self, group: Group, keys: Iterable[str]) -> str:
        """Return text such as "depth=4 width=100"."""
        return " ".join(f"{self.short(key)}={show_setting(group, key)}" for key in keys)

    def label(self, group: Group, without: Collection[str] = (), full: bool = False) -> str:
        """Return a group's name. `keys_in_name` explains the arguments."""
        settings = self.describe(group, self.keys_in_name(group, without, full))
        return f"{marked_method(group)} {settings}".rstrip()

    def order(self, group: Group, without: Collection[str] = ()) -> tuple[Any, ...]:
        """Return a sort key: the method, and then the values in the name."""
        keys = self.keys_in_name(group, without)
        values = [(key, value_order(group.settings.get(key))) for key in keys]
        return method_order(group.method), values

    def short(self, key: str) -> str:
        """Shorten "model.depth" to "depth" if no other key ends so, and "model.name" to "model"."""
        section, _, word = key.rpartition(".")
        if word == "name":
            return section
        is_unique = len(self._by_last_word.get(word, ())) <= 1
        return word if is_unique and not key.startswith(_FINGERPRINT) else show_key(key)

    def notes(self, shown_elsewhere: Collection[str] = ()) -> list[str]:
        """Describe the settings that no name shows, if they were changed or differ by group."""
        shown = {
            group: {"method.name", *self.keys_in_name(group), *shown_elsewhere}
            for group in self._groups
        }
        changed = {group: group.changed_keys - shown[group] for group in self._groups}
        differences = {}
        for key in sorted(varying_keys(self._groups)):
            is_own = belongs_to_method(key)
            if key.endswith("._target_") or (is_own and is_version_key(key)):
                continue  # Two methods, or two models, always differ in their code.
            groups = [group for group in self._groups if key not in shown[group] | changed[group]]
            if is_own:
                groups = [group for group in groups if key in group.settings]
            if len({values_of(group, [key]) for group in groups}) > 1:
                by_value = _methods_by_value(key, groups).items()
                parts = (f"{value} for {', '.join(methods)}" for value, methods in by_value)
                subject = f"The {show_key(key)}" if key.startswith(_FINGERPRINT) else key
                differences[key] = f"{subject} is {'; '.join(parts)}."
        notes = list(differences.values())
        if len(notes) > _MOST_KEYS_EXPLAINED:
            keys = ", ".join(map(show_key, differences))
            notes = [f"Settings also differ in {keys}; see runs.csv."]
        return [*changes_note(changed), *notes]


def changes_note(changed: Mapping[Group, Collection[str]]) -> list[str]:
    """Return a note such as "Not at the defaults: train.lr=0.1 for owm.", or an empty list.

    `changed` gives the keys to mention for each group.
    """
    all_methods = list(dict.fromkeys(group.method for group in changed))
    settings_by_methods = defaultdict(list)
    for key in sorted({key for keys in changed.values() for key in keys}):
        groups = [group for group in changed if key in changed[group]]
        for values, methods in _methods_by_value(key, groups).items():
            text = f"{show_key(key)}={values}"
            in_use = {show_setting(group, key) for group in changed if group.method in methods}
            if len(in_use) > len(values.split(" or ")):
                text += " (in some rows)"
            whose = "" if methods == all_methods else f" for {', '.join(methods)}"
            settings_by_methods[whose].append(text)
    parts = [", ".join(texts) + whose for whose, texts in sorted(settings_by_methods.items())]
    return [f"Not at the defaults: {'; '.join(parts)}."] if parts else []


def marked_method(group: Group) -> str:
    """Return the method's name, with a dagger if it stores training examples."""
    return f"{group.method}†" if group.stores_raw_data else group.method


def variant(group: Group) -> str:
    """Return the method with the settings that choose its algorithm: "cf_ogd solver=adam"."""
    keys = (key for key in VARIANT_KEYS if key in group.settings)
    choices = (f"{key.removeprefix('method.')}={show(group.settings[key])}" for key in keys)
    return " ".join([marked_method(group), *choices])


def file_name(text: str) -> str:
    """Reduce text to a name that is safe on any file system, in a URL and in LaTeX's \\input."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[a-z0-9]+", letters.lower()))[:_LONGEST_FILE_NAME] or "unnamed"


def raw_data_notes(groups: Iterable[Group]) -> list[str]:
    if any(group.stores_raw_data for group in groups):
        return ["† stores raw training examples."]
    return []


def preset_notes(groups: Iterable[Group]) -> list[str]:
    overrides = {each for group in groups for run in group.runs for each in run.overrides}
    presets = sorted(each for each in overrides if each.startswith(("experiment=", "protocol=")))
    return [f"Other settings come from {', '.join(presets)}."] if presets else []


def _preference(key: str) -> tuple[int, str]:
    if key in _PREFERRED_KEYS:
        return _PREFERRED_KEYS.index(key), key
    return len(_PREFERRED_KEYS) + key.startswith((_FINGERPRINT, "data.")), key


def _distinguishing_keys(clashes: Sequence[Sequence[Group]]) -> set[str]:
    """Find a small set of keys whose values tell apart the groups within each list."""
    clashes = [groups for groups in clashes if len(groups) > 1]

    def tells_apart(keys: set[str]) -> bool:
        return all(len({values_of(g, keys) for g in groups}) == len(groups) for groups in clashes)

    keys = set().union(*map(varying_keys, clashes))
    # A key whose default only follows another key can go. A key that the user set always stays.
    # A key that a search chose follows the others too.
    members = [group for groups in clashes for group in groups]
    overridden = {key for one in members for key in one.overridden_keys - searched_keys(one.runs)}
    for key in sorted(keys - overridden, key=_preference, reverse=True):
        if tells_apart(keys - {key}):
            keys.remove(key)
    return keys


def _methods_by_value(key: str, groups: list[Group]) -> dict[str, list[str]]:
    """Sort methods by their values for a key: {"0.1": ["sgd", "ewc"], "0.1 or 1": ["owm"]}."""
    by_method = partition(groups, lambda group: group.method)

    def values(method: str) -> str:
        return " or ".join(dict.fromkeys(show_setting(group, key) for group in by_method[method]))

    return partition(by_method, values)
