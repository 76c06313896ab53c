"""CSV, TSV and Parquet files as DataFrames, and their cells as numbers or as names."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from cl_runner.data.raw import listing, require_memory
from cl_runner.errors import UserError

# While it is parsed, a table takes many times the size of its file.
BYTES_PER_BYTE = 10


def read_frame(path: Path, textual: Collection[str], text_key: str) -> pd.DataFrame:
    """Columns go by `column_key`, and those in `textual` are as typed. The index names the rows."""
    require_memory(path, BYTES_PER_BYTE * path.stat().st_size, "Save fewer rows or columns.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame, first_row = pd.read_parquet(path), 1
            frame = frame.reset_index(drop=None in frame.index.names)
        else:
            frame, first_row = _read_delimited(path, textual, text_key), 2
    except ImportError as error:
        raise UserError(
            "Parquet needs pyarrow, the extra `parquet`: pip install pyarrow"
        ) from error
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except pd.errors.ParserError as error:
        raise UserError(
            f"{path}: {str(error).strip().rstrip('.')}. The first line must name the columns, and "
            "a text that holds a separator or a quote must stand in double quotes."
        ) from error
    except (ValueError, OSError) as error:
        raise UserError(f"{path} cannot be read as a table: {error}") from error
    frame.index = pd.Index([f"{path}, row {first_row + row}" for row in range(len(frame))])
    frame = with_keys(path, frame).dropna(how="all")
    if frame.empty:
        raise UserError(f"{path} has no rows below its column names.")
    return frame


def column_key(name: object) -> str:
    """Case and spacing do not tell columns apart."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def with_keys(origin: Path | str, frame: pd.DataFrame) -> pd.DataFrame:
    keys = [column_key(name) or f"unnamed: {at}" for at, name in enumerate(frame.columns)]
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise UserError(
            f"{origin} has several columns named {listing(repeated)}. Its first line must give "
            "each a name of its own."
        )
    return frame.set_axis(keys, axis=1)


def require_columns(origin: Path | str, frame: pd.DataFrame, keys: Iterable[str], why: str) -> None:
    if missing := [key for key in keys if key not in frame.columns]:
        raise UserError(
            f"{origin}: no column is named {listing(missing)} ({why}). The first line must name "
            f"the columns, and has: {listing(frame.columns, 20)}."
        )


def numbers(frame: pd.DataFrame) -> np.ndarray:
    """(rows, columns) float32. A Parquet column of equally long lists gives a column an item."""
    columns = []
    for _, cells in frame.items():
        if isinstance(cells.iloc[0], np.ndarray | list):
            _refuse_any(cells, cells.map(np.shape) != np.shape(cells.iloc[0]), "differs in length")
            parsed = pd.DataFrame(cells.tolist()).apply(pd.to_numeric, errors="coerce")
        elif cells.dtype.kind in "biuf":
            parsed = cells.to_frame()
        else:
            typed = cells.map(column_key).replace({"true": "1", "false": "0"})
            parsed = pd.to_numeric(typed, errors="coerce").to_frame()
        with np.errstate(over="ignore"):  # what float32 cannot hold is reported as infinite
            columns.append(parsed.to_numpy(np.float32, na_value=np.nan))
        _refuse_any(
            cells,
            ~np.isfinite(columns[-1]).all(axis=1),
            "is not a number like 1234.5, without a unit or a thousands separator",
            f"Correct it, or leave the column out with dataset.ignore=[{cells.name}]. A column "
            "of texts is dataset.text.",
        )
    return np.hstack(columns)


def texts(cells: pd.Series) -> np.ndarray:
    """Strings in an array of objects, with single spaces and composed accents."""
    clean = [" ".join(unicodedata.normalize("NFC", str(cell)).split()) for cell in cells]
    values = np.array(clean, dtype=object)
    _refuse_any(cells, cells.isna().to_numpy() | (values == ""), "is empty")
    return values


def names(cells: pd.Series) -> np.ndarray:
    """Of classes or tasks: whole numbers if all are, so that 3.0 is 3 while 007 stays text."""
    values = texts(cells)
    spellings: dict[str, str] = {}
    for name, _ in Counter(values).most_common():
        # A and a can be two classes of letters.
        usual = spellings.setdefault(column_key(name).rstrip(".") if len(name) > 1 else name, name)
        if usual != name:
            _refuse(cells, values == name, f"is nearly {usual!r}", "Spell them alike, or apart.")
    if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.0*)?", name) for name in spellings.values()):
        return np.array([int(name.partition(".")[0]) for name in values])
    return values.astype(str)


def _refuse_any(cells: pd.Series, is_bad: Any, problem: str, cure: str = "") -> None:
    if is_bad.any():
        _refuse(cells, is_bad, problem, cure)


def _refuse(cells: pd.Series, is_bad: Any, problem: str, cure: str) -> NoReturn:
    at = int(np.argmax(is_bad))
    shown = (
        "the cell is empty" if cells.isna().iloc[at] else f"{str(cells.iloc[at])[:40]!r} {problem}"
    )
    more = f" ({is_bad.sum()} such rows)" * int(is_bad.sum() > 1)
    raise UserError(f"{cells.index[at]}, column {cells.name}: {shown}{more}. {cure}".strip())


def _read_delimited(path: Path, textual: Collection[str], text_key: str) -> pd.DataFrame:
    text = path.read_text("utf-8-sig").lstrip("\n")
    first_line = text.partition("\n")[0]
    separator = max("\t;,|", key=first_line.count)
    has_texts = text_key in [column_key(name).strip('"') for name in first_line.split(separator)]
    # In 1,234 and 1.234 either sign could separate thousands, so those prove nothing.
    has_commas = separator != "," and re.search(r"\d,(\d\d?|\d{4,})\b", text)
    options: dict[str, Any] = {
        "sep": separator,
        "decimal": "," if has_commas and not re.search(r"\d\.\d", text) else ".",
        "skipinitialspace": True,
        "skip_blank_lines": False,  # they count in the rows' numbers
        "keep_default_na": False,  # NA and None can be labels
        "na_values": [""],
    }

    content = text.encode()

    def parsed(quoting: Any) -> pd.DataFrame:
        def read(**more: Any) -> pd.DataFrame:
            return pd.read_csv(io.BytesIO(content), quoting=quoting, **options, **more)

        if has_texts:  # the faster parser lets a stray quote swallow the rows that follow
            cells = read(header=None, dtype=str, engine="python")
            return cells[1:].set_axis(cells.iloc[0].fillna("").tolist(), axis=1)
        # With a second line, since pandas would take what that has too many for an index.
        header = read(header=None, nrows=2, dtype=str).iloc[0].fillna("")
        types = {at: str for at, name in header.items() if column_key(name) in textual}
        frame = read(header=0, names=header.index, dtype=types, low_memory=False)
        return frame.set_axis(header.tolist(), axis=1)

    try:
        return parsed(csv.QUOTE_MINIMAL)
    except pd.errors.ParserError:
        if separator != "\t":
            raise
        return parsed(csv.QUOTE_NONE)  # many TSV files take quotes as part of the text
