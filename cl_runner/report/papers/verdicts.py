"""The one rule by which our figure is held against a published one."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from cl_runner.report.groups import Group
from cl_runner.report.papers.items import PublishedCell, published_file
from cl_runner.report.papers.placement import Placement, place, place_rival
from cl_runner.report.settings import fits
from cl_runner.report.stats import Summary, squared_errors

FEWEST_SEEDS = 3
# Three rather than two, because a table has dozens of cells and one chance miss fails the check.
STANDARD_ERRORS = 3
# Deviations printed as 0.1 would otherwise turn any detail that a paper omits into a miss.
NEGLIGIBLE = 0.5
CLOSE = 3

RULE = (
    f"A figure is above or below where it is off by {STANDARD_ERRORS} standard errors of the "
    f"difference and by {NEGLIGIBLE} points. Otherwise it matches if the difference and two "
    f"standard errors together stay within {CLOSE} points, and is too noisy to tell if not. "
    f"A verdict takes {FEWEST_SEEDS} seeds."
)


class Verdict(StrEnum):
    MATCHES = "matches"
    ABOVE = "above"
    BELOW = "below"
    TOO_NOISY = "too noisy to tell"
    TOO_FEW_SEEDS = "too few seeds"
    NOT_COMPARABLE = "not comparable"


def judge(ours: Summary, published: Summary) -> Verdict:
    if ours.seeds < FEWEST_SEEDS:
        return Verdict.TOO_FEW_SEEDS
    error = math.sqrt(sum(squared_errors(ours, published)))
    difference = ours.mean - published.mean
    if abs(difference) > max(STANDARD_ERRORS * error, NEGLIGIBLE):
        return Verdict.ABOVE if difference > 0 else Verdict.BELOW
    return Verdict.MATCHES if abs(difference) + 2 * error <= CLOSE else Verdict.TOO_NOISY


@dataclass(frozen=True)
class Comparison:
    """One setting's figure in one published cell."""

    cell: PublishedCell
    group: Group
    ours: Summary | None
    labels: tuple[str, ...]
    remarks: tuple[str, ...]

    @property
    def difference(self) -> float | None:
        published = self.cell.published
        return self.ours.mean - published.mean if self.ours and published else None

    @property
    def verdict(self) -> Verdict | None:
        """None where the paper prints no value."""
        if self.cell.published is None:
            return None
        verdict = judge(self.ours, self.cell.published) if self.ours else Verdict.NOT_COMPARABLE
        # The seeds that survived flatter a setting, so a miss counts even where some diverged.
        misses = verdict == Verdict.BELOW and kinds(self.labels) == ["diverged"]
        return verdict if misses or not self.labels else Verdict.NOT_COMPARABLE

    def distance(self) -> tuple[int, int, int, int, str]:
        """From the paper's setting. The figure plays no part: that would select on test data."""
        group = self.group
        counts = len(self.labels), -len(group.done), len(self.remarks), len(group.changed_keys)
        return *counts, group.runs[0].group_key

    @property
    def known_cause(self) -> str | None:
        """Why this figure is below the paper's, unless it is also below the miss on record."""
        for miss in published_file("known_misses")["misses"]:
            listed = (miss["item"], miss["method"]) == (self.cell.item, self.cell.method)
            listed = listed and fits(self.group.settings, miss.get("when", {}))
            if listed and self.ours and (recorded := miss["ours"].get(self.cell.row)):
                worse = judge(self.ours, self.ours._replace(mean=recorded)) == Verdict.BELOW
                return None if worse else miss["cause"]
        return None


def verdicts_by_cell(comparisons: Iterable[Comparison]) -> dict[PublishedCell, Verdict]:
    """Of several settings in a cell, one that misses speaks for it, or else the closest."""
    ranked = sorted(comparisons, key=lambda each: (each.verdict != Verdict.BELOW, each.distance()))
    return {each.cell: each.verdict for each in reversed(ranked) if each.verdict}


def kinds(labels: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(label.partition(":")[0] for label in labels))


def compare(groups: Iterable[Group]) -> list[Comparison]:
    return [
        _comparison(placement, group)
        for group in groups
        for placement in place(group.settings, group.runs[0].data)
    ]


def compare_rivals(cell: PublishedCell, groups: Iterable[Group]) -> Iterator[Comparison]:
    """The settings of any method that were tested on the problem of this cell."""
    for group in groups:
        if not group.tuned and (placement := place_rival(cell, group.settings, group.runs[0].data)):
            yield _comparison(placement, group)


def _comparison(placement: Placement, group: Group) -> Comparison:
    cell, labels, remarks = placement
    labels += (f"diverged: {group.diverged} of {len(group.runs)} seeds",) * bool(group.diverged)
    return Comparison(cell, group, group.summary(cell.read), labels, remarks)
