"""Refusing at once what cannot fit in the device's memory."""

import math

from cl_runner.errors import UserError
from cl_runner.projection.capacity import show_bytes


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
