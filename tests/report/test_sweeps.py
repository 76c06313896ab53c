"""Users' own sweeps, which no paper describes."""

import itertools
import subprocess

import pytest

from cl_runner.report.commands import shell_line, sweep_commands
from cl_runner.report.defaults import defaults
from cl_runner.report.groups import group_runs
from cl_runner.runs import RunFolder, deciding_settings
from cl_runner.runs.reading import read_runs
from tests.report.made_up import CF_OGD, MNIST_SIZES, read_csv, write_run, write_seeds
from tests.support import job

SUMMARY = "2_classes"


def test_a_first_run_prints_one_small_table_and_the_page(runs, report):
    write_seeds(runs, {}, [70, 72])
    write_seeds(runs, CF_OGD, [94, 96])
    outcome = report()
    lines = outcome.out.splitlines()
    assert len(lines) <= 8
    assert max(map(len, lines[:-1])) <= 100
    assert lines[3].split()[:8] == ["sgd", "2", "71.00", "±", "1.41", "28.00", "±", "1.41"]
    assert "cf_ogd solver=symmetric" in lines[4]
    assert "95.00 ± 1.41 *" in lines[4]
    assert lines[-1].endswith(str(outcome.folder / "index.html"))
    assert not list(outcome.folder.glob("tables/cfogd*"))


def test_every_metric_has_a_column(runs, report):
    write_run(runs, {}, [60, 70, 80, 90, 100], overall_accuracy=77)
    (row,) = report().table(SUMMARY)
    expected = {
        "Average accuracy (%)": "80",
        "Overall accuracy (%)": "77",
        "Forgetting (points)": "24",
        "Backward transfer (points)": "-24",
        "Training time (s)": "12",
        "State (bytes)": "2048",
    }
    assert {title: row[title] for title in expected} == expected


@pytest.mark.parametrize(
    "difference", [{"train.lr": 0.2}, {"method.own": [1, 2]}, {"fingerprints.method": "ab12"}]
)
def test_runs_that_differ_in_more_than_the_seed_are_never_averaged(runs, report, difference):
    write_run(runs, {"seed": 0}, 60)
    write_run(runs, {"seed": 1} | difference, 90)
    rows = report().table(SUMMARY)
    assert sorted(row["Average accuracy (%)"] for row in rows) == ["60", "90"]
    assert len({tuple(row.values())[:2] for row in rows}) == 2


def test_other_data_under_one_name_gets_its_own_table(runs, report):
    write_run(runs, {"dataset.name": "mnist"})
    write_run(runs, {"dataset.name": "mnist", "seed": 1}, data=MNIST_SIZES | {"train_examples": 9})
    titles = [line for line in report().out.splitlines() if line.startswith("MNIST")]
    assert sorted(title.split(",")[0] for title in titles) == ["MNIST", "MNIST (stand-in data)"]


def test_methods_own_defaults_share_one_table_and_are_noted(runs, report):
    write_run(runs, {})
    write_run(runs, {"method.name": "mine", "train.lr": 0.5, "model.width": 800}, overrides=[])
    outcome = report()
    assert [row["Method"] for row in outcome.table(SUMMARY)] == ["sgd", "mine"]
    assert "train.lr is 0.05 for sgd; 0.5 for mine." in outcome.text("report.md")


@pytest.mark.parametrize("overrides", [[], ["owm.alpha=0.5"], ["method.alpha=0.5"]])
def test_a_setting_off_its_default_is_named_whoever_set_it(runs, report, overrides):
    write_run(runs, {})
    write_run(runs, {"method.name": "owm", "method.alpha": 0.5}, overrides=overrides)
    outcome = report()
    (latex,) = outcome.folder.glob(f"tables/*{SUMMARY}.tex")
    for text in (outcome.out, outcome.text("index.html"), latex.read_text()):
        assert "Not at the defaults: method.alpha=0.5 for owm." in " ".join(text.split())


def test_a_note_says_where_only_some_rows_have_its_setting(runs, report):
    for depth, distance in ((2, 0.2), (4, 0.5)):
        settings = CF_OGD | {"model.depth": depth, "method.distance": distance}
        write_run(runs, settings, overrides=[])
    assert "method.distance=0.2 (in some rows)" in report().text("report.md")


@pytest.mark.parametrize(
    ("method", "scenario"),
    [
        ("sgd", "permuted"),
        ("aop", "class_il"),
        ("er", "online"),
        ("hnet", "task_il"),
        ("derpp", "class_il"),
        ("rls", "class_il"),
        ("adam_nscl", "online"),
    ],
)
def test_the_defaults_are_those_that_the_runner_takes(method, scenario):
    config = job(f"method={method}", f"scenario={scenario}", "dataset=mnist").config
    settings = deciding_settings(config)
    keys = [key for key in settings if key.startswith(("method.", "model.", "train."))]
    assert [defaults(settings)[key] for key in keys] == [settings[key] for key in keys]


@pytest.mark.parametrize(
    ("overrides", "width"), [([], 1000), (["protocol=aop"], 400), (["experiment=aop_table3"], 400)]
)
def test_the_default_network_is_that_of_the_runs_protocol(overrides, width):
    settings = {"method.name": "er", "model.name": "mlp", "scenario.name": "online"}
    assert defaults(settings, overrides)["model.width"] == width


def test_a_default_follows_the_runs_other_settings_and_an_ignored_one_is_never_changed():
    settings = {"method.name": "cf_ogd", "method.iterations": 7, "method.solver_lr": 9}
    power, adam = (defaults(settings | {"method.solver": name}) for name in ("power", "adam"))
    assert (power["method.iterations"], adam["method.iterations"]) == (60, 5000)
    assert power["method.solver_lr"] == 9 != adam["method.solver_lr"]


def test_joint_is_marked_as_storing_data_and_is_never_best(runs, report):
    write_seeds(runs, {}, [70, 70.2])
    write_seeds(runs, {"method.name": "ewc"}, [80, 80.2])
    write_seeds(runs, {"method.name": "joint"}, [98, 98.2], stores_raw_data=True)
    outcome = report()
    assert "**80.10 ± 0.14**" in outcome.text("report.md")
    assert "**98.10" not in outcome.text("report.md")
    assert "joint†" in outcome.out


@pytest.mark.parametrize("finals", [[99], [60, 99]])
def test_no_winner_is_marked_on_one_seed_or_within_the_noise(runs, report, finals):
    write_seeds(runs, {}, [70, 71])
    write_seeds(runs, {"method.name": "ewc"}, finals)
    assert "**" not in report().text("report.md")


def test_class_orders_are_averaged_and_paired_like_seeds(runs, report):
    orders = ["natural", [*range(9, -1, -1)], [*range(1, 10), 0]]
    for order, final in zip(orders, (50, 60, 70), strict=True):
        write_run(runs, {"scenario.class_order": order}, final)
        write_run(runs, {"scenario.class_order": order, "method.name": "ewc"}, final + 1)
    outcome = report()
    columns = ("Method", "Seeds", "Average accuracy (%)", "Average accuracy (%) deviation")
    rows = [[row[key] for key in columns] for row in outcome.table(SUMMARY)]
    assert rows == [["sgd", "3", "60", "10"], ["ewc", "3", "61", "10"]]
    assert "3 (over 3 orders)" in outcome.out
    assert "9,8,7" not in outcome.out
    assert "9,8,7" in outcome.text("index.html")  # in the command that repeats the runs
    (pair,) = outcome.table("paired")
    assert (pair["Pairs"], pair["95% from"], pair["95% to"]) == ("3", "1", "1")


def test_task_orders_are_averaged_too(runs, report):
    domains = {"scenario.classes_per_task": None, "scenario.class_order": None}
    for order, final in (("natural", 50), (["b", "a"], 60), (["a"], 90)):
        write_run(runs, domains | {"scenario.task_order": order}, [final] * min(len(order), 2))
    outcome = report()
    means = [outcome.table(end)[0]["Average accuracy (%)"] for end in ("2_tasks", "1_task")]
    assert means == ["55", "90"]


def test_another_optimizer_is_named(runs, report):
    write_run(runs, {"optimizer.name": "adam"}, overrides=["optimizer=adam"])
    assert "Not at the defaults: optimizer.name=adam." in report().out


def test_other_classes_are_not_averaged_and_other_orders_are_not_ranked(runs, report):
    for order, method, final in (([0, 1], "sgd", 50), ([2, 3], "sgd", 60), ([1, 0], "ewc", 90)):
        settings = {"scenario.class_order": order, "method.name": method}
        write_seeds(runs, settings, [final, final + 1])
    outcome = report()
    assert [row["Average accuracy (%)"] for row in outcome.table(SUMMARY)] == [
        "50.5",
        "60.5",
        "90.5",
    ]
    assert "**" not in outcome.text("report.md")


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("method_code", "method code from built-in to ab12"),
        ("runner_code", "runner code from built-in to ab12"),
        ("revision", "code revision from standard to ab12"),
        ("execution", "execution mode from standard to ab12"),
    ],
)
def test_runs_of_other_code_are_listed_as_earlier_versions(runs, report, part, change):
    write_seeds(runs, {}, [50, 52])
    for seed in range(4):
        settings = {"seed": seed, f"fingerprints.{part}": "ab12"}
        RunFolder(write_run(runs, settings, 97, overrides=[])).mark_asked()
    outcome = report()
    (row,), (earlier,) = outcome.table(SUMMARY), outcome.table("earlier_versions")
    assert (row["Seeds"], row["Average accuracy (%)"]) == ("4", "97")
    assert (earlier["Earlier"], earlier["Current"]) == ("51", "97")
    assert change in outcome.out
    listed = read_csv(outcome.folder / "runs.csv")
    assert [each["current"] for each in listed] == ["true"] * 4 + ["false"] * 2


def test_a_note_describes_other_code_in_plain_words(runs, report):
    write_run(runs, {})
    write_run(runs, {"method.name": "mine", "fingerprints.execution": "traced"}, overrides=[])
    text = report().text("report.md")
    assert "The execution mode is standard for sgd; traced for mine." in text
    assert "fingerprints" not in text


def test_differences_are_paired_by_seed(runs, report):
    write_seeds(runs, {"method.name": "ewc"}, [50, 70, 90, 10])
    write_seeds(runs, {"method.name": "mine"}, [51, 72, 93])
    (row,) = report("--against", "ewc").table("paired")
    margin = 4.3027 / 3**0.5  # the differences 1, 2 and 3 have a deviation of 1
    assert (row["Method"], row["Pairs"], row["Difference"]) == ("mine", "3", "2")
    assert float(row["95% from"]) == pytest.approx(2 - margin, abs=1e-3)
    assert float(row["95% to"]) == pytest.approx(2 + margin, abs=1e-3)


def test_differences_are_taken_on_the_same_network(runs, report):
    for width, gain in ((20, 1), (40, 5)):
        write_run(runs, {"model.width": width}, width)
        write_run(runs, {"model.width": width, "method.name": "ewc"}, width + gain)
    rows = report().table("paired")
    assert [(row["width"], row["Difference"]) for row in rows] == [("20", "1"), ("40", "5")]


def test_tuning_names_the_best_setting_and_stays_out_of_test_tables(runs, report):
    tuning = {"tune": True, "method.name": "owm"}
    for rate, scores in ((0.01, [80, 82]), (0.1, [90, 92]), (1, [99])):
        write_seeds(runs, tuning | {"train.lr": rate}, scores)
    write_run(runs, tuning | {"train.lr": 1, "seed": 1}, status="diverged")
    write_run(runs, {"method.name": "owm"}, 55)
    outcome = report()
    (best,) = outcome.table("best")
    assert (best["Tried"], best["Overrides"]) == ("3", "method=owm train.lr=0.1")
    assert "method=owm train.lr=0.1" in outcome.out
    tested = outcome.text("tables/mnist_sample_task_il_5_tasks_of_2_classes.csv").splitlines()
    assert [line.split(",")[:3] for line in tested[1:]] == [["owm", "1", "55"]]


def test_a_grid_has_one_command_and_a_run_outside_it_another(runs):
    for method, width in itertools.product(("ogd", "sgd"), (20, 40)):
        write_seeds(runs, {"method.name": method, "model.width": width}, [80, 80])
    write_run(runs, {"train.lr": 1}, overrides=["train.lr=1", "device=cpu", "dataset.path='é b'"])
    groups = sorted(group_runs(read_runs([runs])[0]), key=lambda group: group.runs[0].overrides)
    assert sweep_commands(groups) == [
        "cl-runner method=ogd,sgd model.width=20,40 seed=0,1",
        """cl-runner train.lr=1 "dataset.path='é b'" seed=0""",
    ]


@pytest.mark.parametrize(
    ("solver", "added"), [("power", " method.solver=power"), ("symmetric", "")]
)
def test_a_command_names_a_solver_that_is_no_longer_the_default(solver, added, runs):
    write_run(runs, CF_OGD | {"method.solver": solver}, overrides=["method=cf_ogd"])
    commands = sweep_commands(group_runs(read_runs([runs])[0]))
    assert commands == [f"cl-runner method=cf_ogd{added} seed=0"]


def test_runs_from_two_config_folders_have_a_command_each(runs):
    for name in "ab":
        write_run(runs, {"method.name": name}, flags=[f"--config-dir=my {name}"])
    assert sorted(sweep_commands(group_runs(read_runs([runs])[0]))) == [
        "cl-runner method=a '--config-dir=my a' seed=0",
        "cl-runner method=b '--config-dir=my b' seed=0",
    ]


def test_runs_that_went_on_are_repeated_each_from_its_own_start(runs):
    for seed in (0, 1):
        write_run(runs, {"seed": seed}, overrides=[f"start_from=runs/{seed}", "dataset.path=b.csv"])
    assert sweep_commands(group_runs(read_runs([runs])[0])) == [
        "cl-runner start_from=runs/0,runs/1 dataset.path=b.csv"
    ]


def test_a_shell_reads_a_command_as_the_words_that_it_was_made_of():
    words = ["a='b c'", "~a", "a=[1,2]", "a='$HOME `id`'", "a=${seed}", r"a='it\'s'", 'a="*!"']
    line = shell_line(["printf", r"%s\n", *words])
    assert subprocess.check_output(["sh", "-c", line], text=True).splitlines() == words


def test_every_overridden_setting_of_an_irregular_search_is_named(runs, report):
    for alpha, rule in ((1, "a"), (2, "b"), (3, "a")):
        write_run(runs, {"method.alpha": alpha, "method.rule": rule})
    names = [row["Method"] for row in report().table(SUMMARY)]
    assert names == ["sgd alpha=1 rule=a", "sgd alpha=2 rule=b", "sgd alpha=3 rule=a"]
