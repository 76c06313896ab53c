import pytest
from scipy.stats import ttest_ind_from_stats

from cl_runner.report.measures import show_bytes, show_minutes
from cl_runner.report.stats import Summary, differs_clearly, interval_95, summarize


def test_the_deviation_is_the_sample_deviation():
    assert summarize([2, 4, None, 6]) == Summary(4, 2, 3)


def test_one_seed_has_no_deviation_and_no_interval():
    assert summarize([5]) == Summary(5, None, 1)
    assert interval_95(Summary(5, None, 1)) is None


@pytest.mark.parametrize(("seeds", "tabulated"), [(2, 12.706), (4, 3.182), (101, 1.984)])
def test_the_interval_follows_students_table(seeds, tabulated):
    interval = interval_95(Summary(0, seeds**0.5, seeds))
    assert interval == pytest.approx((-tabulated, tabulated), abs=1e-3)


@pytest.mark.parametrize("lead", [1, 2, 2.5, 3, 3.5, 5])
def test_a_clear_lead_is_one_that_passes_welchs_test(lead):
    p = ttest_ind_from_stats(lead, 1, 3, 0, 3, 5, equal_var=False, alternative="greater").pvalue
    assert differs_clearly(Summary(lead, 1, 3), Summary(0, 3, 5)) == (p < 0.05)


def test_one_seed_leads_nothing():
    assert not differs_clearly(Summary(99, None, 1), Summary(10, 0.1, 8))


def test_sizes_and_times_read_easily():
    assert [show_bytes(size) for size in (0, 999_600, 4.87e9)] == ["0 B", "1 MB", "4.87 GB"]
    assert [show_minutes(seconds) for seconds in (150, 3590, 3900)] == ["2 min", "1 h", "1 h 5 min"]
