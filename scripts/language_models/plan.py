"""Decides which runs to make and which rate each way gets, from validation figures alone.

Every way is tuned by one rule, at seed 0, with a budget of six runs:

1. It tries three rates, a factor of three apart.
2. Its best point is the one that forgets least of those that learn enough. Enough is what the best
   unguarded run learned, less the problem's slack.
3. While that point lies at an edge of the grid, the grid is widened there. Then the gap below it is
   halved.
4. Its chosen rate is where the line from the point below to the best point learns just enough.

Recall cannot pass 1, so on the facts a higher rate has nothing to add once a way learns enough.
There a way starts with the lower two rates, and goes higher only while it learns too little.

Three new seeds then run at the chosen rate, and only they are measured on the test texts. The
plan is a function of the finished runs, so it is the same in whatever order they finish.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from scripts.language_models.problems import Problem
from scripts.language_models.ways import WAYS

SPACING = 3
MOST_TUNING_RUNS = 6
TEST_SEEDS = (1, 2, 3)


class Run(NamedTuple):
    """The settings that tell one run of a problem from another."""

    way: str
    rate: float
    seed: int = 0
    split: str = "validation"


Figures = Mapping[Run, Mapping[str, Any] | None]  # None stands for a run that diverged.


class Point(NamedTuple):
    """A point of a way's validation curve."""

    rate: float
    learned: float
    forgot: float


class Choice(NamedTuple):
    """What the validation figures say about one way."""

    curve: list[Point]  # by rising rate
    best: int  # the index of the best point
    chosen: Point  # its figures are interpolated
    falls_short: bool  # whether no rate learned enough


def choose(problem: Problem, figures: Figures) -> dict[str, Choice]:
    """Return the choice for each way that has a validation run, once an unguarded one has."""
    curves = _curves(problem, figures)
    peaks = {way: max(point.learned for point in curve) for way, curve in curves.items()}
    unguarded = [peak for way, peak in peaks.items() if not WAYS[way].is_guarded]
    if not unguarded:
        return {}
    # To have learned next to nothing is never enough.
    enough = dict.fromkeys(curves, max(max(unguarded) - problem.slack, problem.slack))
    # The guarded LoRA is compared with plain LoRA, so it need learn no more than that can.
    if "lora" in peaks and peaks["lora"] < enough["lora"]:
        enough["guarded_lora"] = max(peaks["lora"] - problem.slack, problem.slack)
    choices = {}
    for way, curve in curves.items():
        falls_short = peaks[way] < enough[way]
        level = peaks[way] - problem.slack if falls_short else enough[way]
        candidates = [index for index, point in enumerate(curve) if point.learned >= level]
        _, best = min((curve[index].forgot, index) for index in candidates)
        choices[way] = Choice(curve, best, _just_enough(curve, best, level), falls_short)
    return choices


def best_rival(choices: Mapping[str, Choice]) -> str:
    """Return the unguarded way that forgets least, of those that learn enough."""
    rivals = [way for way in choices if not WAYS[way].is_guarded]
    return min(rivals, key=lambda way: (choices[way].falls_short, choices[way].chosen.forgot))


def comparisons(choices: Mapping[str, Choice]) -> dict[str, str]:
    """Return the way that each guarded way is compared with."""
    return {"guarded": best_rival(choices), "guarded_lora": "lora"}


def widening(problem: Problem, choice: Choice) -> float | None:
    """Return the rate beyond the grid's edge, if the way's best point lies at that edge."""
    lowest, highest = choice.curve[0], choice.curve[-1]
    peak = max(point.learned for point in choice.curve)
    is_still_rising = choice.falls_short and highest.learned == peak > -math.inf
    is_at_top = choice.best == len(choice.curve) - 1 and not problem.is_facts
    if is_at_top or is_still_rising:
        return _rounded(highest.rate * SPACING)
    return _rounded(lowest.rate / SPACING) if choice.best == 0 else None


def planned(problem: Problem, figures: Figures) -> list[Run]:
    """Return the runs that are known so far, finished or not, in the order of their use."""
    factors = (1, 1 / SPACING) if problem.is_facts else (1, 1 / SPACING, SPACING)
    runs = [
        Run(way.name, _rounded(way.first_rate * factor))
        for factor in factors
        for way in WAYS.values()
    ]
    while all(run in figures for run in runs):
        choices = choose(problem, {run: figures[run] for run in runs})
        rates = {way: _next_rate(problem, choice) for way, choice in choices.items()}
        further = [Run(way, rate) for way, rate in rates.items() if rate]
        if not further:
            return runs + [
                Run(way, choice.chosen.rate, seed, "test")
                for seed in TEST_SEEDS
                for way, choice in choices.items()
            ]
        runs += further
    return runs


def _curves(problem: Problem, figures: Figures) -> dict[str, list[Point]]:
    curves: dict[str, list[Point]] = {way: [] for way in WAYS}
    for run in sorted(run for run in figures if run.split == "validation"):
        if (found := figures[run]) is None:
            curves[run.way].append(Point(run.rate, -math.inf, math.inf))
        else:
            curves[run.way].append(Point(run.rate, found["learned"], found[problem.forgetting]))
    return {way: curve for way, curve in curves.items() if curve}


def _just_enough(curve: list[Point], best: int, level: float) -> Point:
    """Return the point below the best one that learns `level`, so that all ways learn alike."""
    low, high = curve[max(best - 1, 0)], curve[best]
    if not (low.learned < level and low.forgot < high.forgot):
        return high
    share = (level - low.learned) / (high.learned - low.learned)
    rate = low.rate * (high.rate / low.rate) ** share
    # Learning grows about as the rate's logarithm, and forgetting at least as the rate.
    forgot = low.forgot + (high.forgot - low.forgot) * (rate - low.rate) / (high.rate - low.rate)
    return Point(_rounded(rate), level, forgot)


def _next_rate(problem: Problem, choice: Choice) -> float | None:
    if len(choice.curve) >= MOST_TUNING_RUNS:
        return None
    if wider := widening(problem, choice):
        return wider
    low, high = choice.curve[choice.best - 1].rate, choice.curve[choice.best].rate
    is_halved = high / low < SPACING**0.75
    return None if is_halved else _rounded(math.sqrt(low * high))


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")
