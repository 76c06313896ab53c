"""Fine-tunes a model in one way at one rate, and returns what it learned and forgot.

All ways train the linear maps of the model's body, with AdamW, a clipped gradient, warm-up and
linear decay. At one seed they all see the new text in the same order.
"""

import itertools
import math
import random
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from peft.tuners.lora.config import CordaConfig
from torch import nn
from transformers.pytorch_utils import Conv1D

from cl_runner.projection import KFOGD
from scripts.language_models import measuring
from scripts.language_models.original import Original, guard_batches
from scripts.language_models.problems import Problem, Row, chat_prompts
from scripts.language_models.ways import Way

WARM_UP = 0.1  # the share of a task's steps
ROWS_OF_NEW_TEXT = 4  # A step's new text weighs as much as this many replayed rows.


class Diverged(Exception):
    """The loss is no longer finite."""


def fine_tune(original: Original, way: Way, rate: float, seed: int, split: str) -> dict[str, Any]:
    """Learn the problem's tasks in turn, and return the figures on one split."""
    problem, data = original.problem, original.data
    model = trainable_model(original, way, seed)
    guard = None
    if way.is_guarded:
        state = original.guard_state(model, way.name)
        guard = KFOGD(model)
        guard.load_state_dict(state)
    old_texts = []
    if way.replayed_rows:
        needed = way.replayed_rows * problem.steps * len(problem.tasks) if way.more_samples else 0
        old_texts.append(shuffled_forever(original.own_rows(needed), f"own {seed}"))

    when_learned = {}
    for number, task in enumerate(problem.tasks, start=1):
        rows = data.tasks[task]["train"]
        train(model, guard, shuffled_forever(rows, f"new {seed}"), old_texts, problem, way, rate)
        when_learned[task] = _finite(original.score(model, task, split))
        if number == len(problem.tasks):
            break
        # A guard reads some of the finished task once. Replay keeps all of it.
        old_texts.append(shuffled_forever(rows, f"{task} {seed}"))
        if guard is not None:
            some = random.Random(seed).sample(rows, problem.consolidated_rows)
            guard.consolidate(guard_batches(some, original.device))
            guard.detach()
        if way.adapter == "lora":
            torch.manual_seed(1000 * number + seed)
            merge_and_restart_adapters(model)
    return figures(original, model, when_learned, split)


def trainable_model(original: Original, way: Way, seed: int) -> Any:
    """Return the model with its linear maps trainable, or with an adapter on each."""
    model = original.load().requires_grad_(False)
    maps = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and module is not model.get_output_embeddings()
    }
    if way.adapter is None:
        for module in maps.values():
            module.requires_grad_()
        return model
    is_corda = way.adapter == "corda"
    config = LoraConfig(
        r=original.problem.rank,
        lora_alpha=original.problem.rank,
        target_modules=list(maps),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in maps.values()),
        init_lora_weights="corda" if is_corda else True,
        corda_config=CordaConfig(corda_method="kpm") if is_corda else None,
    )
    if is_corda:
        original.prepare_corda(model, config)
    torch.manual_seed(seed)
    return get_peft_model(model, config).get_base_model().eval()


def train(
    model: Any,
    guard: KFOGD | None,
    new_text: Iterator[Row],
    old_texts: list[Iterator[Row]],
    problem: Problem,
    way: Way,
    rate: float,
) -> None:
    """Train on one task. Replay takes its rows from each of the old texts in turn."""
    warm_up = math.ceil(WARM_UP * problem.steps)
    rates = [
        rate * min((step + 1) / warm_up, (problem.steps - step) / (problem.steps - warm_up))
        for step in range(problem.steps)
    ]
    weights = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, weight_decay=way.decay / sum(rates), fused=True)
    if guard is not None:
        guard.attach(optimizer)
    replayed = (next(text) for text in itertools.cycle(old_texts))
    old_share = way.replayed_rows / (way.replayed_rows + ROWS_OF_NEW_TEXT)
    for step_rate in rates:
        optimizer.param_groups[0]["lr"] = step_rate
        loss = measuring.mean_loss(model, list(itertools.islice(new_text, problem.batch_size)))
        if way.replayed_rows:
            old_loss = measuring.mean_loss(
                model, list(itertools.islice(replayed, way.replayed_rows))
            )
            loss = (1 - old_share) * loss + old_share * old_loss
        loss.backward()
        _finite(nn.utils.clip_grad_norm_(weights, 1.0).item())
        optimizer.step()
        optimizer.zero_grad()


def figures(
    original: Original, model: Any, when_learned: dict[str, float], split: str
) -> dict[str, Any]:
    """Measure the model after its last task.

    `learned` is the rise in recall, or the mean fall in loss on each text just after its training.
    `forgot` is the rise in loss on Wikipedia text, and `kl` the KL to the original on that text.
    `forgot_earlier` is the largest rise in an earlier task's loss since it was learned.
    `right` is the share of ordinary questions that are answered well when they are asked as the
    facts were, with no system turn. `chat_right` is that share with the usual system turn.
    """
    problem = original.problem
    before = {task: original.score_before(task, split) for task in problem.tasks}
    change = fmean(when_learned[task] - before[task] for task in problem.tasks)
    loss_before, hidden = original.wikipedia(split)
    loss, kl = measuring.loss_and_kl(model, original.data.wikipedia[split], hidden)
    found: dict[str, Any] = {
        "learned": change if problem.is_facts else -change,
        "forgot": _finite(loss) - loss_before,
        "kl": _finite(kl),
        "before": before | {"wikipedia": loss_before},
        "when_learned": when_learned,
    }
    if earlier := problem.tasks[:-1]:
        rises = {task: original.score(model, task, split) - when_learned[task] for task in earlier}
        found |= {"rises": rises, "forgot_earlier": _finite(max(rises.values()))}
    if problem.is_facts:
        asked = {"": original.data.ordinary_prompts, "chat_": chat_prompts(original.tokenizer)}
        for prefix, prompts in asked.items():
            answers = original.answers(model, prompts)
            found |= {
                f"{prefix}right": measuring.share_right(answers),
                f"{prefix}answers": answers,
                f"{prefix}answers_before": original.answers_before(prompts),
            }
    return found


@torch.no_grad()
def merge_and_restart_adapters(model: Any) -> None:
    """Give the next task a new LoRA, or weight decay would erase the earlier tasks.

    CorDA keeps its adapter, whose place in each layer is the point of the method.
    """
    for module in model.modules():
        if isinstance(module, LoraLayer):
            layer: Any = module
            layer.get_base_layer().weight += layer.get_delta_weight("default")
            layer.reset_lora_parameters("default", init_lora_weights=True)


def shuffled_forever(rows: list[Row], seed: str) -> Iterator[Row]:
    generator = random.Random(seed)
    while True:
        yield from generator.sample(rows, len(rows))


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise Diverged
    return value
