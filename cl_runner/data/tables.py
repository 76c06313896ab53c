"""Examples from the rows of a table: numbers in many columns, or a text in one."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cl_runner.data.config import DatasetConfig
from cl_runner.data.raw import (
    PART_NAMES,
    Part,
    RawData,
    listing,
    table_paths,
    with_held_out_part,
    with_test_part,
)
from cl_runner.data.table_files import (
    column_key,
    names,
    numbers,
    read_frame,
    require_columns,
    texts,
    with_keys,
)
from cl_runner.errors import UserError

log = logging.getLogger(__name__)

# In a table that is sorted by class, such a column would give the labels away.
ROW_NUMBERS = r"unnamed: \d+|id|index"
PART_OF_NAME = {name: part for part, spellings in PART_NAMES.items() for name in spellings}


def read_table(path: Path, config: DatasetConfig) -> RawData:
    frames, roles = _frames(path, config)
    train = frames["train"]
    columns = (roles["text"],) if "text" in roles else _features(path, train, roles)

    def read(frame: pd.DataFrame) -> Part:
        require_columns(path, frame, columns, "the training rows have it")
        x = texts(frame[columns[0]]) if "text" in roles else numbers(frame[list(columns)])
        tasks = names(frame[roles["task"]]) if "task" in roles else None
        return Part(x, names(frame[roles["label"]]), tasks)

    part = read(train)
    if (count := len(set(part.labels))) > max(20, len(train) / 2):
        raise UserError(
            f"{path}: the column {roles['label']} has {count} different values in {len(train)} "
            "rows, so it holds no classes. Check dataset.label."
        )
    if (test := frames.get("test", frames.get("val"))) is None:
        if (
            beside := path.with_name(path.name.replace("train", "test"))
        ) != path and beside.is_file():
            log.warning("To test on %s, give its folder as dataset.path.", beside.name)
        return replace(with_held_out_part(path, part, config.test_fraction), columns=columns)
    if "test" not in frames:
        log.info("%s: testing on the validation rows.", path)
    return replace(with_test_part(path, part, lambda: read(test)), columns=columns)


def inputs_of_rows(origin: str, rows: Any, columns: tuple[str, ...], are_texts: bool) -> Any:
    """From a DataFrame, a row of one, a dict of cells or of columns, a list of rows, or texts.

    Numbers without names pass as they are.
    """
    first = rows[0] if isinstance(rows, list | tuple) and rows else rows
    if isinstance(rows, pd.Series) and not {*map(column_key, rows.index)} & {*columns}:
        first = None  # a column, or a row without names
    if not (columns and isinstance(first, Mapping | pd.DataFrame | pd.Series)):
        if not are_texts:
            return rows
        cells = np.atleast_1d(np.array(rows, dtype=object))
        if cells.ndim > 1 or not all(isinstance(cell, str) for cell in cells):
            raise UserError("The model was trained on texts. Give a string or a list of strings.")
        columns, rows = ("text",), {"text": cells}
    is_columns = isinstance(rows, Mapping) and all(np.ndim(each) for each in rows.values())
    is_one = isinstance(rows, Mapping | pd.Series) and not is_columns
    frame = with_keys(origin, pd.DataFrame([rows] if is_one else rows))
    require_columns(origin, frame, columns, "the model was trained on it")
    if frame.empty:
        raise UserError(f"{origin} have no rows.")
    frame.index = pd.Index([f"{origin}, row {row}" for row in frame.index])
    return texts(frame[columns[0]]) if are_texts else numbers(frame[list(columns)])


def _frames(path: Path, config: DatasetConfig) -> tuple[dict[str, pd.DataFrame], dict[str, str]]:
    """The rows of each part, and the column of each role."""
    given = {"label": config.label, "text": config.text, "task": config.task, "split": config.split}
    roles = {role: column_key(name) for role, name in given.items() if name is not None}
    ignored = [column_key(name) for name in config.ignore or ()]
    textual = {*given, *roles.values()}
    files = table_paths(path)
    text_key = roles.get("text", "text")
    frames = {part: read_frame(file, textual, text_key) for part, file in files.items()}
    require_columns(files["train"], frames["train"], ignored, "dataset.ignore")
    frames = {part: each.drop(columns=ignored, errors="ignore") for part, each in frames.items()}

    # A column that bears a role's name has that role, so that it is never passed over.
    unclaimed = {*frames["train"].columns} - {*roles.values()}
    roles = {"label": "label"} | {key: key for key in given.keys() & unclaimed} | roles
    if len(set(roles.values())) < len(roles):
        raise UserError(f"dataset.{', dataset.'.join(roles)} must name different columns.")
    for part, frame in frames.items():
        for role, key in roles.items():
            require_columns(files[part], frame, [key], f"dataset.{role}")
        # Files that were joined end to end repeat their first line.
        if "text" in roles:
            is_header = [frame[key].map(column_key) == key for key in roles.values()]
            frames[part] = frame[~np.all(is_header, axis=0)]
    if "split" not in roles:
        return frames, roles
    return _by_split(path, pd.concat(frames.values()), roles["split"]), roles


def _by_split(path: Path, frame: pd.DataFrame, key: str) -> dict[str, pd.DataFrame]:
    values = texts(frame[key])
    parts = np.array([(PART_OF_NAME | {"dev": "val"}).get(column_key(v), "") for v in values])
    if not all(parts):
        at = int((parts == "").argmax())
        raise UserError(
            f"{frame.index[at]}, column {key}: {values[at]!r} is not train, test or val. "
            f"If the column says something else, set dataset.ignore=[{key}]."
        )
    if "train" not in parts:
        raise UserError(f"{path}: no row has train in the column {key}.")
    return {part: frame[parts == part] for part in set(parts)}


def _features(path: Path, frame: pd.DataFrame, roles: dict[str, str]) -> tuple[str, ...]:
    others = [key for key in frame.columns if key not in roles.values()]
    counters = [key for key in others if re.fullmatch(ROW_NUMBERS, key)]
    if filled := [key for key in counters if frame[key].notna().any()]:
        log.warning("%s: taken for row numbers, and left out: %s.", path, listing(filled))
    if len(others) == len(counters):
        raise UserError(f"{path} has no column of inputs beside {listing(frame.columns)}.")
    return tuple(key for key in others if key not in counters)
