"""RPSnet, with its own networks."""

from cl_runner.methods.rpsnet.method import RPSnet

__all__ = ["RPSnet"]
