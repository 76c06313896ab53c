"""From a section of the config to what its constructor receives."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any


def own_settings(section: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor's keys, as they stand in the config."""
    return {key: value for key, value in section.items() if key not in ("_target_", "name")}


def targets(value: Any) -> Iterator[str]:
    """Every `_target_` in a config's value, at any depth."""
    if isinstance(value, Mapping) and value.get("_target_"):
        yield value["_target_"]
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from targets(item)


def construct(section: Mapping[str, Any], *supplied: Any) -> Any:
    """Call the section's `_target_` with what the runner supplies, and then with its settings."""
    return constructor(section)(*supplied)


def constructor(section: Mapping[str, Any]) -> partial[Any]:
    arguments = {key: _built(value) for key, value in own_settings(section).items()}
    return partial(pkgutil.resolve_name(section["_target_"]), **arguments)


def _built(value: Any) -> Any:
    if not any(targets(value)):
        return value
    from hydra.utils import instantiate

    return instantiate(value, _convert_="all")
