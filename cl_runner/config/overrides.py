"""Overrides as typed, and their expansion into the points of a sweep."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from cl_runner.errors import UserError

_FOLDER_KEYS = ("output_dir", "data_dir")


@dataclass(frozen=True)
class Value:
    parsed: Any
    text: str = field(compare=False)


Axes = dict[str, list[Value]]  # every value that a command gives to each key
Point = dict[str, Value]


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def parse(words: Iterable[str], loader: ConfigLoader) -> Axes:
    parser = OverridesParser.create(loader)
    axes: Axes = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or key.startswith("~"):
            raise UserError(
                f"{word} is not of the form KEY=VALUE. Quote a value that holds spaces, as in "
                'output_dir="my runs", and write KEY=null to clear a key.'
            )
        key = key.lstrip("+")
        if key in (*_FOLDER_KEYS, "dataset.path") and not text.startswith(("'", '"')):
            axes[key] = _paths(key, text)
            continue
        if re.fullmatch(r"\d+,0\d+", text):
            raise UserError(f"{word}: a comma makes a sweep. Write {key}={text.replace(',', '.')}.")
        try:
            override = parser.parse_override(f"{key}={text}")
            texts = (
                list(override.sweep_string_iterator()) if override.is_sweep_override() else [text]
            )
            axes[key] = [Value(parser.parse_override(f"{key}={t}").value(), t) for t in texts]
        except HydraException as error:
            raise UserError(
                f"{word} cannot be read. Separate values by single commas, and put text with "
                f"other signs in two pairs of quotes: \"{key}='{text}'\"."
            ) from error
        if not axes[key]:
            raise UserError(f"{word} gives no values.")
    return axes


def _paths(key: str, text: str) -> list[Value]:
    """Taken as typed, since Hydra's grammar refuses accents, spaces, brackets and more."""
    is_one = key in _FOLDER_KEYS or Path(text).expanduser().exists()
    paths = [text] if is_one else text.split(",")
    return [Value(None if path == "null" else path, path) for path in paths]


def expand(axes: Axes, preset: Sequence[Point] = ({},)) -> list[Point]:
    """Apply each axis to the preset's points.

    A value that some of the points have selects those. Any other value is set in all of them.
    """
    points = list(preset)
    for key, values in axes.items():
        present = [value for value in values if any(point.get(key) == value for point in points)]
        points = [
            point | {key: value}
            for point in points
            for value in values
            if value not in present or point.get(key) == value
        ]
        points = list({repr(point): point for point in points}.values())
    return points
