"""One file a method. The names here are public: docs/extending.md shows their use."""

from cl_runner.methods.base import Method, Setup
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch

__all__ = ["Batch", "Method", "Setup", "Task"]
