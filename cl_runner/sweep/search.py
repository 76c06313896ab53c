"""Choose each method's settings on validation data, as `trials=N` asks.

A *trial* is an ordinary run with `tune=true` and seed 0. The first trial has the defaults, and the
others follow Sobol's sequence. That sequence is fixed and each trial is stored like any run, so a
search needs no state of its own to resume, or to grow when `trials` is raised.

Each combination of the other overrides gets its own search, so `scenario=task_il,class_il` gives
two for each method. No test example is loaded until all trials have ended. A trial that diverges
counts towards N, and cannot win. One that fails keeps its method from being tested, until the
command is repeated and it has a result.

A method's file gives its ranges as `search_ranges: {method.strength: [1, 10000]}`. An entry for
`train.lr` replaces the rate's range, and null drops it. A range is searched on a log scale, or on a
linear one if it starts at 0 or below. An override or a preset's line fixes a setting, while a value
in a config file only moves its default. Neither the ranges nor `trials` are part of a run's name.
"""

import logging
import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from cl_runner.config.expanding import RunRequest
from cl_runner.config.overrides import OverrideValue
from cl_runner.config.planning import Job, is_ignored, job_of
from cl_runner.config.resolving import resolve_settings
from cl_runner.errors import UserError
from cl_runner.runs.identity import deciding_settings, id_of, is_version_key
from cl_runner.runs.records import is_number
from cl_runner.runs.rules import ABSENT, look_up
from cl_runner.runs.searches import SearchRecord

log = logging.getLogger("cl_runner")

_AS_TRIAL = {
    "tune": OverrideValue(True, "true"),
    "seed": OverrideValue(0, "0"),  # It is fixed, so that testing one more seed repeats no trial.
    "keep_state": OverrideValue(False, "false"),
}
_RATE_FACTOR = 10  # Without a range of its own, the rate is searched this far from its default.

Point = dict[str, Any]  # It has a value for each searched key.


@dataclass
class Search:
    """The trials of one method on one problem, and the runs that wait for its choice.

    Args:
        request: The method and the problem, with the settings that the user fixed.
    """

    request: RunRequest
    by_seed: dict[int, RunRequest] = field(default_factory=dict)

    def __post_init__(self) -> None:
        settings, _ = resolve_settings(self.request.composition, self.request.overrides)
        self.budget = int(settings.get("trials") or 0)
        self.first, ignored = job_of(_with(self.request, {}, as_trial=True))
        self.ranges = {}
        if self.budget:
            ranges = _ranges(self.request, self.first, settings["method"].get("search_ranges"))
            self.ranges = {key: ranges[key] for key in ranges if not is_ignored(key, ignored)}

    @cached_property
    def trials(self) -> list[Job]:
        """Return a job for each setting to try. There is none if nothing is left to search."""
        if not self.ranges:
            return []
        points = _points(self.ranges, self._point_of(self.first), self.budget)
        later = (job_of(_with(self.request, point, as_trial=True))[0] for point in points[1:])
        return [self.first, *later]

    def obstacle(self) -> str | None:
        """Say why no setting can be chosen yet, or return None if one can."""
        if missing := sum(not trial.folder.status() for trial in self.trials):
            return f"{missing} of its {len(self.trials)} trials have no result"
        if self.trials and not self._accuracies():
            return "every trial diverged or gave no accuracy"
        return None

    def chosen_jobs(self) -> list[Job]:
        """Return the runs of the best setting, one for each seed. There must be no `obstacle`."""
        best = self._best()
        point = {} if best is self.first else self._point_of(best)
        return [job_of(_with(request, point))[0] for request in self.by_seed.values()]

    def record(self) -> SearchRecord:
        """Describe the search and its choice, for the report."""
        chosen, at_edge = self._point_of(self._best()), []
        for key, value in chosen.items():
            tried = set(filter(is_number, (self._point_of(trial)[key] for trial in self.trials)))
            if len(tried) > 1 and value in (min(tried), max(tried)):
                at_edge.append(key)
        settings = deciding_settings(self.first.config)
        return SearchRecord(
            id=id_of({key: settings[key] for key in settings if not is_version_key(key)}),
            time=datetime.now(UTC).isoformat(timespec="microseconds"),
            trials=len(self.trials),
            ranges=self.ranges,
            chosen=chosen,
            at_edge=at_edge,
        )

    def announce_choice(self) -> None:
        record, words = self.record(), []
        for key, value in record["chosen"].items():
            words.append(f"{key}={value} (edge)" if key in record["at_edge"] else f"{key}={value}")
        if words:
            log.info("%s: the best of %d trials has %s.", self, len(self.trials), ", ".join(words))
        elif self.budget:
            log.info("%s: there is no setting to search.", self)

    def mark_as_chosen(self, jobs: Iterable[Job]) -> None:
        """Add the record to these runs' results. A run may be older than the search."""
        record = self.record()
        for job in jobs:
            if self.budget and job.folder.status():
                with suppress(OSError):  # Finished runs may lie in a read-only folder.
                    job.folder.write_result(job.folder.read_result() | {"search": record})

    def __str__(self) -> str:
        words = [word for word in self.first.overrides if word.partition("=")[0] not in _AS_TRIAL]
        return replace(self.first, overrides=words).label

    def _accuracies(self) -> dict[int, float]:
        """Return the validation accuracies by the trial's number. A diverged trial has none."""
        found = (trial.folder.read_result()["average_accuracy"] for trial in self.trials)
        # Without rounding, the order of a sum's terms could decide between equal accuracies.
        return {number: round(each, 9) for number, each in enumerate(found) if each is not None}

    def _best(self) -> Job:
        """Return the most accurate trial. Of equal ones the earliest wins, so the defaults stay."""
        if accuracies := self._accuracies():
            return self.trials[max(accuracies, key=lambda number: accuracies[number])]
        return self.first

    def _point_of(self, job: Job) -> Point:
        values = {key: look_up(job.config, key) for key in self.ranges}
        return {key: None if value is ABSENT else value for key, value in values.items()}


def plan_searches(requests: Iterable[RunRequest]) -> list[Search]:
    """Give the runs that differ only in their seed, or in what their method ignores, one search."""
    searches: dict[str, Search] = {}
    for request in requests:
        job, ignored = job_of(request)
        fixed = {
            key: value.text
            for key, value in request.overrides.items()
            if key != "seed" and not is_ignored(key, ignored)
        }
        identity = repr([fixed, request.ranges])
        if identity not in searches:
            searches[identity] = Search(request)
        searches[identity].by_seed.setdefault(job.config["seed"], request)
    return list(searches.values())


def known_jobs(searches: Iterable[Search]) -> list[Job]:
    """List the trials, and the chosen runs of each search whose trials have all finished."""
    jobs = []
    for search in searches:
        jobs += search.trials
        if search.obstacle():
            text = "%s: a run of the best trial's setting will follow for each of the %d seed(s)."
            log.info(text, search, len(search.by_seed))
        else:
            jobs += search.chosen_jobs()
    return distinct(jobs)


def distinct(jobs: Iterable[Job]) -> list[Job]:
    """Keep one job for each run, since searches may share trials."""
    return list({job.folder: job for job in jobs}.values())


def _with(request: RunRequest, point: Point, as_trial: bool = False) -> RunRequest:
    overrides = request.overrides | {k: OverrideValue(v, repr(v)) for k, v in point.items()}
    return replace(request, overrides=overrides | _AS_TRIAL if as_trial else overrides)


def _ranges(request: RunRequest, first: Job, from_files: Any) -> dict[str, list[float]]:
    """Return the two ends for each key that has a range, and that no override has fixed."""
    if not isinstance(from_files or {}, dict):
        raise UserError("search_ranges must hold lines such as `method.strength: [1, 1000]`.")
    ranges = {}
    if pkgutil.resolve_name(first.config["method"]["_target_"]).takes_steps:
        rate = first.config["train"]["lr"]
        ranges["train.lr"] = [_rounded(rate / _RATE_FACTOR), _rounded(rate * _RATE_FACTOR)]
    ranges |= (from_files or {}) | request.ranges
    ranges = {key: ends for key, ends in ranges.items() if ends and key not in request.overrides}
    for key, ends in ranges.items():
        if "." not in str(key):
            raise UserError(f"{key} cannot be searched. A range is for a key like method.strength.")
        is_pair = isinstance(ends, list) and len(ends) == 2 and all(map(is_number, ends))
        if not is_pair or ends[0] >= ends[1]:
            raise UserError(f"The range of {key} must be a low and a high number, not {ends}.")
    return ranges


def _points(ranges: dict[str, list[float]], defaults: Point, count: int) -> list[Point]:
    """Return the defaults and then Sobol's points, up to `count` distinct ones in all."""
    from scipy.stats import qmc  # scipy.stats is slow to import.

    # Without scrambling, the points depend on no random generator. The defaults replace the first,
    # which is a corner. More points are drawn than needed, since some are equal after rounding.
    sequence = qmc.Sobol(len(ranges), scramble=False).random_base2(count.bit_length() + 2)
    points = [defaults]
    for shares in sequence[1:].tolist():
        point = {
            key: _value_at(share, ranges[key], defaults[key])
            for key, share in zip(ranges, shares, strict=True)
        }
        if len(points) < count and point not in points:
            points.append(point)
    return points


def _value_at(share: float, ends: list[float], default: Any) -> float:
    """Go this share of the way between the ends, on a log scale if both are positive."""
    low, high = ends
    value = low * (high / low) ** share if low > 0 else low + share * (high - low)
    if isinstance(low if default is None else default, int):
        return round(value)
    return min(max(_rounded(value), low), high)


def _rounded(value: float) -> float:
    """Keep three digits, which are easy to type, and the same on every machine."""
    return float(f"{value:.3g}")
