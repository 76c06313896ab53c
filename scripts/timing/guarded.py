"""A user's own step on a real network, with and without a guard. The weights are random."""

import copy
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from cl_runner.projection import KFOGD
from scripts.timing.clocks import repeated

CLASSES = 10
Problem = tuple[nn.Module, Callable[[Any], torch.optim.Optimizer], torch.Tensor]


def minilm() -> Problem:
    """The shape of sentence-transformers/all-MiniLM-L6-v2, on 32 texts of 16 tokens."""
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    config.num_labels = CLASSES
    tokens = torch.randint(config.vocab_size, (32, 16))
    return BertForSequenceClassification(config), lambda each: torch.optim.AdamW(each, 5e-5), tokens


def resnet18(keeps_resolution: bool) -> Problem:
    """On 64 images of 32 pixels, which torchvision's own first layers shrink to 8."""
    from torchvision.models import resnet18

    model = resnet18(num_classes=CLASSES)
    if keeps_resolution:
        model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return model, lambda each: torch.optim.SGD(each, 0.01, 0.9), torch.randn(64, 3, 32, 32)


def steps(problem: Problem, count: int) -> tuple[float, float, int]:
    """The seconds of a guarded and of a plain step, taken in turns, and the guard's bytes."""
    plain, make_optimizer, x = problem
    y, guarded = torch.randint(CLASSES, (len(x),)), copy.deepcopy(plain)
    guard = KFOGD(guarded)
    guard.consolidate([(x[:8], y[:8])])

    def stepping(model: nn.Module) -> Callable[[], None]:
        optimizer = make_optimizer(model.parameters())
        if model is guarded:
            guard.attach(optimizer)

        def step() -> None:
            optimizer.zero_grad()
            output = model(x)
            F.cross_entropy(getattr(output, "logits", output), y).backward()
            optimizer.step()

        return step

    both = stepping(guarded.train()), stepping(plain.train())
    turns = [[repeated(step, 1) for step in both] for _ in range(count)]
    with_guard, without = map(median, zip(*turns, strict=True))
    return with_guard, without, guard.carried_bytes()
