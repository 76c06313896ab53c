"""Optimizers, schedules, early stopping and precision, against loops written with torch alone."""

import copy
import math
from functools import partial

import pytest
import torch
from torch.optim import SGD, Adam, AdamW, RMSprop, lr_scheduler

from cl_runner.cli import main
from cl_runner.errors import UserError
from cl_runner.training.early_stopping import held_out
from tests.experiment.test_resuming import Stop, assert_same, run_counting
from tests.methods.contract import assert_same_state
from tests.released import cases
from tests.support import batches_of, built, job, learn, run

DATA = [*cases.DATA.split(), f"dataset.path={cases.DIGITS}"]
QUICK = [*DATA, *cases.CLASSES.split(), "method=sgd"]  # ten steps a task
OWN = "tests.training.own_recipes"
RICH = (
    "optimizer=adamw train.weight_decay=0.5 schedule=cosine augment=crop_flip train.patience=1 "
    "train.clip_norm=1 train.precision=bfloat16 train.head_lr=0.03"
)


def cosine(optimizer):
    return lr_scheduler.CosineAnnealingLR(optimizer, 10)


def warm_cosine(optimizer):
    parts = (
        lr_scheduler.LinearLR(optimizer, 1 / 3, total_iters=2),
        lr_scheduler.CosineAnnealingLR(optimizer, 8),
    )
    return lr_scheduler.SequentialLR(optimizer, parts, [2])


@pytest.mark.parametrize(
    ("words", "make", "schedule"),
    [
        ("optimizer=adam", Adam, None),
        ("optimizer=adam train.weight_decay=0.1", partial(Adam, weight_decay=0.1), None),
        ("optimizer=adam train.momentum=0.5", partial(Adam, betas=(0.5, 0.999)), None),
        ("optimizer=adamw optimizer.betas=[0.8,0.9]", partial(AdamW, betas=(0.8, 0.9)), None),
        ("optimizer=adamw train.weight_decay=2", partial(AdamW, weight_decay=2), None),
        ("optimizer=adamw schedule=cosine", AdamW, cosine),
        ("train.weight_decay=0.1", partial(SGD, momentum=0.9, weight_decay=0.1), None),
        ("optimizer.nesterov=true", partial(SGD, momentum=0.9, nesterov=True), None),
        ("train.clip_norm=0.1", partial(SGD, momentum=0.9), None),
        ("train.head_lr=0.1", partial(SGD, momentum=0.9), None),
        ("train.head_lr=0.1 optimizer=adamw schedule=cosine", AdamW, cosine),
        ("schedule=cosine schedule.warmup=0.2", partial(SGD, momentum=0.9), warm_cosine),
        (
            "schedule=step",
            partial(SGD, momentum=0.9),
            partial(lr_scheduler.MultiStepLR, milestones=[5, 8]),
        ),
        (
            "optimizer=adam optimizer._target_=torch.optim.RMSprop schedule=step "
            "optimizer.eps=0.1 "
            "schedule.milestones=[0.3] schedule.factor=0.5",
            partial(RMSprop, momentum=0.9, eps=0.1),
            partial(lr_scheduler.MultiStepLR, milestones=[3], gamma=0.5),
        ),
    ],
)
def test_a_fit_equals_torchs_own_loop(words, make, schedule):
    scenario, method = built(*QUICK, *words.split())
    task, plain = scenario.task(0), copy.deepcopy(method.model).double()
    *body, weight, bias = plain.parameters()
    head = {"params": [weight, bias], "lr": 0.1 if "head_lr" in words else 0.02}
    optimizer = make([{"params": body}, head], lr=0.02)
    scheduler = schedule and schedule(optimizer)
    for x, y, _ in batches_of(method, task):
        optimizer.zero_grad()
        task.loss(plain(x.double()), y).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.1 if "clip" in words else math.inf)
        optimizer.step()
        if scheduler:
            scheduler.step()
    learn(method, task)
    torch.testing.assert_close(
        method.model.state_dict(), plain.float().state_dict(), atol=2e-5, rtol=0
    )


def test_adam_brings_its_own_rate_and_momentum():
    train = job(*DATA, "scenario=task_il", "optimizer=adamw").config["train"]
    assert (train["lr"], train["momentum"], train["weight_decay"]) == (0.001, 0.9, 0.01)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_weight_decay_leaves_the_other_tasks_heads_alone(optimizer):
    words = "scenario=task_il", f"optimizer={optimizer}", "train.weight_decay=0.5"
    scenario, method = built(*DATA, *cases.TASKS.split(), "method=sgd", *words)
    head = method.model[-1]
    before = torch.cat([head.weight, head.bias[:, None]], dim=1).detach()
    learn(method, scenario.task(1))
    moved = (torch.cat([head.weight, head.bias[:, None]], dim=1) != before).all(1)
    kept = (torch.cat([head.weight, head.bias[:, None]], dim=1) == before).all(1)
    assert moved.tolist() == (~kept).tolist() == [False, False, True, True, False, False]


def test_held_out_examples_are_stratified_and_stay_held_out_when_data_are_appended():
    y = torch.tensor([0] * 40 + [1] * 2 + [2])[torch.randperm(43)]
    is_held = held_out(y, 0.1)
    assert y[is_held].bincount(minlength=3).tolist() == [4, 1, 0]
    assert torch.equal(held_out(torch.cat([y, y]), 0.1)[:43], is_held)


def overfitted(*words):
    """On random labels, where the validation loss soon rises."""
    scenario, method = built(*QUICK, "optimizer=adam", "train.epochs=60", *words)
    task, trained, rates = scenario.task(0), set(), []
    task = task.with_data(task.x, task.y[torch.randperm(len(task))])

    def step(batch):
        trained.update(batch.rows.tolist())
        rates.append(method.optimizer.inner.param_groups[0]["lr"])
        return method.step(batch)

    method.fit(task, step=step)
    (_, _, training), (_, name, validation) = method.setup.loop.curves
    is_held = held_out(task.y, 0.1)
    assert name == "validation" and len(training) == len(validation) < 60
    assert trained == set((~is_held).nonzero()[:, 0].tolist())
    found = task.loss(method.model(task.x[is_held]), task.y[is_held]).item()
    assert found == pytest.approx(min(validation)) and found < validation[-1]
    return validation, rates[:: len(rates) // len(validation)]


def test_patience_stops_a_task_and_restores_its_best_weights():
    losses, _ = overfitted("train.patience=3")
    assert losses.index(min(losses)) == len(losses) - 4


def test_plateau_follows_the_rule_in_the_gpm_authors_code():
    losses, rates = overfitted(
        "schedule=plateau", "schedule.patience=2", "schedule.stop_below=2e-3"
    )
    rate, best, patience, expected = 0.02, math.inf, 2, []
    for loss in losses:
        assert rate >= 2e-3
        expected.append(rate)
        best, patience = (loss, 2) if loss < best else (best, patience - 1)
        if patience == 0:
            rate, patience = rate / 2, 2
    assert rates == expected and rate < 2e-3


def test_bfloat16_is_for_the_passes_of_training_alone():
    scenario, method = built(*QUICK, "train.precision=bfloat16")
    task, seen = scenario.task(0), []
    method.model[-1].register_forward_hook(lambda _, __, output: seen.append(output.dtype))

    def step(batch):
        loss = method.step(batch)
        assert loss.dtype == (torch.eye(2) @ torch.eye(2)).dtype == torch.float32
        return loss

    method.fit(task, step=step)
    method.predict(task.x, None)
    assert seen == [torch.bfloat16] * 10 + [torch.float32]


@pytest.mark.parametrize(
    "words", [RICH, "schedule=plateau train.epochs=3", "train.weight_decay=1", "augment=crop_flip"]
)
@pytest.mark.parametrize("name", ["gpm", "ogd method.project_every=7", "pca_ogd"])
def test_no_recipe_moves_the_weights_along_protected_directions(name, words):
    count = [] if name == "gpm" else ["method.num_directions=8"]
    scenario, method = built(*QUICK[:-1], *count, *f"method={name} {words}".split())
    learn(method, scenario.task(0))
    guard = method.guard

    def weights():
        if name == "gpm":
            return [layer.matrix().clone() for layer in guard.layers]
        return [torch.cat([each.detach().flatten() for each in guard.projected.values()])]

    if name == "gpm":
        bases = [guard.memory[layer.name]["basis"] for layer in guard.layers]
    else:
        bases = [torch.cat(guard.span.dense(torch.float32).blocks).T]
    before = weights()
    method.fit(scenario.task(1), **method.shortcut(scenario.task(1)))
    for old, new, basis in zip(before, weights(), bases, strict=True):
        assert basis.numel() and ((new - old) @ basis).norm() < 1e-3 * (new - old).norm()


@pytest.mark.parametrize("name", ["owm", "kf_ogd"])
def test_a_soft_projector_acts_on_adamws_update(name):
    rich = "optimizer=adamw train.weight_decay=0.5 train.epochs=1 train.batch_size=80"
    scenario, method = built(*QUICK[:-1], f"method={name}", *rich.split())
    learn(method, scenario.task(0))
    task, plain = scenario.task(1), copy.deepcopy(method.model)
    before = [layer.matrix().clone() for layer in method.guard.layers]
    task.loss(plain(task.x), task.y).backward()
    AdamW(plain.parameters(), 0.02, weight_decay=0.5).step()
    method.consolidate = lambda _: None
    learn(method, task)
    for layer, old in zip(method.guard.layers, before, strict=True):
        linear = plain.get_submodule(layer.name.removesuffix(".weight"))
        update = torch.cat([linear.weight, linear.bias[:, None]], dim=1).detach() - old
        expected = method.guard.project(layer, update.clone())
        assert (layer.matrix() - old - expected).norm() < 0.02 * expected.norm()
        assert (expected - update).norm() > 0.1 * update.norm()


def richest(words):
    """`words`, with as much of RICH as its method takes."""
    words = words.replace("scenario=online", "scenario=class_il train.epochs=2").split()
    for extra in RICH.split():
        try:
            job(*DATA, *words, extra)
            words.append(extra)
        except UserError as error:
            assert "does not take" in str(error)
    return [*DATA, *words, "scenario.num_tasks=2"]


RESUMED = {n: words for n, words in cases.ALL_METHODS.items() if n not in ("rls", "ncm")} | {
    "users": f"{cases.METHODS['sgd']} method._target_={OWN}.Subclass",
}


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("er", "gpm", "users") else pytest.param(name, marks=pytest.mark.slow)
        for name in RESUMED
    ],
)
def test_a_stopped_run_goes_on_to_the_same_bits(name, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.experiment.test_resuming.QUICK", richest(RESUMED[name]))
    straight, steps = run_counting(monkeypatch, tmp_path / "straight", "")
    with pytest.raises(Stop):
        run_counting(monkeypatch, tmp_path, "", stop_at=steps - 3)
    resumed, rest = run_counting(monkeypatch, tmp_path, "")
    assert rest == 3
    assert_same(straight, resumed)
    assert_same_state(straight.method, resumed.method)


@pytest.mark.parametrize("stop_at", [12, 58])
def test_a_run_resumes_before_and_after_a_plateau_has_ended_it(stop_at, tmp_path, monkeypatch):
    words = (
        "method=sgd optimizer=adam train.epochs=12 schedule=plateau schedule.patience=1 "
        "schedule.stop_below=0.02 scenario.num_tasks=2"
    )
    straight, _ = run_counting(monkeypatch, tmp_path / "straight", words)
    assert 12 < 5 * len(straight.loop.curves[0][2]) < 58
    with pytest.raises(Stop):
        run_counting(monkeypatch, tmp_path, words, stop_at)
    assert_same(straight, run_counting(monkeypatch, tmp_path, words)[0])


@pytest.mark.parametrize("words", [*RICH.split(), "optimizer.nesterov=true"])
def test_each_setting_makes_another_run_on_the_plain_path(words):
    scenario, method = built(*QUICK, words)
    shortcuts = method.setup.shortcuts
    assert not (shortcuts.may_trace or shortcuts.may_rewrite_step or shortcuts.may_cache_stem)
    assert shortcuts.input_layer(method.model, scenario.task(0).x) is None
    assert job(*QUICK, words).folder != job(*QUICK).folder


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("method=hnet optimizer.nesterov=true", "optimizer.nesterov=true: it brings its own Adam"),
        ("method=icarl schedule=cosine", "schedule=cosine: it has its own, method.lr_milestones"),
        ("method=pgma schedule=plateau", "does not take schedule=plateau: it fits several"),
        ("method=adam_nscl optimizer=adamw", "it is defined with Adam"),
        ("method=inflora model=timm model.lora_rank=2", "it adds its own branches"),
        ("method=rpsnet model=timm model.lora_rank=2", "does not take model.lora_rank=2"),
        ("method=aop train.clip_norm=1", "method.clip_norm"),
        ("method=gdumb train.head_lr=0.1", "its schedule has one rate"),
        ("train.freeze_head=true train.head_lr=0.1", "no effect with train.freeze_head"),
        ("scenario=online train.epochs=1 train.patience=2", "scenario=online has one"),
        ("scenario=permuted augment=crop_flip", "scrambles"),
        ("train.validation_fraction=0.2", "is for train.patience or schedule=plateau"),
        ("optimizer.lr=0.1", "Use train.lr"),
        ("optimizer=adam optimizer.epss=1", "Did you mean eps"),
        ("schedule=step schedule.factor=2", "schedule.factor must be"),
        ("train.precision=float16", "float32 or bfloat16"),
    ],
)
def test_what_cannot_work_is_refused_when_the_run_is_planned(words, message):
    with pytest.raises(UserError, match=message):
        job(*DATA, "scenario=class_il", "method=sgd", *words.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("optimizer.nesterov=true train.momentum=0", "optimizer=sgd refuses"),
        ("train.patience=1 scenario.train_per_class=1", "two or more"),
        (f"optimizer=adam method._target_={OWN}.OwnOptimizer", "does not use self.optimizer"),
    ],
)
def test_what_shows_only_in_a_run_is_refused_there(words, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run(tmp_path, *QUICK, *words.split())


JITTER = """
_target_: torchvision.transforms.v2.Compose
transforms:
  - {_target_: torchvision.transforms.v2.RandomResizedCrop, size: 8, scale: [0.5, 1.0]}
  - {_target_: torchvision.transforms.v2.ColorJitter, brightness: 0.25}
"""
RMSPROP = """
_target_: torch.optim.RMSprop
rules:
  - train: {lr: 0.001, momentum: 0.0}
"""


@pytest.mark.slow
def test_a_user_can_add_an_optimizer_a_schedule_and_the_like(tmp_path):
    files = {
        "augment/jitter.yaml": JITTER,
        "optimizer/rmsprop.yaml": RMSPROP,
        "schedule/halving.yaml": f"_target_: {OWN}.Halving\ntimes: 2",
        "tracker/printing.yaml": f"_target_: {OWN}.Printing\nfile: sent.txt",
    }
    for name, text in files.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True)
        (tmp_path / "mine" / name).write_text(text)
    words = [*QUICK, f"output_dir={tmp_path}/runs", "scenario.num_tasks=1"]
    chosen = [name.removesuffix(".yaml").replace("/", "=") for name in files]
    for choice in ([], *([each] for each in chosen[:3]), chosen):
        assert not main(["--config-dir", str(tmp_path / "mine"), *words, *choice])
    assert len({each.read_text() for each in tmp_path.glob("runs/*/losses.csv")}) == 5
    (sent,) = tmp_path.glob("runs/*/sent.txt")
    assert sent.read_text().splitlines() == ["epoch 1", "epoch 2", "tasks learned 1", "closed"]
