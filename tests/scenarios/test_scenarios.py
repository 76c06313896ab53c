import numpy as np
import pytest
import torch

from cl_runner.experiment.task_by_task import accuracy
from cl_runner.projection.vectors import flat
from tests.support import built, learn, run

SMALL = ["method=sgd", "model.depth=1", "model.width=8", "train.epochs=1"]


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    """Seven classes, sorted. An example reads: its class, its row, 2, 3, ..., 19."""
    arrays = {}
    for part, counts in (("train", 20 + 10 * np.arange(7)), ("test", 5)):
        y = np.repeat(np.arange(7), counts)
        x = np.tile(np.arange(20, dtype=np.float32), (len(y), 1))
        x[:, 0], x[:, 1] = y, np.arange(len(y)) + (1000 if part == "test" else 0)
        arrays |= {f"x_{part}": x, f"y_{part}": y}
    path = tmp_path_factory.mktemp("coded") / "coded.npz"
    np.savez(path, **arrays)
    return [*SMALL, "dataset=arrays", f"dataset.path={path}", "dataset.mean=[0]", "dataset.std=[1]"]


@pytest.mark.parametrize(
    ("settings", "tasks"),
    [
        ("classes_per_task=1", [[0], [1], [2], [3], [4], [5], [6]]),
        ("classes_per_task=3", [[0, 1, 2], [3, 4, 5], [6]]),
        ("num_tasks=2", [[0, 1], [2, 3]]),
        ("class_order=[6,2,5,0,3]", [[6, 2], [5, 0], [3]]),
    ],
)
def test_each_task_holds_its_classes_under_their_output_numbers(settings, tasks, coded):
    scenario, _ = built(*coded, "scenario=class_il", f"scenario.{settings}")
    order = torch.tensor([label for classes in tasks for label in classes])
    assert (scenario.num_tasks, scenario.num_outputs) == (len(tasks), len(order))
    for index, classes in enumerate(tasks):
        task, (x, y) = scenario.task(index), scenario.evaluation_data(index)
        assert order[task.classes.start : task.classes.stop].tolist() == classes
        assert torch.equal(order[task.y], task.x[:, 0].long())
        assert torch.equal(order[y], x[:, 0].long())
        assert (len(task), len(y)) == (sum(20 + 10 * c for c in classes), 5 * len(classes))


def test_order_subset_and_start_follow_the_seed_and_not_the_method(coded):
    def drawn(*overrides):
        settings = "scenario.class_order=shuffled", "scenario.train_per_class=5"
        scenario, method = built(*coded, *settings, *overrides)
        return scenario.task(0).x[:, :2].tolist(), flat(method.model.parameters()).tolist()

    assert drawn("seed=1") == drawn("seed=1", "method=ewc")
    assert all(a != b for a, b in zip(drawn("seed=1"), drawn("seed=2"), strict=True))
    assert len(drawn("seed=1")[0]) == 10


def test_a_permutation_belongs_to_its_task(coded):
    scenario, _ = built(*coded, "scenario=permuted", "scenario.num_tasks=3")
    orders = []
    for index in range(3):
        train, test = scenario.task(index).x, scenario.evaluation_data(index)[0]
        both = torch.cat([train, test])
        is_fixed = (both == both[0]).all(0)
        assert is_fixed.sum() == 18
        orders.append(tuple(both[0].where(is_fixed, -1).tolist()))
    assert orders[0] == (-1, -1, *range(2, 20))
    assert len(set(orders)) == 3


def test_validation_split_is_stratified_and_disjoint(coded):
    scenario, _ = built(*coded, "scenario=permuted", "tune=true")
    train, (x, y) = scenario.task(0), scenario.evaluation_data(0)
    assert y.bincount().tolist() == [2, 3, 4, 5, 6, 7, 8]
    assert sorted(torch.cat([train.x[:, 1], x[:, 1]]).tolist()) == list(range(350))


def test_tuning_never_reads_the_test_data(coded, tmp_path):
    with np.load(coded[-3].partition("=")[2]) as arrays:
        np.savez(tmp_path / "bad.npz", **dict(arrays) | {"x_test": arrays["x_test"] * np.nan})
    overrides = [*coded, f"dataset.path={tmp_path / 'bad.npz'}"]
    assert run(tmp_path, *overrides, "tune=true").folder.read_result()["split"] == "validation"
    with pytest.raises(ValueError, match="NaN"):
        run(tmp_path, *overrides)


@pytest.mark.parametrize(
    ("settings", "competing"),
    [
        ("scenario=task_il", [2, 3]),
        ("scenario=class_il scenario.loss_over=seen", [0, 1, 2, 3]),
        ("scenario=class_il", [0, 1, 2, 3, 4, 5, 6]),
    ],
)
def test_the_loss_covers_the_outputs_that_compete(settings, competing, coded):
    task = built(*coded, *settings.split())[0].task(1)
    logits = torch.randn(1, 7, dtype=torch.float64)
    expected = logits[0, competing].logsumexp(0) - logits[0, 3]
    torch.testing.assert_close(task.loss(logits, torch.tensor([3])), expected)


@pytest.mark.parametrize(("name", "told", "score"), [("task_il", 0, 50), ("class_il", None, 0)])
def test_only_task_il_tells_the_task(name, told, score, coded):
    scenario, method = built(*coded, f"scenario={name}")
    heard = []
    method.predict = lambda x, task: heard.append(task) or torch.arange(7.0).expand(len(x), 7)
    assert accuracy(method, scenario, 0, after=1) == score
    assert heard == [told]


def test_evaluating_more_often_changes_no_weight(digits):
    states = []
    for evaluations in (0, 3):
        scenario, method = built(*digits, "method=sgd", "model=lenet", "train.epochs=1")
        for index in range(2):
            learn(method, scenario.task(index))
            for _ in range(evaluations):
                accuracy(method, scenario, 0, index)
        states.append(method.model.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)
