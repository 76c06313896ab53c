"""Checking a run's config against the constructors that will receive it."""

import inspect
import math
import pkgutil
import types
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from torch import nn

from cl_runner.basics.ranges import Range
from cl_runner.config.composing import one_of
from cl_runner.data import DatasetConfig
from cl_runner.errors import UserError
from cl_runner.experiment.fingerprints import fingerprints
from cl_runner.experiment.inputs import DATASET_KEYS
from cl_runner.experiment.parts import own_settings
from cl_runner.experiment.recipes import check_recipe, signature_and_settings
from cl_runner.experiment.settings import RECIPE_GROUPS, Settings
from cl_runner.methods import Method
from cl_runner.scenarios import Scenario
from cl_runner.training.recipe import Training

_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


class Checker:
    def checked(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The config with its numbers in their declared types, and with its fingerprints."""
        config = _checked("", Settings, {**config, "fingerprints": {}})
        for key in ("output_dir", "data_dir"):
            config[key] = str(Path(config[key]).expanduser().absolute())
        method = _target("method", config["method"], Method)
        model = _target("model", config["model"], nn.Module)
        scenario = config["scenario"]["name"]
        if method.scenarios is not Method.scenarios and scenario not in method.scenarios:
            raise UserError(
                f"method={config['method']['name']} does not work with scenario={scenario}. "
                f"It takes scenario={' or '.join(method.scenarios)}."
            )
        # The runner supplies a constructor's first arguments.
        for section, target, supplied in [
            ("method", method, 1),
            ("model", model, 2),
            ("scenario", _target("scenario", config["scenario"], Scenario), 1),
        ]:
            values = own_settings(config[section])
            config[section] |= _checked(f"{section}.", target, values, supplied)
        config["train"] = _checked("train.", Training, config["train"])
        for group in RECIPE_GROUPS:
            config[group] |= _checked(f"{group}.", *signature_and_settings(group, config[group]))
        check_recipe(config)
        dataset, arguments = config["dataset"], {}
        if dataset.get("_target_"):  # a user's function takes the keys that are not the runner's
            values = {key: dataset.pop(key) for key in list(dataset) if key not in DATASET_KEYS}
            arguments = _checked("dataset.", pkgutil.resolve_name(dataset["_target_"]), values)
        config["dataset"] = _checked("dataset.", DatasetConfig, dataset) | arguments
        if scenario == "online" and config["train"]["epochs"] != 1:
            raise UserError(
                "scenario=online shows each example once, so train.epochs must be 1. "
                "scenario=class_il takes more."
            )
        if config["dataset"]["path"]:
            config["dataset"]["path"] = str(Path(config["dataset"]["path"]).expanduser().absolute())
        config["fingerprints"] = fingerprints(config)
        return config


def _target(section: str, values: Mapping[str, Any], base: type) -> Any:
    name = values.get("_target_")
    if not isinstance(name, str):
        raise UserError(f"{section}={values['name']} needs a line `_target_: FILE.CLASS`.")
    try:
        target = pkgutil.resolve_name(name)
    except Exception as error:  # importing a user's file runs it
        raise UserError(
            f"{section}._target_={name} cannot be imported ({type(error).__name__}: {error}). "
            "Its file belongs in the current folder or in --config-dir."
        ) from error
    is_factory = base is nn.Module and inspect.isfunction(target)
    if not (is_factory or (isinstance(target, type) and issubclass(target, base))):
        raise UserError(f"{section}._target_={name} must be a subclass of {base.__name__}.")
    return target


@cache
def _parameters(target: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(target, eval_str=True).parameters.values())


def _checked(prefix: str, target: Any, values: Mapping[str, Any], supplied: int = 0) -> Any:
    parameters = _parameters(target)[supplied:]
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    checked = {}
    for key, value in values.items():
        if key not in named and not takes_any:
            hint = one_of(key, named) if named else f"This {prefix[:-1]} has none."
            raise UserError(f"{prefix}{key} is not a setting. {hint}")
        annotation = named[key].annotation if key in named else Any
        try:
            checked[key] = _as(annotation, value)
        except TypeError:
            shown = str(value).lower() if isinstance(value, bool) else value
            raise UserError(
                f"{prefix}{key} must be {_describe(annotation)}, "
                f"not {'null' if value is None else shown if shown != '' else 'empty'}."
            ) from None
    for key, parameter in named.items():
        if key not in values and parameter.default is parameter.empty:
            raise UserError(f"{prefix}{key} needs a value: {_describe(parameter.annotation)}.")
    return checked


def _as(annotation: Any, value: Any) -> Any:
    """`value` as that type, so that lr=1 and lr=1.0 are one run. TypeError if it is none."""
    origin, options = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        value = _as(options[0], value)
        fits = all(limit.holds(value) for limit in options[1:] if isinstance(limit, Range))
    elif origin in (Union, types.UnionType):
        for option in options:
            try:
                return _as(option, value)
            except TypeError:
                continue
        fits = False
    elif origin is Literal:
        fits = value in options
    elif origin is list and isinstance(value, list):
        return [_as(options[0], item) for item in value]
    elif annotation in (int, float):
        is_number = type(value) in (int, float) and math.isfinite(value)
        fits = is_number and annotation(value) == value
        value = annotation(value) if fits else value
    elif (origin or annotation) in (bool, str, list, dict, type(None)):
        fits = isinstance(value, origin or annotation)
    else:
        fits = True  # a type that YAML cannot express is left to the constructor
    if not fits:
        raise TypeError
    return value


def _describe(annotation: Any) -> str:
    origin, options = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return options[1].description if isinstance(options[1], Range) else _describe(options[0])
    if origin in (Union, types.UnionType):
        return " or ".join(map(_describe, options))
    if origin is Literal:
        return " or ".join(map(str, options))
    if origin is list:
        return f"a list, each item {_describe(options[0])}"
    names = {**_NAMES, type(None): "null", dict: "a section", list: "a list"}
    return names.get(origin or annotation, "any value")
