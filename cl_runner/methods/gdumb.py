"""Greedy Sampler and Dumb Learner (Prabhu et al. 2020, doi:10.1007/978-3-030-58536-5_31)."""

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
    """Run the greedy sampler, and return the positions of the labels that end up in the memory.

    The first `stored` labels are in the memory already, and the others arrive in turn. A label is
    taken if its class has less than an equal share. If the memory is full, it then replaces a
    random member of the largest class.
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
    """Return the factor on the learning rate at a fractional `epoch`.

    It is 0.1 in the first epoch, and then follows cosines from 1 to 0.01 over 1, 2, 4, ... epochs.
    """
    phase = epoch / epoch.log2().floor().exp2() - 1
    return torch.where(epoch < 1, 0.1, 0.01 + 0.99 * (1 + torch.cos(math.pi * phase)) / 2)


def cut_mix(x: Tensor, probability: float) -> tuple[Tensor, Tensor, Tensor]:
    """Apply CutMix (Yun et al. 2019) with α = 1: paste a random box from a partner in the batch.

    Return the mixed examples, their partners' rows, and the share of an example that the box
    covers. In an image the box spans all channels. In a feature vector it is a run of entries.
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
    """GDumb: keep a memory with equally many examples of each class, and train on it alone.

    After each task, a new network is trained from scratch on the memory. An example that is not
    stored is never trained on.

    The authors report the best test accuracy over all epochs, and we report the last epoch's. They
    train for 128 to 256 epochs, with BatchNorm, and on CIFAR with crops and flips.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        buffer_size: The number of examples that the memory holds.
        epochs: The number of passes over the memory after each task. With `anneal`, a power of 2
            ends at the lowest learning rate.
        batch_size: The number of stored examples in a step.
        anneal: If true, the learning rate falls from `train.lr` in cosines with warm restarts. If
            false, it is constant.
        cutmix: The probability that a batch is mixed by CutMix.
        clip_norm: A gradient that is longer than this is scaled down to this length.

    Example:
        cl-runner method=gdumb scenario=online method.buffer_size=200 method.epochs=8
    """

    # Where tasks share their classes, as in `permuted`, the memory would keep only the first task.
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
        """Pass the task's examples through the greedy sampler, in random order."""
        generator = self.setup.seeds.generator("memory", task.index)
        stream = torch.randperm(len(task), generator=generator).to(task.y.device)
        x, y = self.memory.contents()
        labels = torch.cat([y, task.y[stream]])
        kept = labels.new_tensor(balance(labels.tolist(), len(y), self.memory.capacity))
        is_old = kept < len(y)
        old, new = kept[is_old], stream[kept[~is_old] - len(y)]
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
