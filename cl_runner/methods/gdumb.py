"""GDumb (Prabhu et al. 2020): keep a balanced memory, and train a new network on it alone."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count, Positive, Share
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.methods.shared.replay import Memory
from cl_runner.models.parts import stem_of
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch


def balance(labels: Sequence[int], stored: int, capacity: int) -> list[int]:
    """The greedy sampler. The first `stored` labels are in memory, and the rest arrive in turn.

    Gives the positions of those in memory at the end.
    """
    members: dict[int, list[int]] = defaultdict(list)
    for position, label in enumerate(labels[:stored]):
        members[label].append(position)
    for position, label in enumerate(labels[stored:], start=stored):
        if label in members and len(members[label]) >= capacity // len(members):
            continue
        if stored < capacity:
            stored += 1
        else:
            largest = max(members.values(), key=len)
            largest.pop(int(torch.randint(len(largest), ())))
        members[label].append(position)
    return [position for positions in members.values() for position in positions]


def warm_restarts(epoch: Tensor) -> Tensor:
    """The share of the full rate: an epoch at 0.1, then cosines down to 0.01 over 1, 2, 4, ..."""
    phase = epoch / epoch.log2().floor().exp2() - 1
    return torch.where(epoch < 1, 0.1, 0.01 + 0.99 * (1 + torch.cos(math.pi * phase)) / 2)


def cut_mix(x: Tensor, probability: float) -> tuple[Tensor, Tensor, Tensor]:
    """CutMix (Yun et al. 2019) with α = 1: one random box of each example comes from a partner.

    Gives the mixed examples, their partners' rows and the box's share of an example. A box spans
    all of an image's channels; in a feature vector it is a run of entries.
    """
    sides = x.shape[2:] if x.ndim == 4 else x.shape[1:]
    chance, volume, *centres = torch.rand(2 + len(sides), device=x.device)
    box, half = chance < probability, volume ** (1 / len(sides)) / 2
    for side, centre in zip(sides, centres, strict=True):
        places = (torch.arange(side, device=x.device) + 0.5) / side
        box = box[..., None] & ((places - centre).abs() < half)
    partners = torch.rand(len(x), device=x.device).argsort()
    return torch.where(box, x[partners], x), partners, box.to(x.dtype).mean()


class GDumb(Method):
    # Not permuted: its classes never change, so the memory would hold the first task for good.
    scenarios = ("task_il", "class_il", "online")
    stores_raw_data = True
    static_step = True
    transient = ("rate",)
    refuses: ClassVar = {
        "schedule": "it has its own, method.anneal",
        "train.head_lr": "its schedule has one rate",
        "train.patience": "its schedule plans for all of method.epochs",
        "train.clip_norm": "it has its own, method.clip_norm",
    }

    def __init__(
        self,
        setup: Setup,
        buffer_size: Count,
        epochs: Count,
        batch_size: Count,
        anneal: bool,
        cutmix: Share | Literal[0],
        clip_norm: Positive,
    ) -> None:
        if stem_of(setup.model) is not None:
            raise UserError(
                "method=gdumb trains a new network after every task, so no layer can stay frozen. "
                "Set model.freeze_convolutions=false."
            )
        super().__init__(setup)
        self.memory = Memory(setup, buffer_size)
        self.epochs, self.batch_size = epochs, batch_size
        self.anneal, self.cutmix, self.clip_norm = anneal, cutmix, clip_norm

    def learn(self, task: Task) -> None:
        self.store(task)
        self.setup.seeds.seed_globally("model", task.index)
        self.model.load_state_dict(self.setup.new_model().state_dict())
        self.rate = torch.tensor(self.setup.train.lr, device=self.setup.device)
        self.fit(
            task.with_data(*self.memory.contents()),
            optimizer=self.new_optimizer(self.rate),
            epochs=self.epochs,
            batch_size=self.batch_size,
        )

    def store(self, task: Task) -> None:
        generator = self.setup.seeds.generator("memory", task.index)
        stream = torch.randperm(len(task), generator=generator).to(task.y.device)
        x, y = self.memory.contents()
        labels = torch.cat([y, task.y[stream]])
        kept = labels.new_tensor(balance(labels.tolist(), len(y), self.memory.capacity))
        old, new = kept[kept < len(y)], stream[kept[kept >= len(y)] - len(y)]
        self.memory.replace(torch.cat([x[old], task.x[new]]), torch.cat([y[old], task.y[new]]))

    def step(self, batch: Batch) -> Tensor:
        if self.anneal:
            self.rate.copy_(self.setup.train.lr * warm_restarts(batch.progress * self.epochs))
        if self.cutmix:
            x, partners, share = cut_mix(batch.x, self.cutmix)
            logits = self.model(x)
            own, pasted = (self.task.loss(logits, y) for y in (batch.y, batch.y[partners]))
            loss = torch.lerp(own, pasted, share)
        else:
            loss = self.task.loss(self.model(batch.x), batch.y)
        gradient = self.optimizer.gradient(loss)
        norm = torch.stack([part.norm() for part in gradient]).norm()
        scale = (self.clip_norm / norm).clamp(max=1)
        self.optimizer.update([part * scale for part in gradient])
        return loss
