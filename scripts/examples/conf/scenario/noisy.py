"""The same classes in every task, under more and more noise."""

import torch

from cl_runner.scenarios import Scenario, Source


class Noisy(Scenario):
    kind = "domain_il"

    def __init__(self, source: Source, levels: list[float]) -> None:
        super().__init__(source, [source.labels for _ in levels])
        self.levels = levels

    def transform(self, x: torch.Tensor, index: int) -> torch.Tensor:
        return x + self.levels[index] * torch.randn_like(x)
