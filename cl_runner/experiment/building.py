"""From checked settings to a scenario and a method, refusing what cannot work or cannot fit."""

import math
from dataclasses import asdict, dataclass
from functools import partial

import torch
from torch import nn

from cl_runner.basics.seeds import Seeds
from cl_runner.errors import UserError
from cl_runner.experiment.inputs import scenario_of
from cl_runner.experiment.parts import construct
from cl_runner.experiment.settings import Settings
from cl_runner.methods.base import SURROUNDINGS, Method, Setup
from cl_runner.models.parts import head_of
from cl_runner.scenarios import Scenario
from cl_runner.training.budget import Budget
from cl_runner.training.loop import Loop
from cl_runner.training.recipe import Training
from cl_runner.training.shortcuts import Shortcuts

# The weights, their gradient and momentum, and the copies that wait for a checkpoint.
COPIES_OF_THE_WEIGHTS = 6


@dataclass(frozen=True)
class Sizes:
    """All that a method is told of the data before its first task."""

    input_shape: tuple[int, ...]
    num_outputs: int
    num_tasks: int
    largest_task: int
    head_per_task: bool
    fewest_classes: int

    @classmethod
    def of(cls, scenario: Scenario) -> "Sizes":
        largest_task = max(map(scenario.task_size, range(scenario.num_tasks)))
        shape, tasks = scenario.source.dataset.input_shape, scenario.num_tasks
        fewest = min(map(len, scenario.codec.classes))
        return cls(shape, scenario.num_outputs, tasks, largest_task, scenario.head_per_task, fewest)


def build(
    settings: Settings,
    device: torch.device,
    memory_limit: float = math.inf,
    show_progress: bool = False,
) -> tuple[Scenario, Method]:
    loop = Loop(Seeds(settings.seed), device, settings.execution, show_progress)
    with loop.stopwatch.phase("data"):
        scenario = scenario_of(settings, device)
    sizes, budget = Sizes.of(scenario), Budget(memory_limit)
    task_bytes = 4 * sizes.largest_task * math.prod(sizes.input_shape)
    budget.reserve(2 * task_bytes, "A task's data", "Lower scenario.train_per_class.")
    examples = scenario.normalization(scenario.source.dataset.train.x[:2].to(device))
    return scenario, assemble(settings, sizes, device, loop, budget, examples)


def assemble(
    settings: Settings,
    sizes: Sizes,
    device: torch.device,
    loop: Loop | None = None,
    budget: Budget | None = None,
    examples: torch.Tensor | None = None,
) -> Method:
    """The untrained method. A trained one is loaded into it without any data."""
    seeds, budget, train = Seeds(settings.seed), budget or Budget(), Training(**settings.train)
    loop = loop or Loop(seeds, device, settings.execution, show_progress=False)
    new_model = partial(_new_model, settings, sizes.input_shape, sizes.num_outputs, device)
    _reserve_model(budget, new_model)
    seeds.seed_globally("model")
    model = new_model()
    if examples is not None:
        _check_outputs(model, examples, sizes.num_outputs)
    setup = Setup(
        model=model,
        new_model=new_model,
        train=train,
        seeds=seeds,
        device=device,
        loop=loop,
        budget=budget,
        shortcuts=Shortcuts(
            model_is_ours=_is_ours(settings, "model"),
            method_is_ours=_is_ours(settings, "method"),
            execution=settings.execution,
            train=train,
        ),
        **asdict(sizes),
    )
    seeds.seed_globally("method")
    method = construct(settings.method, setup)
    if not setup.shortcuts.may_rewrite_step:
        loop.users_objects, loop.outside = method, SURROUNDINGS
    return method


def _new_model(
    settings: Settings, input_shape: tuple[int, ...], num_outputs: int, device: torch.device
) -> nn.Module:
    model = construct(settings.model, input_shape, num_outputs)
    if settings.train["freeze_head"]:
        head_of(model).requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UserError("The model has no weights to train. Check train.freeze_head.")
    return model.to(device).eval()


def _reserve_model(budget: Budget, new_model: partial[nn.Module]) -> None:
    """Measured on the meta device, where weights take no memory."""
    try:
        with torch.device("meta"):
            model = new_model.func(*new_model.args[:-1], torch.device("meta"))
    except (RuntimeError, NotImplementedError):  # a constructor that computes with its weights
        model = new_model()
    size = COPIES_OF_THE_WEIGHTS * sum(parameter.nbytes for parameter in model.parameters())
    budget.reserve(size, "Training the model", "Choose a smaller model.")


@torch.no_grad()
def _check_outputs(model: nn.Module, x: torch.Tensor, num_outputs: int) -> None:
    try:
        shape = tuple(getattr(model(x), "shape", ()))
    except RuntimeError as error:
        raise UserError(f"The model fails on inputs of shape {tuple(x.shape)}: {error}") from error
    if shape != (len(x), num_outputs):
        raise UserError(
            f"The model must return {num_outputs} logits an example, but gave shape {shape} for "
            f"{len(x)} examples."
        )


def _is_ours(settings: Settings, section: str) -> bool:
    return not (settings.fingerprints.get(section) or settings.fingerprints.get(f"{section}_code"))
