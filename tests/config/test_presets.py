"""The presets and the report's published protocols are written separately, and must agree."""

import re

import pytest

from cl_runner.report.groups import group_runs
from cl_runner.report.papers.beyond import compare_beyond
from cl_runner.report.papers.items import published_items
from cl_runner.report.papers.placement import published_cells
from cl_runner.report.papers.verdicts import kinds
from cl_runner.runs import FORMAT_VERSION, deciding_settings
from cl_runner.runs.records import Run
from tests.support import ROOT, job, jobs


def test_every_published_item_has_a_preset():
    presets = {file.stem for file in (ROOT / "conf" / "experiment").glob("*.yaml")}
    assert presets > set(published_items())


def test_every_preset_and_protocol_opens_with_a_one_line_description():
    files = [*ROOT.glob("conf/experiment/*.yaml"), *ROOT.glob("conf/protocol/*.yaml")]
    assert files
    for file in files:
        header, description, following = file.read_text().splitlines()[:3]
        assert header == "# @package _global_", file  # Hydra reads it only before other comments.
        assert re.fullmatch(r"# [A-Z].{,86}\.", description), file
        assert not following.startswith("#"), file


@pytest.mark.slow
@pytest.mark.parametrize("name", published_items())
def test_preset_fills_each_cell_under_the_papers_protocol(name):
    filled = set()
    known = {"other features", "other hardware"}
    for each in jobs(f"experiment={name}", "seed=0"):
        placements = [p for p in published_cells(each.config) if p.cell.item == name]
        assert placements, each.label
        for placement in placements:
            assert set(placement.labels) <= known, each.label
            filled.add(placement.cell)
    assert filled == set(published_items()[name].cells)
    lines = (ROOT / "conf" / "experiment" / f"{name}.yaml").read_text().split("sweeps:")[1]
    assert lines.count(f"seed=range({published_items()[name].seeds})") == lines.count("- ")


def test_the_preset_beyond_keeps_to_the_papers_problems():
    runs = jobs("experiment=beyond", "seed=0")
    result = {"status": "diverged", "format_version": FORMAT_VERSION}
    groups = group_runs(Run("", deciding_settings(each.config), [], result) for each in runs)
    found = compare_beyond(groups)
    assert len(found) == len(runs)
    labelled = {each.group.method for each in found if kinds(each.labels) != ["diverged"]}
    assert labelled == {"sgd"}  # its epochs are tuned


def test_split_mnist_is_table_1_of_lee_et_al():
    config = job("experiment=cfogd_table2", "method=cf_ogd", "method.solver=adam", "seed=7").config
    expected = {
        "train": {"epochs": 500, "lr": 0.001, "batch_size": 32, "momentum": 0},
        "model": {"depth": 4, "width": 100},
        "scenario": {"classes_per_task": 2, "train_per_class": 1000},
        "method": {"num_directions": 100, "iterations": 5000, "distance": 0.5, "solver_lr": 1e-4},
    }
    for section, values in expected.items():
        assert values.items() <= config[section].items()


def test_experiments_share_their_runs():
    table, grid = (jobs(f"experiment=cfogd_{name}", "seed=0") for name in ("table2", "fig3"))
    assert {each.folder for each in table} < {each.folder for each in grid}


@pytest.mark.slow
@pytest.mark.parametrize("group", ["dataset", "model", "scenario", "method"])
def test_every_config_resolves(group):
    for file in (ROOT / "conf" / group).glob("*.yaml"):
        if file.stem not in ("arrays", "folder", "table"):  # they need a path
            scenario = ["scenario=class_il"] * (
                group == "method" and file.stem not in ("gdumb", "trgp")
            )
            assert job(*scenario, f"{group}={file.stem}").config[group]["name"] == file.stem
