"""PGMA, with its own networks."""

from cl_runner.methods.pgma.method import PGMA

__all__ = ["PGMA"]
