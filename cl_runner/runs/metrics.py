"""Figures of merit, in percent, from an accuracy matrix whose row i covers tasks 1 to i."""

from collections.abc import Sequence
from statistics import fmean

from cl_runner.runs.folders import Matrix


def average_accuracy(matrix: Matrix) -> float:
    """The mean over tasks after the last one (Eq. 23 of Lee et al. 2023)."""
    return fmean(matrix[-1])


def overall_accuracy(matrix: Matrix, test_sizes: Sequence[int]) -> float:
    """The share of all test examples that are right after the last task."""
    return fmean(matrix[-1], test_sizes)


def forgetting(matrix: Matrix) -> float | None:
    """The mean fall from an earlier task's best accuracy to its last. None for a single task."""
    *earlier, last = matrix
    falls = [max(row[task] for row in earlier[task:]) - last[task] for task in range(len(earlier))]
    return fmean(falls) if falls else None


def backward_transfer(matrix: Matrix) -> float | None:
    """The mean change in an earlier task's accuracy since it was learned. None for one task."""
    changes = [matrix[-1][task] - matrix[task][task] for task in range(len(matrix) - 1)]
    return fmean(changes) if changes else None
