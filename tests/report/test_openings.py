"""What a reader meets first: each paper's sentences, headline rows, misses and notes."""

import html

import pytest

from cl_runner.report.papers.items import published_file, published_papers
from tests.report.made_up import CF_OGD, ONLINE_MNIST, SPLIT_MNIST, write_run, write_seeds

AOP = ONLINE_MNIST | {"method.name": "aop"}
OWM = ONLINE_MNIST | {"method.name": "owm"}
CIFAR = SPLIT_MNIST | {
    "dataset.name": "cifar100",
    "model.name": "lenet",
    "model.width": 200,
    "model.freeze_convolutions": True,
    "scenario.classes_per_task": 5,
    "scenario.train_per_class": 500,
}


def test_a_paper_opens_with_sentences_and_headline_rows_and_the_counts_come_last(runs, report):
    write_seeds(runs, SPLIT_MNIST | CF_OGD, [94.3, 94.5, 94.7])
    outcome = report()
    marks = [
        "CF-OGD keeps each update away",
        "Our figure matches the paper's for cf_ogd on Split MNIST.",
        "94.48 ± 1.10",
        "CF-OGD Table 5: average accuracy",
        "Verdicts by table",
    ]
    page = html.unescape(outcome.text("index.html").partition("<main>")[2])
    for text in (outcome.text("report.md"), page, " ".join(outcome.out.split())):
        places = [text.index(mark) for mark in marks]
        assert places == sorted(places)
    assert outcome.text("report.md").startswith("# Continual learning report\n")
    assert "## AOP" not in outcome.text("report.md")


@pytest.mark.parametrize(
    ("aop", "sentence"),
    [
        (
            [94.9, 95, 95.1],
            "aop is clearly ahead of owm on online MNIST (+5.0 points, paper +16.2)",
        ),
        ([94.9, 95, 95.1], "Our figure matches the paper's for aop on online MNIST."),
        ([79.9, 80, 80.1], "aop is clearly behind owm on online MNIST (-10.0 points"),
        ([79.9, 80, 80.1], "Our figure is below the paper's for aop on online MNIST."),
        ([86, 91, 96], "noise hides any gap between aop and owm on online MNIST (+1.0 points"),
        ([99], "On a single seed, aop is ahead of owm on online MNIST (+9.0 points"),
        ([99], "too few seeds to judge aop on online MNIST."),
    ],
)
def test_the_sentences_follow_the_runs(runs, report, aop, sentence):
    write_seeds(runs, OWM, [89.9, 90, 90.1])
    write_seeds(runs, AOP, aop)
    assert sentence in report().text("report.md")


def test_a_headline_row_is_the_closest_setting_with_its_seeds_and_departures(runs, report):
    write_seeds(runs, SPLIT_MNIST | CF_OGD | {"train.epochs": 5}, [70, 71])
    write_seeds(runs, SPLIT_MNIST | CF_OGD | {"train.epochs": 5, "train.lr": 1}, [97, 98, 99])
    outcome = report()
    (row,) = outcome.table("cfogd_headline")
    assert (row["Ours"], row["Seeds"], row["Paper"]) == ("70.5", "2", "94.48")
    assert row["Remarks"] == "shortened: train.epochs=5 (paper 500); our solver"
    assert "Headline" not in outcome.out  # Nobody tried to reproduce the paper here.


def test_other_cells_stand_in_if_no_headline_cell_has_a_run(runs, report):
    write_run(runs, SPLIT_MNIST | {"model.depth": 6}, 70)
    (row,) = report().table("cfogd_headline")
    assert (row["Problem"], row["Paper"]) == ("depth 6, width 100 (CF-OGD Figure 3)", "70.51")


def test_a_method_whose_every_seed_diverged_has_a_row_and_no_lead(runs, report):
    write_seeds(runs, OWM, [89.9, 90, 90.1])
    write_run(runs, AOP, status="diverged", diverged_in_task=2)
    outcome = report()
    assert "diverged: 1 of 1 seeds" in outcome.table("aop_headline")[1]["Remarks"]
    assert "points, paper" not in outcome.text("report.md")


def test_every_headline_problem_has_published_cells():
    for paper in published_papers():
        problems = published_file(paper.name)["headline"]["problems"]
        assert set(paper.headline.values()) == set(problems)
        assert all(cell.published for cell in paper.headline)


def test_a_miss_without_a_memory_is_listed_and_counted_once(runs, report):
    write_seeds(runs, AOP, [79.9, 80, 80.1])
    outcome = report("--check")
    assert [row["Cell"] for row in outcome.table("misses")] == ["AOP Table 3: MNIST, no memory"]
    assert sum(int(row["below"]) for row in outcome.table("verdicts")) == 1
    assert (outcome.status, outcome.out.count("Below:")) == (1, 1)
    assert " 1 below, " in outcome.out
    assert "1 figure is below the paper's, from aop." in outcome.text("report.md")


def test_an_average_that_two_tables_print_is_one_miss(runs, report):
    write_seeds(runs, SPLIT_MNIST | CF_OGD, [79.9, 80, 80.1])
    assert [row["Paper"] for row in report().table("misses")].count("94.48") == 1


def test_a_note_stands_only_below_the_runs_that_it_concerns(runs, report):
    write_run(runs, SPLIT_MNIST | {"method.name": "lwf"})
    text = report().text("tables/beyond.md")
    assert "tuned on validation data of the very MNIST problems" in text
    assert "did not choose it" not in text
    write_run(runs, SPLIT_MNIST | {"method.name": "kf_ogd"})
    outcome = report()
    for name in ("beyond", "cfogd_fig3_guests"):
        assert "did not choose it" in outcome.text(f"tables/{name}.md")


@pytest.mark.parametrize(("sgd", "is_noted"), [(72.67, True), (68, False)])
def test_a_lead_smaller_than_that_of_sgd_is_called_no_lead(runs, report, sgd, is_noted):
    write_run(runs, CIFAR, sgd, data={})
    write_run(runs, CIFAR | {"method.name": "kf_ogd"}, 78, data={})
    outcome = report()
    text = outcome.text("tables/beyond.md")
    assert ("shows no lead" in text) == is_noted
    assert ("our sgd is already 5.0 points above the paper's (1 seed)" in text) == is_noted
    assert "we freeze BatchNorm" in text
    assert outcome.table("cfogd_headline")[0]["Remarks"] == "frozen BatchNorm"
