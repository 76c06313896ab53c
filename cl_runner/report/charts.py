"""A chart as a table of points, and which of its panels and lines are worth drawing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import pandas as pd

from cl_runner.report.measures import Measure
from cl_runner.report.naming import UNRANKED, readable, show, value_order
from cl_runner.report.stats import Summary

BAND_NOTE = "Bands span one sample deviation over seeds."
BAR_NOTE = "Lines span one sample deviation over seeds."

_MOST_PANELS = 24


class Point(NamedTuple):
    summary: Summary
    method: str
    x: Any
    y: Any = None  # a heatmap's row
    label: str = ""  # in the legend
    panel: str = ""
    published: bool = False  # a paper's value, drawn hollow beside ours
    mark: str = ""  # follows the value in a heatmap
    lead: float | None = None  # over the paper's best, for a method that the paper lacks
    best: bool = False


@dataclass(frozen=True)
class Chart:
    kind: Literal["curves", "bars", "heatmap"]
    name: str  # of its files
    title: str
    x_title: str
    measure: Measure
    points: pd.DataFrame  # as `frame` makes it
    notes: Sequence[str] = ()
    key: Sequence[str] = ()  # explains marks inside the picture, which travels without its notes
    y_title: str = ""  # of a heatmap's rows
    log_y: bool = False
    limits: tuple[float, float] | None = None  # of a heatmap's colours
    most_values_a_side: int = 25  # a larger heatmap has colours alone


def frame(points: Iterable[Point]) -> pd.DataFrame:
    """A column for each field of a point, and for each of its summary."""
    rows = [(*point, *point.summary) for point in points]
    table = pd.DataFrame(rows, columns=[*Point._fields, *Summary._fields])
    return table.astype({"deviation": float, "lead": float})


def fullest(points: pd.DataFrame, part: str, most: int) -> tuple[pd.DataFrame, list[str]]:
    """The points of up to `most` panels or labels, with a note if some were left out.

    Where another sweep crosses this one, it leaves many parts of a point or two each.
    """
    parts = points.groupby(part, sort=False).agg(filled=("x", "size"), method=("method", "first"))
    of_method = parts.groupby("method").filled
    # Methods take turns, so that the limit costs none all its parts. There are six dashes.
    parts = parts.assign(turn=of_method.rank(method="first", ascending=False))
    if part == "label":
        worth = parts[(4 * parts.filled > of_method.transform("max")) & (parts.turn <= 6)]
    else:
        worth = parts[3 * parts.filled > parts.filled.max()]
    kept = worth.sort_values(["turn", "filled"], ascending=[True, False]).index[:most]
    note = f"Shows the {len(kept)} fullest of {len(parts)} {part.replace('label', 'line')}s."
    return points[points[part].isin(kept)], [note] * (len(kept) < len(parts))


def heatmap(
    name: str, title: str, keys: Sequence[str], points: Sequence[Point], measure: Measure
) -> Chart:
    """`keys` names the rows and the columns, whose values become ordered categories."""
    shown = (point._replace(x=show(point.x), y=show(point.y)) for point in points)
    table, notes = fullest(frame(shown), "panel", _MOST_PANELS)
    rivals = table[table.method != UNRANKED]
    best = [measure.winner(cell.summary.to_dict()) for _, cell in rivals.groupby(["x", "y"])]
    table = table.assign(best=table.index.isin(best))
    for axis in "xy":
        values = sorted((getattr(points[at], axis) for at in table.index), key=value_order)
        table[axis] = pd.Categorical(table[axis], list(dict.fromkeys(map(show, values))))
    key = ["A frame marks the best panel of a cell, where its lead is beyond the seeds' noise."]
    chart = Chart("heatmap", name, title, readable(keys[1]), measure, table, notes)
    return replace(chart, y_title=readable(keys[0]), key=key * bool(table.best.any()))
