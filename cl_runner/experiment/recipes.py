"""Check and build a run's recipe, which is its optimizer, schedule and augmentation.

A user's file in one of these groups names a `_target_`. That gets the file's other keys, and:

- An `optimizer` gets the parameters, `lr`, and `weight_decay` and `momentum` if it takes them. Its
  `step` must need no closure.
- A `schedule` gets the optimizer, and `total_steps` if it takes that. It advances after each step,
  except that a `ReduceLROnPlateau` advances after each epoch.
- An `augment` gets nothing more. It is then called on one example, with pixels from 0 to 1. It must
  keep the shape, draw from torch's generator, and have no state.
- A `tracker` gets the run's folder and config. It has `log(values, axis, step)` and `close()`.

A `_target_` within the settings is built too, as in this file for `augment`:

    _target_: torchvision.transforms.v2.Compose
    transforms:
      - {_target_: torchvision.transforms.v2.RandomResizedCrop, size: 32, scale: [0.5, 1.0]}
      - {_target_: torchvision.transforms.v2.ColorJitter, brightness: 0.25}
"""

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
# The runner itself gives each group's constructor this many first arguments, and these keywords.
_SUPPLIED = {
    "optimizer": (1, _FROM_TRAIN),
    "schedule": (1, ("total_steps",)),
    "augment": (0, ()),
    "tracker": (2, ()),
}


def signature_and_settings(
    group: str, section: Mapping[str, Any]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Return a group's constructor and the settings to check against its signature.

    The arguments that the runner supplies are already bound, so only the settings remain.
    """
    name, values = section.get("_target_"), own_settings(section)
    if not name and section["name"] in ("constant", "none"):
        return _takes_nothing, values
    if not isinstance(name, str):
        raise UserError(f"{group}={section['name']} needs a line `_target_: FILE.CLASS`.")
    try:
        target = _without_supplied(group, pkgutil.resolve_name(name))
    except Exception as error:  # Importing a user's file runs it, which can raise anything.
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
    """Raise a UserError if the recipe does not suit the method or the scenario. Read no data."""
    train, optimizer, schedule = config["train"], config["optimizer"], config["schedule"]
    chosen = _choices(config)
    if schedule.get("_target_") and watches_loss(pkgutil.resolve_name(schedule["_target_"])):
        # Such a schedule needs a validation loss, so it has the same limits as early stopping.
        chosen.setdefault("train.patience", chosen["schedule"])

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
    """Build the recipe, and try out its optimizer, and its augmentation on a few `examples`."""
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


def _choices(config: Mapping[str, Any]) -> dict[str, str]:
    """Return what a method may refuse: the model, and the settings that differ from plain SGD.

    The keys are those of `Method.refuses`, and each value is the override that a user would type.
    """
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
    if config.get("keep_state"):
        chosen["start_from"] = "keep_state=true"
    if rank := model.get("lora_rank"):
        chosen["model.lora_rank"] = f"model.lora_rank={rank}"
    for key, value in config["train"].items():
        if value != getattr(Training, key, value):
            chosen[f"train.{key}"] = f"train.{key}={value}"
    return {key: text for key, text in chosen.items() if text}


def _without_defaults(make: partial[Any]) -> partial[Any]:
    """Drop the keywords that are null or equal to the constructor's own default."""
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
