"""The table of docs/guards.md: each guard, with its defaults, in a plain loop on embedded digits.

python scripts/guard_accuracy.py domain|task|class mlp|cnn [GUARD ...] [--validation] [--seeds 3]

outputs/reference/guards.md describes the problems, and how AdamNSCL was tuned on one of them.
"""

import argparse
import statistics
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from cl_runner import projection

NUM_TASKS = 5
SCENARIOS = ("domain", "task", "class")
GUARDS = [name for name in projection.__all__ if hasattr(getattr(projection, name), "consolidate")]
Split = tuple[Tensor, Tensor]


def digits(validation: bool) -> list[Split]:
    """What to train on, and what to score. A fifth of the training images is for validation."""
    with np.load(str(files("cl_runner") / "data" / "mnist_sample.npz")) as sample:
        x, test_x = (torch.tensor(sample[f"x_{part}"]) for part in ("train", "test"))
        y, test_y = (torch.tensor(sample[f"y_{part}"]).long() for part in ("train", "test"))
    held = torch.arange(len(y)) % 5 == 0
    splits = (x[~held], y[~held]), (x[held], y[held]) if validation else (test_x, test_y)
    return [((x.view(-1, 1, 28, 28) / 255 - 0.1307) / 0.3081, y) for x, y in splits]


def tasks_of(scenario: str, x: Tensor, y: Tensor, seed: int) -> list[Split]:
    if scenario != "domain":
        return [(x[y // 2 == task], y[y // 2 == task]) for task in range(NUM_TASKS)]
    generator = torch.Generator().manual_seed(seed)
    orders = [torch.randperm(784, generator=generator) for _ in range(NUM_TASKS)]
    return [(x.flatten(1)[:, order].view_as(x), y) for order in orders]


def mlp() -> nn.Sequential:
    hidden = nn.Linear(784, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(40, 10))


def cnn() -> nn.Sequential:
    first = nn.Conv2d(1, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU()
    second = nn.Conv2d(8, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU()
    hidden = nn.Flatten(), nn.Linear(576, 32), nn.ReLU()
    return nn.Sequential(*first, *second, *hidden, nn.Linear(32, 10))


MODELS = {"mlp": mlp, "cnn": cnn}


def final_accuracy(
    make_guard: Callable[..., Any] | None,
    scenario: str,
    make_model: Callable[[], nn.Sequential] = mlp,
    seed: int = 0,
    validation: bool = False,
) -> float:
    """In percent, the mean over the tasks after the last."""
    torch.manual_seed(seed)
    train, scored = (tasks_of(scenario, *split, seed) for split in digits(validation))
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    shared = model[:-1] if scenario == "task" else model
    if guard := make_guard and make_guard(model, parameters=shared.parameters()):
        guard.attach(optimizer)
    heads = [slice(0, 10)] * NUM_TASKS
    if scenario == "task":
        heads = [slice(2 * task, 2 * task + 2) for task in range(NUM_TASKS)]
    for task, head in zip(train, heads, strict=True):
        loader = DataLoader(TensorDataset(*task), 32, shuffle=True)
        for _ in range(2 if scenario == "domain" else 5):
            for x, y in loader:
                optimizer.zero_grad()
                F.cross_entropy(model(x)[:, head], y - head.start).backward()
                optimizer.step()
        if guard and task is not train[-1]:
            guard.consolidate(loader, head)
    model.eval()
    pairs = zip(scored, heads, strict=True)
    right = [model(x)[:, head].argmax(1) + head.start == y for (x, y), head in pairs]
    return 100 * statistics.mean(each.float().mean().item() for each in right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=SCENARIOS)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("guards", nargs="*", default=["none", *GUARDS])
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    for name in given.guards:
        guard = None if name == "none" else getattr(projection, name)
        found = [
            final_accuracy(guard, given.scenario, MODELS[given.model], seed, given.validation)
            for seed in range(given.seeds)
        ]
        print(f"{name}: {np.mean(found):.1f} ± {np.std(found, ddof=1):.1f}", flush=True)


if __name__ == "__main__":
    main()
