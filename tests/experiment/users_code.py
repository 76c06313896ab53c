"""Methods and models as users write them, with state in every kind of place."""

import copy
import itertools
import math
import random
from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from cl_runner.methods import Method
from cl_runner.methods.ewc import EWC
from cl_runner.methods.ogd import OGD


def sequential(input_shape, num_outputs, **_):
    hidden = nn.Linear(math.prod(input_shape), 16)
    return nn.Sequential(nn.Flatten(), hidden, nn.ReLU(), nn.Linear(16, num_outputs))


def shifting_hook(input_shape, num_outputs, **_):
    model = sequential(input_shape, num_outputs)
    model.register_forward_pre_hook(
        lambda module, x: x[0].roll(random.randint(-2, 2), 3) if module.training else None
    )
    return model


def counting_hook(input_shape, num_outputs, **_):
    model, calls = sequential(input_shape, num_outputs), 0

    def warm_up(module, inputs, outputs):
        nonlocal calls
        calls += 1
        return outputs * min(1, calls / 60)

    model.register_forward_hook(warm_up)
    return model


class Plain(nn.Module):
    def __init__(self, input_shape, num_outputs, **_):
        super().__init__()
        self.net = sequential(input_shape, num_outputs)

    def forward(self, x):
        return self.net(x)


class Annealed(Plain):
    steps = 0

    def forward(self, x):
        self.steps += self.training
        return self.net(F.dropout(x, max(0, 0.9 - self.steps / 100), self.training))


class Sharpening(Annealed):
    def forward(self, x):
        return super().forward(x) * (1 + self.steps)


class Noisy(Plain):
    def __init__(self, input_shape, num_outputs, **_):
        super().__init__(input_shape, num_outputs)
        self.noise, self.activation = np.random.default_rng(0), F.relu
        self.register_buffer("mean", torch.zeros(()), persistent=False)

    def forward(self, x):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.mean()
        return self.net(self.activation(x - self.mean) + self.noise.normal(0, 0.1) * self.training)


class Teacher(Method):
    old = None

    def learn(self, task):
        self.fit(task)
        self.old = copy.deepcopy(self.model).requires_grad_(False)

    def step(self, batch):
        logits = self.model(batch.x)
        drift = F.mse_loss(logits, self.old(batch.x)) if self.old else 0
        return self.optimizer.minimize(self.task.loss(logits, batch.y) + drift)


class AdamOfLearn(Method):
    def learn(self, task):
        self.adam = torch.optim.Adam(self.model.parameters(), 0.01)
        self.fit(task)

    def step(self, batch):
        self.adam.zero_grad()
        loss = self.task.loss(self.model(batch.x), batch.y)
        loss.backward()
        self.adam.step()
        return loss


class TransientAdam(AdamOfLearn):
    transient = ("adam",)


class LazyAdam(AdamOfLearn):
    adam = None

    def learn(self, task):
        self.fit(task)

    def step(self, batch):
        self.adam = self.adam or torch.optim.Adam(self.model.parameters(), 0.01)
        return super().step(batch)


class LocalAdam(Method):
    """It also gathers gradients over three batches."""

    def learn(self, task):
        adam, calls = torch.optim.Adam(self.model.parameters(), 0.01), [0]

        def step(batch):
            loss = task.loss(self.model(batch.x), batch.y)
            loss.backward()
            calls[0] += 1
            if calls[0] % 3 == 0:
                adam.step()
                adam.zero_grad()
            return loss

        self.fit(task, step=step)


class Masking(Method):
    """It leaves hooks and frozen weights behind, and keeps sums by parameter."""

    def __init__(self, setup):
        super().__init__(setup)
        self.paths = {weights: torch.zeros_like(weights) for weights in self.model.parameters()}
        self.recent = deque(maxlen=3)

    def learn(self, task):
        self.fit(task)
        weights, bias, *_ = self.model.parameters()
        free = self.paths[weights] < self.paths[weights].median()
        weights.register_hook(lambda gradient: gradient * free)
        bias.requires_grad_(False)
        self.last = np.float64(task.index)

    def step(self, batch):
        self.recent.append(batch.x.mean().numpy())
        loss = self.task.loss(self.model(batch.x - float(np.mean(self.recent))), batch.y)
        gradient = self.optimizer.gradient(loss)
        for weights, slope in zip(self.optimizer.parameters, gradient, strict=True):
            self.paths[weights] += slope.square()
        self.optimizer.update(gradient)
        return loss


@dataclass
class Seen:
    mean: float


class KeepsObjects(Method):
    def __init__(self, setup):
        super().__init__(setup)
        self.seen = []

    def step(self, batch):
        self.seen.append(Seen(float(batch.x.mean())))
        return super().step(batch._replace(x=batch.x - self.seen[len(self.seen) // 2].mean))


class KeepsAnIterator(Method):
    def __init__(self, setup):
        super().__init__(setup)
        self.scales = itertools.cycle([0.5, 1, 1.5, 2, 2.5])

    def step(self, batch):
        return super().step(batch._replace(x=batch.x * next(self.scales)))


class OwnLoop(Method):
    def __init__(self, setup):
        super().__init__(setup)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01)

    def learn(self, task):
        for rows in torch.randperm(len(task)).split(20):
            self.optimizer.zero_grad()
            task.loss(self.model(task.x[rows]), task.y[rows]).backward()
            self.optimizer.step()


class WarmsUp(Method):
    static_step = True  # which is untrue
    steps = 0

    def step(self, batch):
        self.steps += 1
        self.optimizer.lr = 0.1 * min(1, self.steps / 50)
        return super().step(batch)


class Static(Method):
    static_step = True


class HoldsAGenerator(Method):
    static_step = True

    def __init__(self, setup):
        super().__init__(setup)
        self.generator = torch.Generator().manual_seed(0)


class DrawsFromIt(HoldsAGenerator):
    static_step = True

    def step(self, batch):
        loss = super().step(batch)
        last = list(self.model.parameters())[-1].detach()
        last += 0.01 * torch.randn(last.shape, generator=self.generator)
        return loss


class StaticOGD(OGD):
    static_step = True


class NearestMean(Method):
    def __init__(self, setup):
        super().__init__(setup)
        self.means = []

    def learn(self, task):
        self.means += [task.x[task.y == label].mean(0).flatten() for label in task.classes]

    def predict(self, x, task):
        scores = -torch.cdist(x.flatten(1), torch.stack(self.means))
        return F.pad(scores, (0, self.setup.num_outputs - len(self.means)), value=-1e9)


class Stiffer(EWC):
    def learn(self, task):
        self.strength *= 2
        super().learn(task)
