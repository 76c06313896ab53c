"""Continual learning by orthogonal projection. docs/python.md describes the names below.

They load on first use, so that importing cl_runner.projection or cl_runner.report stays light.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cl_runner.api import load_model, plan, run
    from cl_runner.errors import RunsFailed, UserError
    from cl_runner.runs.table import load_runs

__all__ = ["RunsFailed", "UserError", "load_model", "load_runs", "plan", "run"]
_HOMES = {"run": "api", "plan": "api", "load_model": "api", "load_runs": "runs.table"}
_HOMES |= {"RunsFailed": "errors", "UserError": "errors"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cl_runner' has no attribute {name!r}")
    return getattr(import_module(f"cl_runner.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
