"""Judge whether our figure matches a published one.

The standard error of the difference is √(s²/n + S²/N), from our deviation and seed count and the
paper's. Where the paper prints no deviation, S = s.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from cl_runner.report.groups import Group
from cl_runner.report.papers.items import PublishedCell, published_file
from cl_runner.report.papers.placement import Placement, applying, fits, place, place_any_method
from cl_runner.report.stats import Summary, error_of_difference

FEWEST_SEEDS = 3
# Two would be too few, because a table has dozens of cells and one chance miss fails --check.
STANDARD_ERRORS = 3
# Without this margin, a paper's deviation of 0.1 would turn any unstated detail into a miss.
NEGLIGIBLE = 0.5
CLOSE = 3

RULE = (
    f"A figure is above or below the paper's if it differs by more than {STANDARD_ERRORS} standard "
    f"errors of the difference and more than {NEGLIGIBLE} points. Otherwise it matches if the "
    f"difference plus two standard errors is at most {CLOSE} points, and is too noisy to tell if "
    f"not. A verdict needs {FEWEST_SEEDS} seeds. A run is not comparable if it departs from the "
    "paper's protocol, data or hardware, as its remarks say."
)


class Verdict(StrEnum):
    MATCHES = "matches"
    ABOVE = "above"
    BELOW = "below"
    TOO_NOISY = "too noisy to tell"
    TOO_FEW_SEEDS = "too few seeds"
    NOT_COMPARABLE = "not comparable"


def judge(ours: Summary, published: Summary) -> Verdict:
    """Apply the rule that `RULE` states."""
    if ours.seeds < FEWEST_SEEDS:
        return Verdict.TOO_FEW_SEEDS
    error = error_of_difference(ours, published)
    difference = ours.mean - published.mean
    if abs(difference) > max(STANDARD_ERRORS * error, NEGLIGIBLE):
        return Verdict.ABOVE if difference > 0 else Verdict.BELOW
    return Verdict.MATCHES if abs(difference) + 2 * error <= CLOSE else Verdict.TOO_NOISY


@dataclass(frozen=True)
class Comparison:
    """One group's figure beside one published cell. `Placement` explains labels and remarks."""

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
        """Return the verdict, or None if the paper prints no value."""
        if self.cell.published is None:
            return None
        verdict = judge(self.ours, self.cell.published) if self.ours else Verdict.NOT_COMPARABLE
        # Leaving out diverged seeds can only raise our mean, so a miss still counts.
        misses = verdict == Verdict.BELOW and kinds(self.labels) == ["diverged"]
        return verdict if misses or not self.labels else Verdict.NOT_COMPARABLE

    def texts(self, part: str) -> list[str]:
        """Return the `note` or the `gist` of each of the paper's rules that apply to the group."""
        return applying(self.cell, self.group.settings, part)

    def distance(self) -> tuple[int, int, int, int, str]:
        """Return a sort key that puts the group closest to the paper's protocol first.

        It does not use our figure, since that would select on test data.
        """
        group = self.group
        counts = len(self.labels), -len(group.done), len(self.remarks), len(group.changed_keys)
        return *counts, group.runs[0].group_key

    @property
    def known_cause(self) -> str | None:
        """Return the cause of a known miss, or None if the miss is new or has become worse."""
        for miss in published_file("known_misses")["misses"]:
            listed = (miss["item"], miss["method"]) == (self.cell.item, self.cell.method)
            listed = listed and fits(self.group.settings, miss.get("when", {}))
            if listed and self.ours and (recorded := miss["ours"].get(self.cell.row)):
                worse = judge(self.ours, self.ours._replace(mean=recorded)) == Verdict.BELOW
                return None if worse else miss["cause"]
        return None


def verdicts_by_cell(comparisons: Iterable[Comparison]) -> dict[PublishedCell, Verdict]:
    """Give each cell one verdict: a miss if any group misses, or else the closest group's."""
    ranked = sorted(comparisons, key=lambda each: (each.verdict != Verdict.BELOW, each.distance()))
    return {each.cell: each.verdict for each in reversed(ranked) if each.verdict}


def tries_to_reproduce(comparisons: Iterable[Comparison]) -> bool:
    """Say whether some run follows a paper's protocol. If none does, the user had another aim."""
    return any(not each.labels for each in comparisons)


def without_repeats(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Drop each comparison that sets the same figure of ours beside no new published value.

    A paper may print an average in two tables, or a method with no memory for each memory size.
    """
    kept = []
    values: dict[object, set[Summary | None]] = {}
    for each in comparisons:
        figure = each.group, each.cell.metric, each.cell.task
        if figure not in values or each.cell.published not in {None, *values[figure]}:
            kept.append(each)
        values.setdefault(figure, set()).add(each.cell.published)
    return kept


def misses(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Return each figure that is below a paper's once, with the new misses first."""
    below = (each for each in comparisons if each.verdict == Verdict.BELOW)
    return without_repeats(sorted(below, key=lambda each: bool(each.known_cause)))


def counted_cells(cells: Iterable[PublishedCell]) -> list[PublishedCell]:
    """Return the cells whose verdicts are counted: no single task, and no value twice."""
    whole = (cell for cell in cells if cell.published and not cell.task)
    return list({(repr(cell.where), cell.published): cell for cell in whole}.values())


def kinds(labels: Iterable[str]) -> list[str]:
    """Return the distinct kinds of these labels or remarks, without their details."""
    return list(dict.fromkeys(label.partition(":")[0] for label in labels))


def compare(groups: Iterable[Group]) -> list[Comparison]:
    """Compare each group with every published cell to which it belongs."""
    return [
        _comparison(placement, group)
        for group in groups
        for placement in place(group.settings, group.runs[0].data)
    ]


def compare_any_method(cell: PublishedCell, groups: Iterable[Group]) -> Iterator[Comparison]:
    """Compare a cell with each group that was tested on its problem, whatever the method."""
    for group in groups:
        placement = place_any_method(cell, group.settings, group.runs[0].data)
        if placement and not group.tuned:
            yield _comparison(placement, group)


def _comparison(placement: Placement, group: Group) -> Comparison:
    cell, labels, remarks = placement
    if group.diverged:
        labels += (f"diverged: {group.diverged} of {len(group.runs)} seeds",)
    return Comparison(cell, group, group.summary(cell.read), labels, remarks)
