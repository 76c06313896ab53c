"""The device that a run uses."""

import torch

from cl_runner.errors import UserError


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    exact = "cuda:0" if name == "cuda" else name
    if exact not in present:
        raise UserError(f"device={name} is not on this machine. It has auto, {', '.join(present)}.")
    return torch.device(exact)
