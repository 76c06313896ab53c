"""A run's settings, held against a paper's demands and against the defaults in conf/."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from cl_runner.runs.records import FlatConfig, is_number

_PACKAGE = Path(__file__).parents[1]
_CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_PARTS = ("model", "scenario", "method")  # a later one's rules overrule an earlier one's


@cache
def read_yaml(path: Path) -> dict[str, Any]:
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def fits(settings: FlatConfig, demands: FlatConfig) -> bool:
    """`method` stands for `method.name`, and so on."""
    return all(
        _meets(settings.get(key, settings.get(f"{key}.name")), demand)
        for key, demand in demands.items()
    )


def _meets(value: Any, demand: Any) -> bool:
    match demand:
        case list():
            return value in demand
        case {"at_least": least}:
            return is_number(value) and value >= least
        case {"other_than": excluded}:
            return value not in excluded
    return value == demand


def defaults(settings: FlatConfig) -> FlatConfig:
    """What this method takes unasked on this model, scenario and data. Empty for a user's method.

    A setting that the method ignores has its own value as its default.
    """
    files = {part: _built_in(part).get(settings.get(f"{part}.name", ""), {}) for part in _PARTS}
    if not files["method"]:
        return {}
    stated = _dotted({"train": read_yaml(_CONF / "config.yaml")["train"], **files})
    found = dict(stated)
    for part, file in files.items():
        for rule in file.get("rules", ()):
            if fits(settings, rule.get("when", {})):
                for key, value in _dotted(rule).items():
                    if key.startswith(part) or stated.get(key, "not its key") is None:
                        found[key] = value
                ignored = tuple(rule.get("ignores", ()))
                found |= {key: each for key, each in settings.items() if key.startswith(ignored)}
    return found


@cache
def _built_in(part: str) -> dict[str, dict[str, Any]]:
    return {path.stem: read_yaml(path) for path in (_CONF / part).glob("*.yaml")}


def _dotted(config: dict[str, Any]) -> dict[str, Any]:
    sections = {name: each for name, each in config.items() if isinstance(each, dict)}
    return {f"{name}.{key}": at for name, each in sections.items() for key, at in each.items()}
