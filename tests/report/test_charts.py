import itertools

import pytest
from matplotlib.text import Text

from cl_runner.report.naming import METHOD_ORDER
from cl_runner.report.render import drawing
from cl_runner.report.render.styles import method_styles
from cl_runner.runs.table import load_runs
from tests.report.made_up import CF_OGD, PERMUTED_MNIST, SPLIT_MNIST, write_run, write_seeds

SAMPLE = "mnist_sample_task_il_5_tasks_of_2_classes"


def write_grid(runs, base, other):
    """The other method wins at depth 5 alone, and lacks the cell 5 × 100."""
    for depth, width in itertools.product((4, 5), (20, 40, 100)):
        network = base | {"model.depth": depth, "model.width": width}
        write_seeds(runs, network, [70.5, 71.5])
        if (depth, width) != (5, 100):
            mean = 15 * depth + width / 20
            write_seeds(runs, network | other, [mean - 0.5, mean + 0.5])


def means(points, by="x"):
    return points.set_index(by)["mean"].to_dict()


def framed(heatmap, panel):
    cells = heatmap.points[heatmap.points.best & (heatmap.points.panel == panel)]
    return set(zip(cells.y, cells.x, strict=True))


def test_a_sweep_over_two_keys_gives_a_heatmap_and_curves(runs, charts):
    write_grid(runs, {}, {"method.name": "mine"})
    found = charts()
    heatmap = found[f"{SAMPLE}_heatmap_model_depth_model_width"]
    assert list(heatmap.points.x.cat.categories) == ["20", "40", "100"]
    assert means(heatmap.points.query("panel == 'mine'"), ["y", "x"]) == {
        **{("4", "20"): 61, ("4", "40"): 62, ("4", "100"): 65},
        **{("5", "20"): 76, ("5", "40"): 77},
    }
    assert framed(heatmap, "sgd") == {("4", "20"), ("4", "40"), ("4", "100")}
    assert framed(heatmap, "mine") == {("5", "20"), ("5", "40")}
    line = found[f"{SAMPLE}_by_model_width"].points.query("panel == 'depth=4' and label == 'mine'")
    assert means(line) == {20: 61, 40: 62, 100: 65}


def test_less_forgetting_is_better(runs, charts):
    write_grid(runs, {}, {"method.name": "mine"})
    heatmap = charts(metric="forgetting")[f"{SAMPLE}_heatmap_model_depth_model_width"]
    assert framed(heatmap, "mine") == {("5", "20"), ("5", "40")}


def test_a_heatmap_frames_no_single_seed_and_has_no_nearly_empty_panel(runs, charts):
    for depth, width in itertools.product((4, 5), (20, 40, 100)):
        write_seeds(runs, {"model.depth": depth, "model.width": width}, [70, 71])
        write_run(runs, {"model.depth": depth, "model.width": width, "method.name": "ewc"}, 99)
    write_run(runs, {"method.name": "single"})
    heatmap = charts()[f"{SAMPLE}_heatmap_model_depth_model_width"]
    assert not heatmap.points.best.any()
    titles = [axes.get_title() for axes in drawing._draw(heatmap, {}).axes]
    assert titles == ["sgd; 2 seeds", "ewc; 1 seed", ""]  # the last is the colour bar


def test_a_chosen_heatmap_may_cut_across_data_sets(runs, charts):
    for dataset, rate in itertools.product(("a", "b"), (0.1, 0.2)):
        write_run(runs, {"dataset.name": dataset, "train.lr": rate}, 100 * rate)
    found = charts(heatmap=["dataset.name", "train.lr"])
    (heatmap,) = (chart for name, chart in found.items() if "heatmap" in name)
    assert len(heatmap.points) == 4
    assert means(heatmap.points, ["y", "x"])["b", "0.2"] == pytest.approx(20)


def test_charts_over_tasks_hold_the_means_over_seeds(runs, charts):
    write_run(runs, {"seed": 0}, [10, 20, 60])
    write_run(runs, {"seed": 1}, [30, 20, 80])
    found = {name.partition("classes_")[2]: chart.points for name, chart in charts().items()}
    assert means(found["matrices"], ["y", "x"])[3, 1] == 20
    assert means(found["per_task"]) == {1: 20, 2: 20, 3: 70}
    assert means(found["over_tasks"])[3] == pytest.approx(110 / 3)


def test_the_papers_figures_carry_its_values_and_our_labels(runs, charts):
    write_grid(runs, SPLIT_MNIST, CF_OGD | {"train.epochs": 5})
    found = charts()
    ours, theirs = found["cfogd_fig3_heatmap"], found["cfogd_fig3_heatmap_published"]
    marks = ours.points.groupby("panel").mark.agg(set).to_dict()
    assert marks == {"sgd": {""}, "cf_ogd solver=symmetric (our solver)": {"‡"}}
    assert "‡ not as in the paper: shortened." in ours.legend_notes
    assert ours.limits == theirs.limits
    assert means(theirs.points, ["panel", "y", "x"])["cf_ogd", "4", "20"] == 95.45
    for name, x, value in (("fig2_model_width", 20, 73.72), ("fig5_per_task", "Average", 76.61)):
        assert (
            means(found[f"cfogd_{name}"].points.query("published and label == 'sgd'"))[x] == value
        )


def test_kf_ogd_stands_in_figure_3_against_the_best_of_each_cell(runs, charts, report):
    write_grid(runs, SPLIT_MNIST, CF_OGD)
    for width, final in ((20, 97), (40, 95), (100, 98)):
        settings = SPLIT_MNIST | {"method.name": "kf_ogd", "model.width": width}
        write_seeds(runs, settings, [final - 0.1, final + 0.1])
    heatmap, panel = (
        charts()["cfogd_fig3_heatmap"],
        "kf_ogd: above the paper's best in 2 of 3 cells",
    )
    leads = heatmap.points[heatmap.points.panel == panel].set_index("x").lead.to_dict()
    assert leads == pytest.approx({"20": 97 - 95.45, "40": 95 - 95.74, "100": 98 - 94.09})
    assert len(framed(heatmap, panel)) == 3
    texts = {text.get_text() for text in drawing._draw(heatmap, {}).findobj(Text)}
    assert {"▲1.55", "▼0.74"} < texts
    assert [row["Paper's best"] for row in report().table("guests")] == ["95.45", "95.74", "94.09"]


def test_figure_4_as_printed_and_with_the_root(runs, charts):
    """A linear model drifts by c·l², which Eq. 24 as printed takes for an error."""
    for depth, drift_far in ((2, 4.0), (3, 9.0)):
        settings = {"scenario.num_tasks": 1, "higher_order_directions": 9, "model.depth": depth}
        measured = {"near": 0.1, "far": 1.0, "drift_near": 0.04, "drift_far": drift_far}
        write_run(runs, PERMUTED_MNIST | settings, higher_order=measured)
    found = charts()
    printed, rooted = (found[f"cfogd_fig4_higher_order_error{end}"] for end in ("", "_of_root"))
    assert means(printed.points) == pytest.approx({2: 3.6**2, 3: 8.6**2})
    assert means(rooted.points) == pytest.approx({2: 0, 3: 1})


def test_each_method_has_a_colour_of_its_own_that_does_not_depend_on_the_others():
    built_in = method_styles([])
    assert len({built_in[name].color for name in METHOD_ORDER}) == len(METHOD_ORDER)
    mixed = method_styles(["cf_ogd", "owm", "mine", "yours"])
    assert mixed["owm"] == built_in["owm"]
    assert len({mixed[name].color for name in ("cf_ogd", "owm", "mine", "yours")}) == 4


def test_long_and_odd_names_are_drawn_as_text_inside_the_figure(runs, charts):
    name = r"_a $\b^$ and then a name that is far too long to fit on one line of any legend"
    write_grid(runs, {"scenario.num_tasks": 2}, {"method.name": name})
    one_of_each_kind = {chart.kind: chart for chart in charts().values()}.values()
    assert len(one_of_each_kind) == 3
    for chart in one_of_each_kind:
        with drawing.mpl.rc_context(drawing._SETTINGS):
            figure = drawing._draw(chart, method_styles(["sgd", name]))
            figure.draw_without_rendering()
            drawn, page = figure.get_tightbbox(), figure.bbox_inches
        assert page.contains(*drawn.min) and page.contains(*drawn.max)
        assert any(text.get_text().startswith(name[:8]) for text in figure.findobj(Text))


def test_a_heatmap_with_too_many_panels_keeps_every_method_and_says_so(runs, charts):
    for method, epochs in itertools.product(("a", "b", "c"), range(1, 13)):
        write_run(runs, {"method.name": method, "train.epochs": epochs})
    found = charts(heatmap=["model.depth", "model.width"])
    heatmap = found[f"{SAMPLE}_heatmap_model_depth_model_width"]
    assert [panel[0] for panel in heatmap.points.panel] == [*"a" * 8, *"b" * 8, *"c" * 8]
    assert "Of 36 panels, the 24 with the most points are shown." in heatmap.notes


def test_a_setting_that_is_left_out_of_the_identity_keeps_its_point(runs, charts):
    for decay in (0.0, 0.1):
        write_run(runs, {"train.weight_decay": decay}, 70 + 100 * decay)
    assert means(charts()[f"{SAMPLE}_by_train_weight_decay"].points) == {0: 70, 0.1: 80}
    assert sorted(load_runs(runs)["train.weight_decay"]) == [0, 0.1]
