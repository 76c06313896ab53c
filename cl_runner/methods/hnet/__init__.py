"""HNET, with its own networks."""

from cl_runner.methods.hnet.method import HNET

__all__ = ["HNET"]
