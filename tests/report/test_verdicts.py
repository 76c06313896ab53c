import shutil
from statistics import fmean

import pytest

from cl_runner.report.papers import items, placement, verdicts
from cl_runner.report.papers.items import (
    all_published_cells,
    estimated_cost,
    published_file,
    published_items,
    published_papers,
)
from cl_runner.report.papers.placement import published_cells
from cl_runner.report.papers.verdicts import judge
from cl_runner.report.stats import Summary
from tests.report.made_up import (
    CF_OGD,
    MNIST_SIZES,
    ONLINE_MNIST,
    PERMUTED_MNIST,
    SPLIT_MNIST,
    config_with,
    write_run,
    write_seeds,
)

TABLE_2 = SPLIT_MNIST | CF_OGD
PAPERS_TASKS = [92.02, 86.23, 97.59, 98.71, 97.84]


@pytest.mark.parametrize(
    ("ours", "published", "verdict"),
    [
        # The standard error is √(9/4 + 16/4) = 2.5, and three of them are 7.5.
        (Summary(80, 3, 4), Summary(80, 4, 4), "too noisy to tell"),
        (Summary(72.6, 3, 4), Summary(80, 4, 4), "too noisy to tell"),
        (Summary(87.6, 3, 4), Summary(80, 4, 4), "above"),
        (Summary(72.4, 3, 4), Summary(80, 4, 4), "below"),
        (Summary(79.6, 0.01, 5), Summary(80, 0.1, 5), "matches"),
        (Summary(79.4, 0.01, 5), Summary(80, 0.1, 5), "below"),
        # Ours stands for both, so the standard error is √(4/8 + 4/8) = 1.
        (Summary(79.1, 2, 8), Summary(80, None, 8), "matches"),
        (Summary(78.9, 2, 8), Summary(80, None, 8), "too noisy to tell"),
        (Summary(76.9, 2, 8), Summary(80, None, 8), "below"),
        (Summary(80, 1, 2), Summary(80, 1, 8), "too few seeds"),
        # Online AOP, and GSS with a memory of 500.
        (Summary(94.19, 0.08, 5), Summary(95, 0.1, 5), "below"),
        (Summary(73.55, 3.46, 3), Summary(80.7, None, 5), "too noisy to tell"),
    ],
)
def test_the_rule(ours, published, verdict):
    assert judge(ours, published) == verdict


def write_table_2(runs, shift, settings=TABLE_2):
    for seed in range(3):
        write_run(runs, settings | {"seed": seed}, [x + shift + seed / 10 for x in PAPERS_TASKS])


def test_the_check_passes_on_the_papers_own_figures(runs, report):
    write_table_2(runs, shift=0)
    outcome = report("--check")
    rows = outcome.table("cfogd_table2_against_paper")
    assert outcome.status == 0
    ours = [row["Verdict"] for row in rows if "solver=symmetric" in row["Method"]]
    assert ours == ["too noisy to tell"] * 2 + ["matches"] * 4  # the paper's first two deviate
    tally = outcome.table("verdicts")[0]  # It counts the averages, and no single task.
    assert (tally["matches"], tally["too noisy to tell"], tally["not run"]) == ("1", "0", "3")
    assert {row["Verdict"] for row in rows if row["Method"] == "sgd"} == {"not run"}


def test_the_check_fails_on_a_planted_wrong_value(runs, report):
    write_table_2(runs, shift=-5)
    outcome = report("--check")
    assert outcome.status == 1
    assert "Below: cfogd_table2, Average, cf_ogd: 89.58 against 94.48" in outcome.out
    assert report().status == 0


@pytest.mark.parametrize(
    ("change", "label"),
    [
        ({"train.epochs": 5}, "shortened: train.epochs=5 (paper 500)"),
        ({"scenario.num_tasks": 3}, "shortened: scenario.num_tasks=3 (paper 5)"),
        ({"train.lr": 0.01}, "other protocol: train.lr=0.01 (paper 0.001)"),
        ({"method.project_every": 31}, "approximate: method.project_every=31"),
        ({"optimizer.name": "adam"}, "other protocol: optimizer.name=adam (paper sgd)"),
        ({"fingerprints.method": "ab12"}, "other code"),
        ({"fingerprints.runner_code": "ab12"}, "other code"),
    ],
)
def test_a_labelled_run_never_matches(runs, report, change, label):
    write_table_2(runs, shift=0, settings=TABLE_2 | change)
    outcome = report()
    average = outcome.table("cfogd_table2_against_paper")[-1]
    assert (average["Verdict"], average["Remarks detail"]) == (
        "not comparable",
        f"{label}; our solver",
    )
    assert "‡" in outcome.text("tables/cfogd_table2.md")


def labels_in(item, settings, data=None):
    placements = published_cells(config_with(settings), data)
    return {each.labels for each in placements if each.cell.item == item}


def test_other_data_is_labelled():
    online = ONLINE_MNIST | {"method.name": "aop"}
    smaller = MNIST_SIZES | {"train_examples": 5000}
    assert labels_in("aop_table3", online, MNIST_SIZES) == {()}
    assert labels_in("aop_table3", online, smaller) == {("stand-in data",)}
    features = online | {"dataset.name": "cifar10_features"}
    assert labels_in("aop_table3", features) == {("other features",)}


def test_fewer_tasks_or_directions_are_shortened():
    assert labels_in("cfogd_table3", PERMUTED_MNIST) == {()}
    assert labels_in("cfogd_fig6", PERMUTED_MNIST | {"scenario.num_tasks": 8}) == {()}
    assert labels_in("cfogd_table3", PERMUTED_MNIST | {"scenario.num_tasks": 5}) == {
        ("shortened: scenario.num_tasks=5 (paper 15)",)
    }
    figure_4 = PERMUTED_MNIST | {"scenario.num_tasks": 1, "higher_order_directions": 100}
    assert labels_in("cfogd_fig4", figure_4) == {
        ("shortened: higher_order_directions=100 (paper 1000000)",)
    }


def test_tuning_runs_and_other_networks_fall_in_no_cell():
    assert published_cells(config_with(TABLE_2 | {"tune": True})) == []
    assert published_cells(config_with(TABLE_2 | {"model.width": 7})) == []


def test_a_validated_project_every_counts_as_exact(monkeypatch):
    entry = {"protocol": "split_mnist", "where": {"method.project_every": 8}}
    monkeypatch.setitem(published_file("validated_projection"), "entries", [entry])
    assert labels_in("cfogd_table2", TABLE_2 | {"method.project_every": 8}) == {()}
    assert labels_in("cfogd_table2", TABLE_2 | {"method.project_every": 9}) != {()}


@pytest.mark.parametrize("depth", [2, 3, 4, 5, 6])
def test_projecting_once_an_epoch_counts_as_exact_only_where_it_was_compared_and_agreed(depth):
    once_an_epoch = TABLE_2 | {"method.project_every": 62, "model.depth": depth}
    labels = labels_in("cfogd_fig3", once_an_epoch | {"method.distance": 0.2 if depth < 4 else 0.5})
    assert labels == {("approximate: method.project_every=62",) if depth == 6 else ()}


def test_surviving_seeds_cannot_match(runs, report):
    write_table_2(runs, shift=0)
    write_run(runs, TABLE_2 | {"seed": 3}, status="diverged", diverged_in_task=2)
    average = report().table("cfogd_table2_against_paper")[-1]
    assert (average["Verdict"], average["Remarks detail"]) == (
        "not comparable",
        "diverged: 1 of 4 seeds; our solver",
    )


def test_a_cell_with_no_run_shows_its_cost(runs, report, monkeypatch):
    seconds = {"cfogd_table2": {"Average": {"ogd": 7200}}}
    monkeypatch.setitem(published_file("costs"), "seconds", seconds)
    write_table_2(runs, shift=0)
    ogd = report().table("cfogd_table2_against_paper")[1]
    assert (ogd["Verdict"], ogd["Paper"]) == ("not run", "73.4")
    assert ogd["Remarks"].startswith("about 2 h a seed")


def test_the_costs_name_published_cells():
    costs = published_file("costs")["seconds"]
    stated = sum(len(methods) for rows in costs.values() for methods in rows.values())
    assert (
        sum(bool(estimated_cost(cell)) for cell in all_published_cells() if not cell.task) == stated
    )


@pytest.mark.parametrize(("mean", "status"), [(94.2, 0), (93, 1)])
def test_the_check_passes_on_a_known_miss_until_it_gets_worse(runs, report, mean, status):
    write_seeds(runs, ONLINE_MNIST | {"method.name": "aop"}, [mean - 0.1, mean, mean + 0.1])
    outcome = report("--check")
    assert outcome.status == status
    assert {row["Cause"].startswith("New") for row in outcome.table("misses")} == {bool(status)}


@pytest.mark.parametrize(("alpha", "status"), [(1, 0), (2, 1)])
def test_a_known_miss_of_certain_settings_excuses_no_others(
    runs, report, monkeypatch, alpha, status
):
    general = next(each for each in published_file("known_misses")["misses"] if is_online_aop(each))
    special = general | {"when": {"method.alpha": 1}, "ours": dict.fromkeys(general["ours"], 70)}
    monkeypatch.setattr(verdicts, "published_file", lambda _: {"misses": [special, general]})
    settings = ONLINE_MNIST | {"method.name": "aop", "method.alpha": alpha}
    write_seeds(runs, settings, [69.9, 70, 70.1])
    assert report("--check").status == status


def is_online_aop(miss):
    return (miss["item"], miss["method"], miss.get("when")) == ("aop_table3", "aop", None)


def test_a_new_paper_takes_one_file(runs, report, tmp_path, monkeypatch):
    paper = items.__doc__.partition("```yaml")[2].partition("```")[0]
    shutil.copytree(items.PUBLISHED, tmp_path / "published")
    (tmp_path / "published" / "new.yaml").write_text(paper, encoding="utf-8")
    monkeypatch.setattr(items, "PUBLISHED", tmp_path / "published")
    write_seeds(runs, {}, [69.5, 70, 70.5])
    write_seeds(runs, {"method.name": "ewc"}, [79, 80, 81])
    try:
        for cached in (published_papers, placement._cells_by_method):
            cached.cache_clear()
        outcome = report("--only", "new_table", "--check")
    finally:
        for cached in (published_papers, placement._cells_by_method):
            cached.cache_clear()
    assert [row["Verdict"] for row in outcome.table("against_paper")] == ["matches", "below"]
    assert [row["Verdict"] for row in outcome.table("new_headline")] == ["matches", "below"]
    assert outcome.status == 1


def test_a_papers_table_shows_the_closest_setting_and_not_the_highest(runs, report):
    write_seeds(runs, SPLIT_MNIST, [70])
    write_seeds(runs, SPLIT_MNIST | {"train.epochs": 5}, [95, 96])
    outcome = report()
    assert outcome.table("cfogd_table2")[-1]["sgd"] == "70"
    rows = outcome.table("cfogd_table2_against_paper")
    assert {row["Ours"] for row in rows if row["Row"] == "Average"} == {"70", "95.5", ""}


@pytest.mark.parametrize("name", ["cfogd_table2", "cfogd_table3", "cfogd_table4"])
def test_published_tasks_add_up_to_the_published_averages(name):
    """A mistyped digit would break this."""
    item = published_items()[name]
    for method in item.methods:
        *tasks, average = (cell.published.mean for cell in item.cells if cell.method == method)
        assert fmean(tasks) == pytest.approx(average, abs=0.011)


def test_no_two_published_cells_share_a_name():
    assert len(set(all_published_cells())) == len(all_published_cells())
