"""From a run's settings to its recipe, refusing what the method or the data cannot take."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from cl_runner.data.normalization import Normalization
from cl_runner.errors import UserError
from cl_runner.experiment.parts import construct, constructor, own_settings
from cl_runner.experiment.settings import Settings
from cl_runner.training.augmentation import Augmentation
from cl_runner.training.recipe import Recipe, Training, watches_loss

_FROM_TRAIN = ("lr", "momentum", "weight_decay")
# What the runner gives each group's constructor: so many first arguments, and these keywords.
_SUPPLIED = {
    "optimizer": (1, _FROM_TRAIN),
    "schedule": (1, ("total_steps",)),
    "augment": (0, ()),
    "tracker": (2, ()),
}


def signature_and_settings(
    group: str, section: Mapping[str, Any]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """A group's constructor without the arguments that the runner supplies, and its settings."""
    name, values = section.get("_target_"), own_settings(section)
    if not name and section["name"] in ("constant", "none"):
        return _takes_nothing, values
    if not isinstance(name, str):
        raise UserError(f"{group}={section['name']} needs a line `_target_: FILE.CLASS`.")
    try:
        target = _without_supplied(group, pkgutil.resolve_name(name))
    except Exception as error:  # importing a user's file runs it
        raise UserError(f"{group}._target_={name} cannot be imported ({error!r}).") from error
    if group != "optimizer":
        return target, values
    for key in values.keys() & _FROM_TRAIN:
        raise UserError(f"optimizer.{key} is not a setting. Use train.{key}.")
    return target, {key: value for key, value in values.items() if value is not None}


def _takes_nothing() -> None:
    pass


@cache
def _without_supplied(group: str, target: Callable[..., Any]) -> Callable[..., Any]:
    count, names = _SUPPLIED[group]
    taken = inspect.signature(target).parameters
    return partial(target, *[None] * count, **dict.fromkeys(taken.keys() & names))


def check_recipe(config: Mapping[str, Any]) -> None:
    """All that can be told without the data."""
    train, optimizer, schedule = config["train"], config["optimizer"], config["schedule"]
    chosen = _departures(config)
    if schedule.get("_target_") and watches_loss(pkgutil.resolve_name(schedule["_target_"])):
        chosen.setdefault("train.patience", chosen["schedule"])  # it validates in the same way

    for key, reason in pkgutil.resolve_name(config["method"]["_target_"]).refuses.items():
        if key in chosen:
            name = config["method"]["name"]
            raise UserError(f"method={name} does not take {chosen[key]}: {reason}.")
    if "train.patience" in chosen and config["scenario"]["name"] == "online":
        raise UserError(f"{chosen['train.patience']} compares epochs, and scenario=online has one.")
    if "augment" in chosen and config["scenario"]["name"] == "permuted":
        raise UserError(f"{chosen['augment']} needs images, and scenario=permuted scrambles them.")
    if train["freeze_head"] and "train.head_lr" in chosen:
        raise UserError(f"{chosen['train.head_lr']} has no effect with train.freeze_head=true.")
    if "train.validation_fraction" in chosen and "train.patience" not in chosen:
        raise UserError("train.validation_fraction is for train.patience or schedule=plateau.")

    taken = inspect.signature(pkgutil.resolve_name(optimizer["_target_"])).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    if train["weight_decay"] and not ("weight_decay" in taken or takes_any):
        raise UserError(f"optimizer={optimizer['name']} does not take train.weight_decay.")


def recipe_of(settings: Settings, normalization: Normalization, examples: Tensor) -> Recipe:
    """`examples` are a few inputs of the model, to try the augmentation on."""
    recipe = Recipe(
        Training(**settings.train),
        _without_defaults(constructor(settings.optimizer)),
        constructor(settings.schedule) if settings.schedule.get("_target_") else None,
        _augmentation(settings.augment, normalization, examples),
    )
    try:
        recipe.new_optimizer([torch.zeros(2, 2, requires_grad=True)])
    except (ValueError, RuntimeError) as error:
        name = settings.optimizer["name"]
        raise UserError(f"optimizer={name} refuses these settings: {error}") from error
    return recipe


def _departures(config: Mapping[str, Any]) -> dict[str, str]:
    """The model, and the settings that differ from plain SGD, each as it would be typed."""
    chosen = {
        group: f"{group}={config[group]['name']}"
        for group in ("optimizer", "schedule", "augment")
        if config[group].get("_target_")
    }
    optimizer = _without_defaults(constructor(config["optimizer"]))
    if optimizer.func is torch.optim.SGD:
        typed = [f"optimizer.{key}={value}".lower() for key, value in optimizer.keywords.items()]
        chosen["optimizer"] = " ".join(typed)
    model = config["model"]
    chosen[f"model={model['name']}"] = f"model={model['name']}"
    if rank := model.get("lora_rank"):
        chosen["model.lora_rank"] = f"model.lora_rank={rank}"
    for key, value in config["train"].items():
        if value != getattr(Training, key, value):
            chosen[f"train.{key}"] = f"train.{key}={value}"
    return {key: text for key, text in chosen.items() if text}


def _without_defaults(make: partial[Any]) -> partial[Any]:
    """Null stands for the constructor's own default."""
    defaults = {k: each.default for k, each in inspect.signature(make.func).parameters.items()}
    given = {k: v for k, v in make.keywords.items() if v not in (None, defaults.get(k))}
    return partial(make.func, **given)


def _augmentation(
    section: Mapping[str, Any], normalization: Normalization, examples: Tensor
) -> Augmentation | None:
    if not section.get("_target_"):
        return None
    augmentation = Augmentation(construct(section), normalization.mean, normalization.std)
    shape = tuple(examples.shape[1:])
    try:
        found = tuple(augmentation(examples, seed=0).shape[1:])
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(
            f"augment={section['name']} fails on an example of shape {shape}: {error}."
        ) from error
    if found != shape:
        raise UserError(f"augment={section['name']} must keep the shape {shape}, but gave {found}.")
    return augmentation
