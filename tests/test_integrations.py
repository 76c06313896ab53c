"""`GuardCallback` under Hugging Face's Trainer. Run as a module, this is one process of DDP."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import transformers as hf
from accelerate import DistributedType
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_module

from cl_runner.integrations import GuardCallback
from cl_runner.projection import GPM, KFOGD, own_samples
from tests.projection import language_models as tiny
from tests.projection.language_models import NEW, OLD

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
full_and_lora = pytest.mark.parametrize("lora", [0, 8], ids=["full", "lora"])


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)


def dataset(language, count=64):
    return [{"input_ids": row, "labels": row} for row in tiny.text(language, count)]


def trainer_of(model, *callbacks, folder="run", given=None, **settings):
    defaults = {
        "learning_rate": 5e-3,
        "max_steps": 6,
        "save_strategy": "no",
        "report_to": "none",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    args = hf.TrainingArguments(folder, **defaults | settings)
    given = {"train_dataset": dataset(NEW), "eval_dataset": dataset(OLD, 8)} | (given or {})
    return hf.Trainer(model, args, callbacks=list(callbacks), **given)


def trained(model, *callbacks, resume=None, **settings):
    trainer_of(model, *callbacks, **settings).train(resume_from_checkpoint=resume)
    return model


def guarding(model, seed=0, **settings):
    """Return a callback with samples as short as the tiny models' texts."""
    samples = own_samples(model, tiny.tokenizer(), 1024, length=16, batch_size=32, seed=seed)
    return GuardCallback(samples=samples, **settings)


def guarded(model, **settings):
    return trained(model, guarding(model), **settings)


def weights_of(model):
    return torch.cat([each.detach().flatten().float() for each in model.parameters()])


def assert_equal(first, second):
    assert torch.equal(weights_of(first), weights_of(second))


@full_and_lora
@pytest.mark.parametrize(
    ("kind", "dtype", "autocast"),
    [
        ("gpt2", torch.float32, False),
        ("llama", torch.float32, False),
        ("llama", torch.bfloat16, False),
        ("llama", torch.float32, True),
    ],
)
def test_at_a_higher_rate_the_model_learns_as_much_and_forgets_less(kind, dtype, autocast, lora):
    start, plain, model = (tiny.pretrained(kind, lora=lora, dtype=dtype) for _ in range(3))
    trained(plain, learning_rate=0.01, max_steps=30, bf16=autocast)
    guarded(model, learning_rate=0.03, max_steps=30, bf16=autocast)
    plain_forgot, forgot = (tiny.loss(m, OLD) - tiny.loss(start, OLD) for m in (plain, model))
    plain_learned, learned = (tiny.loss(start, NEW) - tiny.loss(m, NEW) for m in (plain, model))
    assert plain_forgot > 0.05 and forgot < plain_forgot / 2
    assert plain_learned > 2 and learned > 0.95 * plain_learned


def test_the_default_does_what_the_three_lines_do():
    by_hand, tokenizer = tiny.pretrained(), tiny.tokenizer()
    optimizer = torch.optim.SGD(by_hand.parameters(), 0.1)
    guard = KFOGD(by_hand)
    guard.attach(optimizer)
    guard.consolidate(own_samples(by_hand, tokenizer))
    trained(by_hand, given={"optimizers": (optimizer, None)})

    given = {"processing_class": tokenizer, "data_collator": hf.default_data_collator}
    model = trained(tiny.pretrained(), GuardCallback(), optim="sgd", learning_rate=0.1, given=given)
    assert_equal(model, by_hand)


def test_embeddings_and_norms_are_held_and_the_user_is_told(capsys):
    start, model = tiny.pretrained(), guarded(tiny.pretrained(), weight_decay=0.1)
    for (name, before), after in zip(start.named_parameters(), model.parameters(), strict=True):
        assert torch.equal(before, after) == bool(re.search("wte|wpe|ln_", name)), name
    assert "Held weights do not learn: transformer.wpe.weight and 11" in capsys.readouterr().out


def test_embeddings_that_are_left_out_of_the_guard_learn():
    model = tiny.pretrained()
    embeddings = model.get_input_embeddings().weight
    before = embeddings.detach().clone()
    guard = KFOGD(model, parameters=[each for each in model.parameters() if each is not embeddings])
    trained(model, guarding(model, guard=guard))
    assert guard.unprotected == ["transformer.wte.weight"] and not torch.equal(embeddings, before)


@full_and_lora
@pytest.mark.parametrize(
    "settings",
    [
        {"gradient_accumulation_steps": 2, "per_device_train_batch_size": 4},
        {"gradient_checkpointing": True},
        {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": True}},
    ],
    ids=["accumulation", "checkpointing", "reentrant"],
)
def test_saving_memory_changes_no_weight(settings, lora):
    sgd = {"optim": "sgd", "learning_rate": 0.3}  # Adam would magnify rounding errors.
    start = weights_of(tiny.pretrained("llama", lora=lora))
    expected = weights_of(guarded(tiny.pretrained("llama", lora=lora), **sgd))
    found = weights_of(guarded(tiny.pretrained("llama", lora=lora), **sgd, **settings))
    assert (found - expected).norm() < 1e-3 * (expected - start).norm()


def test_consolidating_is_not_rounded_by_autocast():
    memories = []
    for autocast in (False, True):
        model = tiny.pretrained()
        trained(model, callback := guarding(model), max_steps=1, bf16=autocast)
        memories.append(callback.guard.memory)
    torch.testing.assert_close(*memories, rtol=0, atol=0)
    seen = []
    model.lm_head.register_forward_hook(lambda _, __, logits: seen.append(logits.dtype))
    model(tiny.text(OLD, 1))
    assert seen == [torch.bfloat16]


# Resuming

SAVING = {"save_strategy": "steps", "save_steps": 3}


@full_and_lora
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_resumed_run_equals_an_unbroken_one(lora, dtype):
    unbroken = guarded(tiny.pretrained(lora=lora, dtype=dtype), **SAVING)
    moved = shutil.move("run/checkpoint-3", "elsewhere")
    resumed = tiny.pretrained(lora=lora, dtype=dtype, seed=1)
    # Without a tokenizer or samples, this callback could not consolidate again.
    trained(resumed, GuardCallback(), resume=moved, folder="other", **SAVING)
    assert_equal(resumed, unbroken)


@full_and_lora
def test_an_interrupted_trainer_resumes(lora):
    class Interrupting(hf.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 5:
                raise KeyboardInterrupt

    model = tiny.pretrained(lora=lora)
    trainer = trainer_of(model, guarding(model), Interrupting(), **SAVING)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    trainer.remove_callback(Interrupting)
    trainer.train(resume_from_checkpoint=True)
    assert_equal(model, guarded(tiny.pretrained(lora=lora)))


@pytest.mark.parametrize("had_guard", [False, True])
def test_a_checkpoint_without_the_guards_state_is_refused(had_guard):
    train = guarded if had_guard else trained
    train(tiny.pretrained(), save_only_model=had_guard, **SAVING)
    with pytest.raises(ValueError, match="has no guard's state"):
        guarded(tiny.pretrained(), resume="run/checkpoint-3")


@full_and_lora
def test_the_best_model_may_be_from_before_the_resuming(lora):
    best = {
        "save_strategy": "steps",
        "save_steps": 2,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "load_best_model_at_end": True,
        "metric_for_best_model": "loss",
        "greater_is_better": True,  # The loss on the new language falls, so the first is best.
        "given": {"eval_dataset": dataset(NEW, 8)},
    }
    unbroken = guarded(tiny.pretrained(lora=lora), **best)
    trainer = trainer_of(model := tiny.pretrained(lora=lora), GuardCallback(), **best)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "KFOGD protects")
        trainer.train(resume_from_checkpoint="run/checkpoint-4")
        trainer.evaluate()
    assert trainer.state.best_model_checkpoint.endswith("checkpoint-2")
    assert_equal(model, unbroken)


def test_a_second_training_keeps_the_guard_unless_the_model_is_new():
    model = tiny.pretrained()
    trained(model, callback := guarding(model))
    first = callback.guard
    trained(model, callback)
    assert callback.guard is first and first.num_tasks == 1
    assert_equal(trained(tiny.pretrained(), callback), guarded(tiny.pretrained()))


@full_and_lora
def test_a_learned_text_can_be_protected_from_the_next(lora):
    backwards = [{key: row.flip(0) for key, row in each.items()} for each in dataset(NEW)]
    rises = []
    for protects_it in (False, True):
        model = tiny.pretrained("llama", lora=lora)
        trainer = trainer_of(model, callback := guarding(model), learning_rate=0.03, max_steps=20)
        trainer.train()
        if protects_it:
            callback.guard.consolidate(trainer.get_train_dataloader())
        before = tiny.loss(model, NEW)
        trained(model, callback, given={"train_dataset": backwards})
        rises.append(tiny.loss(model, NEW) - before)
    assert rises[0] > 0.1 and rises[1] < rises[0] / 3


# The state file


@pytest.mark.parametrize(("kind", "lora"), [(KFOGD, 0), (KFOGD, 8), (GPM, 8)])
def test_a_state_file_is_reused_also_by_an_adapter_of_another_seed(kind, lora):
    first, reusing, anew = (tiny.pretrained(lora=lora, seed=seed) for seed in (0, 1, 1))
    trained(first, guarding(first, guard=kind(first), state_file="new folder/guard.pt"))
    trained(reusing, GuardCallback(guard=kind(reusing), state_file="new folder/guard.pt"))
    assert_equal(reusing, trained(anew, guarding(anew, guard=kind(anew))))


def with_one_weight_changed(model):
    next(model.parameters()).data[3, 3] += 1e-3
    return model


def with_first_weights_frozen(model):
    next(model.parameters()).requires_grad_(False)
    return model


@pytest.mark.parametrize(
    ("lora", "other"),
    [
        (0, lambda: with_one_weight_changed(tiny.pretrained())),
        (0, lambda: with_first_weights_frozen(tiny.pretrained())),
        (0, lambda: tiny.pretrained("llama")),
        (0, lambda: tiny.pretrained(dtype=torch.bfloat16)),
        (0, lambda: tiny.pretrained(lora=8)),
        (8, lambda: tiny.pretrained()),
        (8, lambda: tiny.pretrained(lora=4)),
        (8, lambda: with_one_weight_changed(tiny.pretrained(lora=8))),
        (8, lambda: trained(tiny.pretrained(lora=8), max_steps=1)),
    ],
)
def test_the_state_file_of_another_model_is_refused_and_kept(lora, other):
    model = tiny.pretrained(lora=lora)
    trained(model, guarding(model, state_file="guard.pt"), max_steps=1)
    content = Path("guard.pt").read_bytes()
    with pytest.raises(ValueError, match="is for another model"):
        trained(other(), GuardCallback(tiny.tokenizer(), state_file="guard.pt"))
    assert Path("guard.pt").read_bytes() == content


def test_a_bare_state_is_refused_as_it_does_not_say_whose_it_is():
    model = tiny.pretrained()
    torch.save(KFOGD(model).state_dict(), "guard.pt")
    with pytest.raises(ValueError, match="not written by GuardCallback"):
        trained(model, GuardCallback(state_file="guard.pt"))


# Refusals


def test_mistakes_in_the_arguments_are_named():
    model = tiny.pretrained()
    with pytest.raises(TypeError, match="guard=guard"):
        GuardCallback(KFOGD(model))
    with pytest.raises(ValueError, match="has no tokenizer"):
        trained(model, GuardCallback())
    with pytest.raises(ValueError, match="another model than the Trainer's"):
        trained(model, GuardCallback(guard=KFOGD(tiny.pretrained())))


def assert_refused_at_once(model, message):
    with pytest.raises(ValueError, match=message):
        trainer_of(model, GuardCallback())
    with pytest.raises(ValueError, match=message):
        own_samples(model, tiny.tokenizer())


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_quantized_weights_are_refused(dtype):
    model = tiny.pretrained("llama", lora=8)
    layer = model.get_base_model().lm_head
    layer.weight = nn.Parameter(layer.weight.to(dtype), requires_grad=False)
    assert_refused_at_once(model, "quantized")


@pytest.mark.parametrize(
    "shard", [distribute_module, lambda model, mesh: fully_shard(model, mesh=mesh)]
)
def test_sharded_weights_are_refused(shard):
    model = tiny.pretrained("llama")
    guard, samples = KFOGD(model), own_samples(model, tiny.tokenizer(), 32, length=8)
    guard.consolidate(samples)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        shard(model, init_device_mesh("cpu", (1,)))
        assert_refused_at_once(model, "sharded")
        with pytest.raises(ValueError, match="sharded"):
            guard.attach(torch.optim.SGD(model.parameters()))
        with pytest.raises(ValueError, match="sharded"):
            KFOGD(model).consolidate(samples)
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("how", ["fsdp", "deepspeed", "launcher"])
def test_a_trainer_that_will_shard_is_refused(how, monkeypatch):
    """Neither library starts on a CPU, so the Trainer's settings are changed afterwards."""
    trainer, callback = trainer_of(tiny.pretrained()), GuardCallback()
    if how == "launcher":
        monkeypatch.setattr(
            trainer.args.distributed_state, "distributed_type", DistributedType.FSDP
        )
    else:
        setattr(trainer.args, how, True)
    for event in (callback.on_init_end, callback.on_train_begin):
        with pytest.raises(ValueError, match="without FSDP or DeepSpeed"):
            event(trainer.args, trainer.state, trainer.control, model=trainer.model)


# Several processes

DDP = {"optim": "sgd", "learning_rate": 0.3, "ddp_find_unused_parameters": False, **SAVING}


def train_as_one_of_two(rank):
    dist.init_process_group("gloo", Path("store").resolve().as_uri(), rank=rank, world_size=2)
    found = {}
    for lora in (0, 8):
        settings = {"per_device_train_batch_size": 4, "folder": f"run{lora}", **DDP}
        model, resumed = (tiny.pretrained("llama", lora=lora) for _ in range(2))
        # Each process has other samples, so only a shared state keeps their weights equal.
        trained(model, guarding(model, seed=rank), **settings)
        dist.barrier()
        trained(resumed, GuardCallback(), resume=f"run{lora}/checkpoint-3", **settings)
        found[lora] = weights_of(model), weights_of(resumed)
    torch.save(found, f"{rank}.pt")
    dist.destroy_process_group()


def test_two_processes_end_with_the_weights_of_one():
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "PYTHONPATH": str(ROOT)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.test_integrations"],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (torch.load(f"{rank}.pt") for rank in "01")
    for lora in (0, 8):
        for other in (first[lora][1], *second[lora]):
            assert torch.equal(first[lora][0], other)
        start = weights_of(tiny.pretrained("llama", lora=lora))
        alone = weights_of(guarded(tiny.pretrained("llama", lora=lora), **DDP))
        assert (first[lora][0] - alone).norm() < 1e-3 * (alone - start).norm()


# The example


@pytest.mark.parametrize("options", [[], ["--lora", "8"]], ids=["full", "lora"])
def test_the_example_prints_less_forgetting_with_the_guard(options, monkeypatch, capsys):
    tokenizer = tiny.tokenizer()
    for part in (tiny.pretrained("llama"), tokenizer):
        part.save_pretrained("model")
    for name, language in (("old.txt", OLD), ("new.txt", NEW)):
        Path(name).write_text(tokenizer.decode(tiny.text(language, 1, length=1280)[0]))

    def changes(*more):
        words = ["model", "new.txt", "--general", "old.txt", "--rate", "5e-3", *options, *more]
        monkeypatch.setattr("sys.argv", ["fine_tune.py", *words])
        runpy.run_path(str(ROOT / "scripts" / "examples" / "fine_tune.py"))
        losses = re.findall(r"text: (\S+) before, (\S+) after", capsys.readouterr().out)
        return [float(after) - float(before) for before, after in losses]

    (plain_new, plain_general), (new, general) = changes("--no-guard"), changes("--save", "saved")
    assert new < 0.8 * plain_new < -2 and general < plain_general / 3
    assert list(Path("saved").glob("*.safetensors"))


if __name__ == "__main__":
    train_as_one_of_two(int(os.environ["RANK"]))
