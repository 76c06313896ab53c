"""Refusing at once what cannot fit in the device's memory."""

import math
from pathlib import Path

import psutil
import torch

from cl_runner.errors import UserError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def capacity(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(psutil.virtual_memory().total, int(limit) if limit.isdigit() else math.inf)


def show_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


class Budget:
    """The sum of what a run's parts say that they will hold at their peak."""

    def __init__(self, limit: float = math.inf) -> None:
        self.limit, self.reserved = limit, 0

    def reserve(self, size: int, what: str, advice: str) -> None:
        self.reserved += size
        if self.reserved > self.limit:
            raise UserError(
                f"{what} needs {show_bytes(size)}, which brings the run to "
                f"{show_bytes(self.reserved)}; the device has {show_bytes(self.limit)}. {advice}"
            )
