import pytest

from cl_runner.runs import metrics

# Task 1 peaks after task 2, so forgetting (from the best) and transfer (from the first) differ.
MATRIX = [[80], [90, 70], [60, 75, 99]]


def test_average_accuracy_is_the_mean_of_the_last_row():
    assert metrics.average_accuracy(MATRIX) == pytest.approx((60 + 75 + 99) / 3)


def test_overall_accuracy_weights_tasks_by_their_test_examples():
    right = 0.60 * 100 + 0.75 * 200 + 0.99 * 700
    assert metrics.overall_accuracy(MATRIX, [100, 200, 700]) == pytest.approx(right / 10)


def test_forgetting_leaves_out_the_last_task():
    assert metrics.forgetting([[90], [60, 80]]) == 30


def test_forgetting_counts_from_the_best_earlier_accuracy():
    assert metrics.forgetting(MATRIX) == pytest.approx(((90 - 60) + (70 - 75)) / 2)


def test_backward_transfer_counts_from_the_accuracy_just_after_learning():
    assert metrics.backward_transfer(MATRIX) == pytest.approx(((60 - 80) + (75 - 70)) / 2)


def test_one_task_has_nothing_to_forget():
    assert metrics.forgetting([[90]]) is None
    assert metrics.backward_transfer([[90]]) is None
