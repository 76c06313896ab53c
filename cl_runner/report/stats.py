"""Means, deviations and intervals over seeds."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple


class Summary(NamedTuple):
    mean: float
    deviation: float | None  # the sample deviation; unknown for one seed
    seeds: int


def summarize(values: Iterable[float | None]) -> Summary | None:
    """Summarise the values that exist. None where there are none."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return Summary(known[0], None, 1) if known else None
    mean = fmean(known)
    squares = math.fsum((value - mean) ** 2 for value in known)
    return Summary(mean, math.sqrt(squares / (len(known) - 1)), len(known))


def interval_95(summary: Summary) -> tuple[float, float] | None:
    """Student's 95% confidence interval of the mean. None for one seed."""
    if summary.deviation is None:
        return None
    margin = _t_quantile(0.975, summary.seeds - 1) * summary.deviation / math.sqrt(summary.seeds)
    return summary.mean - margin, summary.mean + margin


def squared_errors(one: Summary, other: Summary) -> tuple[float, float]:
    """Those of the two means. Where the other has no deviation, the first's stands for both."""
    first = one.deviation or 0
    second = first if other.deviation is None else other.deviation
    return first**2 / one.seeds, second**2 / other.seeds


def differs_clearly(one: Summary, other: Summary) -> bool:
    """Welch's one-sided test at 95%. One seed never differs clearly from anything."""
    first, second = squared_errors(one, other)
    if one.seeds < 2 or not first + second:
        return one.seeds > 1 and one.mean != other.mean
    degrees: float = one.seeds - 1
    if other.seeds > 1:
        degrees = (first + second) ** 2 / (first**2 / degrees + second**2 / (other.seeds - 1))
    return abs(one.mean - other.mean) > _t_quantile(0.95, degrees) * math.sqrt(first + second)


def _t_quantile(probability: float, degrees: float) -> float:
    from scipy.special import stdtrit  # scipy.stats is slow to load

    return float(stdtrit(degrees, probability))
