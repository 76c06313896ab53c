"""The `train` settings. conf/config.yaml holds their defaults and says what each does."""

from dataclasses import dataclass

from cl_runner.basics.ranges import Count, Fraction, Positive


@dataclass(frozen=True)
class Training:
    epochs: Count
    batch_size: Count
    lr: Positive
    momentum: Fraction
    drop_last: bool
    freeze_head: bool
