"""Hydra, the import path and the log belong to the whole process. These borrow and return them."""

import importlib
import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime

VERSION_BASE = "1.3"
# Runs also seed torch's one global generator, so two threads would change each other's results.
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def own_hydra() -> Iterator[None]:
    """Sets a caller's Hydra aside, whose stored `config` would else be taken for our schema."""
    with _ONE_AT_A_TIME:
        caller, running = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
        base, name, store = version.getbase(), JobRuntime().get("name"), ConfigStore.instance().repo
        GlobalHydra.instance().clear()
        version.setbase(VERSION_BASE)
        ConfigStore.instance().repo = {
            key: node for key, node in store.items() if key.startswith(("hydra", "_"))
        }
        try:
            yield
        finally:
            GlobalHydra.instance().hydra, HydraConfig.instance().cfg = caller, running
            version.VersionBase.instance().version_base, ConfigStore.instance().repo = base, store
            JobRuntime().set("name", name)


@contextmanager
def importable(folders: Sequence[str]) -> Iterator[None]:
    """Modules from the folders are forgotten afterwards, so that the next call sees an edit."""
    added, known = [folder for folder in folders if folder not in sys.path], set(sys.modules)
    sys.path += added
    importlib.invalidate_caches()
    try:
        yield
    finally:
        new = [name for name in list(sys.modules) if name.partition(".")[0] not in known]
        users = {name for name in new if "." not in name and _lies_in(name, folders)}
        for name in new:
            if name.partition(".")[0] in users:
                del sys.modules[name]
        sys.path[:] = [folder for folder in sys.path if folder not in added]


def _lies_in(name: str, folders: Sequence[str]) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return any(str(Path(place).parent) in folders for place in places)


@contextmanager
def logging_through(*handlers: logging.Handler) -> Iterator[None]:
    log = logging.getLogger("cl_runner")
    before = log.handlers, log.level
    log.handlers = list(handlers)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers = before[0]
        log.setLevel(before[1])
