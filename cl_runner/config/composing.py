"""Hydra's composition of the config groups, and the defaults that depend on other choices."""

import copy
import difflib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.initialize import initialize_config_dir
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cl_runner.config.overrides import Point
from cl_runner.data import DatasetConfig
from cl_runner.errors import UserError
from cl_runner.experiment.settings import RECIPE_GROUPS

_PACKAGE = Path(__file__).parents[1]
# A wheel holds conf/ inside the package; a checkout holds it beside the package.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
SECTIONS = ("dataset", "model", "scenario", "method")  # a later one's `suits` wins
_GROUPS = (*SECTIONS, *RECIPE_GROUPS, "protocol", "experiment")


def one_of(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a name that does not exist."""
    choices = list(choices)
    guess = difflib.get_close_matches(word, choices, n=1)
    return (f"Did you mean {guess[0]}? " if guess else "") + f"Choose from {', '.join(choices)}."


class Composer:
    def __init__(self, user_dir: Path | None = None) -> None:
        setup_globals()
        ConfigStore.instance().store("dataset_keys", asdict(DatasetConfig()), package="dataset")
        GlobalHydra.instance().clear()
        initialize_config_dir(str(CONFIG_DIR), version_base="1.3", job_name="cl_runner")
        self.loader = GlobalHydra.instance().config_loader()
        self.import_paths = [str(Path.cwd())]
        if user_dir is not None:
            self._add_user_dir(user_dir.expanduser().absolute())
        sys.path += [path for path in self.import_paths if path not in sys.path]
        self._composed: dict[tuple[str, ...], tuple[dict[str, Any], dict[str, Any]]] = {}

    def options(self, group: str) -> list[str]:
        return self.loader.get_group_options(group)

    def with_hydra(self, overrides: Sequence[str]) -> DictConfig:
        try:
            return self.loader.load_configuration("config", list(overrides), RunMode.RUN, False)
        except (HydraException, yaml.YAMLError, OmegaConfBaseException, UnicodeError) as error:
            cause = " ".join(str(error).split("Config search path")[0].split())
            raise UserError(f"The config cannot be composed: {cause}") from error

    def sweeps(self, point: Point) -> list[list[str]]:
        """The sweeps that an experiment lists, each as overrides."""
        config, hydra_config = self._groups(point)
        sweeps = config["sweeps"] or [""]
        if not (isinstance(sweeps, list) and all(isinstance(line, str) for line in sweeps)):
            raise UserError("An experiment's `sweeps` must be a list of lines like seed=0,1.")
        shared = [f"{key}={value}" for key, value in (hydra_config["params"] or {}).items()]
        return [[word.replace(" ", "") for word in shared] + line.split() for line in sweeps]

    def has_key(self, point: Point, key: str) -> bool:
        section, _, name = key.partition(".")
        return section not in SECTIONS or not name or name in self._groups(point)[0][section]

    def config(self, point: Point) -> dict[str, Any]:
        """The resolved config of one run."""
        config = copy.deepcopy(self._groups(point)[0])
        del config["sweeps"]
        for key, value in point.items():
            if key not in _GROUPS:
                _set(config, key, value.parsed)
        unset = {key for key, value in _dotted(config).items() if value is None}
        for section in SECTIONS:
            _apply(config[section].pop("suits", []), config, lambda key: key in unset)
        for section in RECIPE_GROUPS:
            _apply(config[section].pop("rules", []), config, lambda key: key not in point)
        _apply(config.pop("rules") or [], config, lambda key: key not in point)
        try:
            resolved: Any = OmegaConf.to_container(
                OmegaConf.create(config), resolve=True, throw_on_missing=True
            )
        except OmegaConfBaseException as error:
            raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
        return resolved

    def _groups(self, point: Point) -> tuple[dict[str, Any], dict[str, Any]]:
        """Composed once for each choice of groups: at 70 ms each, a sweep's runs would add up."""
        chosen = tuple(f"{group}={point[group].text}" for group in _GROUPS if group in point)
        if chosen not in self._composed:
            for group in set(_GROUPS) & set(point):
                name = point[group].parsed
                if name not in self.options(group):
                    hint = one_of(str(name), self.options(group))
                    raise UserError(f"{group}={point[group].text} does not exist. {hint}")
            config: Any = OmegaConf.to_container(self.with_hydra(chosen))
            hydra_config = config.pop("hydra")
            for section in (*SECTIONS, *RECIPE_GROUPS):
                name = hydra_config["runtime"]["choices"][section]
                config[section] = {"name": name} | (config.get(section) or {})
            self._composed[chosen] = config, hydra_config["sweeper"]
        return self._composed[chosen]

    def _add_user_dir(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"--config-dir {folder} is not a folder.")
        for group in _GROUPS:
            for file in (folder / group).glob("*.y*ml"):
                if file.suffix != ".yaml":
                    raise UserError(f"Hydra reads only .yaml files. Rename {file}.")
                if folder != CONFIG_DIR and (CONFIG_DIR / group / file.name).exists():
                    raise UserError(f"{file} has the name of a built-in {group}. Rename it.")
        search_path = self.loader.get_search_path()
        search_path.prepend("command-line", f"file://{folder}", SearchPathQuery("schema"))
        self.loader.repository.initialize_sources(search_path)  # type: ignore[attr-defined]
        self.import_paths[:0] = map(str, (folder, *(folder / each for each in SECTIONS)))


def _dotted(config: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        is_section = isinstance(value, dict)
        flat |= (
            {f"{key}.{name}": item for name, item in value.items()} if is_section else {key: value}
        )
    return flat


def _set(config: dict[str, Any], key: str, value: Any) -> None:
    *parents, name = key.split(".")
    node = config
    for parent in parents:
        if not isinstance(node.get(parent), dict):
            sections = [each for each, item in node.items() if isinstance(item, dict)]
            hint = one_of(parent, sections) if sections else ""
            raise UserError(f"{key}: there is no section {parent}. {hint}")
        node = node[parent]
    if name not in node and not parents:
        close = [each for each in _dotted(config) if each.endswith(f".{name}")]
        hint = (
            f"Did you mean {close[0]}?"
            if close
            else one_of(name, [*_GROUPS, *node.keys() - {*_GROUPS, "rules"}])
        )
        raise UserError(f"{key} is not a setting. {hint}")
    node[name] = value


def _apply(rules: Any, config: dict[str, Any], may_set: Callable[[str], bool]) -> None:
    """Each rule sets its values if its `when` holds, and a later rule overrules an earlier one."""
    if not (isinstance(rules, list) and all(isinstance(rule, dict) for rule in rules)):
        raise UserError("`suits` and `rules` must be lists of entries like `- train: {lr: 0.1}`.")
    for rule in rules:
        values = _dotted(config) | {section: config[section]["name"] for section in SECTIONS}
        demands = rule.get("when", {}).items()
        if all(values.get(k) in (v if isinstance(v, list) else [v]) for k, v in demands):
            for key, value in _dotted({k: v for k, v in rule.items() if k != "when"}).items():
                if may_set(key):
                    _set(config, key, value)
