"""report.md holds every table of a short report, and the main ones of a long report."""

import pytest

from cl_runner.report.render import markdown
from tests.report.made_up import CF_OGD, ONLINE_MNIST, SPLIT_MNIST, write_run, write_seeds
from tests.support import ROOT

COMMITTED = ROOT / "outputs" / "reference" / "report" / "report.md"
NOTICE = "keeps only its main tables"


def test_the_committed_report_is_short_and_carries_its_labels():
    assert COMMITTED.stat().st_size < 100_000
    text = COMMITTED.read_text(encoding="utf-8")
    assert text.startswith("# Continual learning report\n")
    for label in (
        NOTICE,
        "confirms the default and did not choose it",
        "is told the task; departs from its authors' code",
        "so a smaller difference shows no lead",
        "75.54. That is the best of this one table",
        "own program gave 91.9 on one seed",
    ):
        assert label in text


@pytest.fixture
def mixed(runs):
    """Write a paper's runs, which miss on task 4 alone, and tuning, and sweeps of the user's."""
    for seed in range(3):
        tasks = [95 + seed, 90 + seed, 97.5 + seed / 10, 90 + seed / 10, 97.8 + seed / 10]
        write_run(runs, SPLIT_MNIST | CF_OGD | {"seed": seed}, tasks)
    write_seeds(runs, ONLINE_MNIST | {"method.name": "aop"}, [94.1, 94.2, 94.3])
    write_run(runs, {"tune": True}, 61.25)
    for name in ("birds", "trees"):
        write_run(runs, {"dataset.name": name}, 72.75)


def test_a_short_report_holds_every_table(mixed, report):
    outcome = report()
    text = outcome.text("report.md")
    tables = list(outcome.folder.glob("tables/*.md"))
    assert tables
    assert all(path.read_text(encoding="utf-8") in text for path in tables)
    assert NOTICE not in text


def test_a_long_report_leaves_single_tasks_and_tuning_to_the_page(mixed, report, monkeypatch):
    monkeypatch.setattr(markdown, "_MOST_BYTES", 1000)
    outcome = report()
    text, page = outcome.text("report.md"), outcome.text("index.html")
    assert NOTICE in text
    for left_out in ("Task 1", "61.25", "MNIST, online, 5 tasks"):
        assert left_out not in text
        assert left_out in page
        assert left_out in outcome.text("report.txt")
    assert "### birds" in text
    assert "| Task 4 " in text  # A miss is never left out.
    assert text.count("No cause found.") == 1


def test_a_long_report_of_the_users_own_sweeps_is_not_abridged(runs, report, monkeypatch):
    monkeypatch.setattr(markdown, "_MOST_BYTES", 100)
    for name in "abcde":
        write_run(runs, {"dataset.name": name})
    text = report().text("report.md")
    assert text.count("### ") == 5
    assert NOTICE not in text
