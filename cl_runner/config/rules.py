"""The one precedence of settings: file after file in Hydra's order, and then the command line.

A file's `rules` are values that depend on other settings. docs/sweeps.md gives their form.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cl_runner.errors import UserError

# The groups whose file fills the section of that name.
PARTS = ("dataset", "model", "scenario", "method", "optimizer", "schedule", "augment", "tracker")
RULE_KEYS = ("rules", "suits")  # one thing: users' files have it under either name
ABSENT = object()
_MOST_PASSES = 8
_CLASS = "method._target_"

Config = dict[str, Any]


@dataclass(frozen=True)
class FileRules:
    """What one file adds to those before it."""

    part: str | None  # None for a protocol's or an experiment's
    rules: list[Config]  # the first holds its plain values


def layer_of(path: str, package: str, content: Config, composed: Config) -> FileRules:
    """Hydra has merged the plain values. They are set again, to overrule earlier files' rules."""
    part = section if (section := package.partition(".")[0]) in PARTS else None
    plain = {key: value for key, value in content.items() if key not in RULE_KEYS}
    if part:  # whose nulls leave the value to the rules
        plain = {k: v for k, v in plain.items() if look_up(composed, f"{package}.{k}") is not None}
    rules = [{package: plain} if package else plain]
    for key in RULE_KEYS:
        listed = content.get(key) or []
        if not isinstance(listed, list) or not all(map(_is_rule, listed)):
            example = "- {when: {scenario: online}, train: {lr: 0.1}, ignores: [train.epochs]}"
            raise UserError(f"`{key}` in {path} must be a list of entries like `{example}`.")
        rules += listed
    return FileRules(part, rules)


def _is_rule(rule: Any) -> bool:
    kinds = {"when": dict, "ignores": list}
    return isinstance(rule, dict) and all(isinstance(rule.get(k, t()), t) for k, t in kinds.items())


def look_up(config: Any, key: str) -> Any:
    for name in key.split("."):
        config = config.get(name, ABSENT) if isinstance(config, dict) else ABSENT
    return config


def merge(config: Config, key: str, value: Any) -> None:
    """As Hydra merges: a section key by key, and anything else whole."""
    *parents, name = key.split(".")
    for parent in parents:
        if not isinstance(config.get(parent), dict):
            config[parent] = {}
        config = config[parent]
    _merge(config, name, value)


def _merge(config: Config, name: str, value: Any) -> None:
    if value is ABSENT:
        config.pop(name, None)
    elif isinstance(value, dict) and isinstance(config.get(name), dict):
        for inner, item in value.items():
            _merge(config[name], inner, item)
    else:
        config[name] = copy.deepcopy(value)


def apply_rules(
    composed: Config, layers: Sequence[FileRules], typed: Mapping[str, Any]
) -> tuple[Config, list[str]]:
    """The run's settings, and the keys that its method ignores.

    A rule's `when` is about the final settings, which later files help to decide. So the layers are
    applied again until nothing changes.
    """
    final = _layered(composed, [], typed, composed)[0]
    for _ in range(_MOST_PASSES):
        config, ignored = _layered(composed, layers, typed, final)
        if config == final:
            return config, ignored
        final = config
    raise UserError("The `rules` undo each other: one changes a setting that its `when` tests.")


def _layered(
    composed: Config, layers: Sequence[FileRules], typed: Mapping[str, Any], final: Config
) -> tuple[Config, list[str]]:
    config, ignored = copy.deepcopy(composed), list[str]()
    for layer in layers:
        # What a class ignores, a user's subclass under the same file may use.
        is_its_class = look_up(layer.rules[0], _CLASS) in (ABSENT, look_up(final, _CLASS))
        for rule in (rule for rule in layer.rules if _holds(rule.get("when") or {}, final)):
            ignored += rule.get("ignores", []) if is_its_class else []
            for key, value in _assignments(rule):
                # A method that names a width for an MLP must not resize every other model.
                section = key.partition(".")[0]
                is_anothers = section in PARTS and layer.part not in (None, section)
                if not is_anothers or look_up(composed, key) is None:
                    merge(config, key, value)
    for key, value in typed.items():
        merge(config, key, value)
    return config, ignored


def _holds(demands: Config, config: Config) -> bool:
    return all(
        look_up(config, f"{key}.name" if key in PARTS else key)
        in (wanted if isinstance(wanted, list) else [wanted])
        for key, wanted in demands.items()
    )


def _assignments(rule: Config) -> list[tuple[str, Any]]:
    pairs = []
    for key, value in rule.items():
        if key not in ("when", "ignores"):
            is_section = isinstance(value, dict)
            pairs += [(f"{key}.{k}", v) for k, v in value.items()] if is_section else [(key, value)]
    return pairs
