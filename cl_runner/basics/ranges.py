"""Types for constructor arguments. The command line checks settings against them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated


@dataclass(frozen=True)
class Range:
    description: str
    holds: Callable[[float], bool]


Count = Annotated[int, Range("a whole number of 1 or more", lambda value: value >= 1)]
Natural = Annotated[int, Range("a whole number of 0 or more", lambda value: value >= 0)]
Positive = Annotated[float, Range("a number above 0", lambda value: value > 0)]
NonNegative = Annotated[float, Range("a number of 0 or more", lambda value: value >= 0)]
Fraction = Annotated[float, Range("a number from 0 to below 1", lambda value: 0 <= value < 1)]
Share = Annotated[float, Range("a number above 0, up to 1", lambda value: 0 < value <= 1)]
OpenShare = Annotated[float, Range("a number between 0 and 1", lambda value: 0 < value < 1)]
