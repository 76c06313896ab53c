"""What the runner is compared with: a bare loop, the tests' oracles in float32, and Avalanche."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.models import CNN, MLP, ResNet18
from scripts.timing.clocks import Clock, repeated
from tests import oracles

LR, BATCH_SIZE = 0.001, 32


def _mlp() -> nn.Sequential:
    return MLP((1, 32, 32), 10, depth=4, width=100, bias=True, init="torch")


def _body(model: nn.Module) -> tuple[list[str], int]:
    """The names of all weights but the head's, and their number."""
    named = list(model.named_parameters())[:-2]
    return [name for name, _ in named], sum(weights.numel() for _, weights in named)


def _examples(count: int, *shape: int) -> tuple[Tensor, Tensor]:
    return torch.randn(count, *shape or (1, 32, 32)), torch.randint(2, (count,))


def bare_step(count: int = 1500) -> float:
    model, (x, y) = _mlp(), _examples(31 * BATCH_SIZE)
    optimizer = torch.optim.SGD(model.parameters(), LR)
    batches = cycle(torch.randperm(len(y)).split(BATCH_SIZE))

    def step() -> None:
        rows = next(batches)
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()

    return repeated(step, count)


def _crop_flip() -> Callable[[Tensor], Tensor]:
    from torchvision.transforms import v2

    return v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()])


def bare_recipe_step(steps: int, width: int) -> float:
    """With the runner's network, and so its memory layout, and its fused kernel for AdamW."""
    model, (x, y) = ResNet18((3, 32, 32), 10, width), _examples(steps * BATCH_SIZE, 3, 32, 32)
    optimizer, transform = torch.optim.AdamW(model.parameters(), LR, fused=True), _crop_flip()
    batches = iter(torch.randperm(len(y)).split(BATCH_SIZE))

    def step() -> None:
        rows = next(batches)
        optimizer.zero_grad()
        F.cross_entropy(model(torch.stack(list(map(transform, x[rows])))), y[rows]).backward()
        optimizer.step()

    return repeated(step, steps - 1)


def dense_products(directions: int) -> float:
    """Uᵀ(Ug) alone, without the rest of a step."""
    _, size = _body(_mlp())
    basis, gradient = torch.randn(directions, size), torch.randn(size)
    return repeated(lambda: basis.T @ (basis @ gradient), 30)


def basis_iteration(directions: int) -> float:
    """Algorithm 1, a direction at a time."""
    model, (x, _) = _mlp(), _examples(128)
    names, size = _body(model)
    rows = (0.5 * F.normalize(torch.randn(directions, size))).requires_grad_()
    optimizer = torch.optim.Adam([rows], 1e-4)

    def iterate() -> None:
        optimizer.zero_grad()
        oracles.algorithm_1_loss(model, names, rows, x, 0.5, 1e4, 100).backward()
        optimizer.step()

    return repeated(iterate, 3)


def dense_online_aop() -> float:
    model = MLP((1, 28, 28), 10, depth=2, width=1000, bias=False, init="xavier")
    dense = oracles.DenseOWM(model, oracles.released_alpha, LR, 0.9)
    return repeated(partial(dense.step, *_examples(10, 1, 28, 28), 0.5), 20)


def dense_cnn_aop() -> float:
    model = CNN((3, 32, 32), 10, kernels=[4, 3, 2], width=1024, dropout=0.2)
    dense = oracles.DenseOWM(model, partial(oracles.released_alpha, in_cnn=True), LR, 0.9)
    return repeated(partial(dense.step, *_examples(64, 3, 32, 32), 0.5), 3)


def avalanche_step(method: str) -> float | None:
    """In the second task. None where Avalanche is not installed."""
    if not find_spec("avalanche"):
        return None
    model, (x, y) = _mlp(), _examples(2000)
    y[1000:] += 2
    return _avalanche(method, model, torch.optim.SGD(model.parameters(), LR), x, y, epochs=(1, 10))


def avalanche_recipe_step(steps: int, width: int) -> float | None:
    """With Avalanche's own ResNet-18, of the same layers, and torch's default kernel for AdamW."""
    if not find_spec("avalanche"):
        return None
    with warnings.catch_warnings(record=True):
        from avalanche.models import SlimResNet18

    model, (x, y) = SlimResNet18(10, nf=width), _examples(steps * BATCH_SIZE, 3, 32, 32)
    optimizer = torch.optim.AdamW(model.parameters(), LR)
    return _avalanche("sgd", model, optimizer, x, y, epochs=(1,), transform=_crop_flip())


def _avalanche(
    method: str,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    x: Tensor,
    y: Tensor,
    epochs: tuple[int, ...],
    transform: Callable[[Tensor], Tensor] | None = None,
) -> float:
    """A step of the last task, with no metrics or loggers. `epochs` are those of each task."""
    with warnings.catch_warnings(record=True):
        from avalanche import benchmarks, training

    class Timer(training.plugins.SupervisedPlugin):
        def before_training_exp(self, *_: Any, **__: Any) -> None:
            self.clock = Clock()

        def after_training_iteration(self, *_: Any, **__: Any) -> None:
            self.clock.tick()

    strategies: dict[str, tuple[Any, dict[str, Any]]] = {
        "sgd": (training.Naive, {}),
        "ewc": (training.EWC, {"ewc_lambda": 1.0}),
        "agem": (training.AGEM, {"patterns_per_exp": 100, "sample_size": 100}),
        "er": (training.Replay, {"mem_size": 500}),
    }
    strategy, settings = strategies[method]
    timer, data = Timer(), torch.utils.data.TensorDataset(x, y)
    data.targets = y.tolist()  # type: ignore[attr-defined]
    with warnings.catch_warnings(record=True):
        stream = benchmarks.nc_benchmark(
            data, data, len(epochs), task_labels=False, shuffle=False, train_transform=transform
        )
        learner = strategy(
            model=model,
            optimizer=optimizer,
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=BATCH_SIZE,
            plugins=[timer],
            evaluator=training.plugins.EvaluationPlugin(loggers=[]),
            **settings,
        )
        for learner.train_epochs, experience in zip(epochs, stream.train_stream, strict=True):
            learner.train(experience, num_workers=0)
    return timer.clock.seconds()
