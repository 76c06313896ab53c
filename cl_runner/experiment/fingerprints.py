"""What decides a run's result and is in none of its settings."""

import hashlib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from cl_runner.experiment.inputs import input_fingerprints


def fingerprints(config: Mapping[str, Any]) -> dict[str, str | None]:
    return input_fingerprints(config) | {
        section: _code_fingerprint(pkgutil.resolve_name(config[section]["_target_"]))
        for section in ("method", "model")
    }


def _code_fingerprint(target: Any) -> str | None:
    """Of a user's file, so that a run of its earlier version is not taken for a finished one."""
    if target.__module__.partition(".")[0] in ("cl_runner", "torch"):
        return None
    source = inspect.getsource(inspect.getmodule(target) or target)
    return hashlib.sha256(source.encode()).hexdigest()[:16]
