"""Batches of any form, behind the one form that the search for directions needs: a tensor of rows.

Each class is a model whose input is a tensor of numbers, which stand for the examples.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cl_runner.projection.examples import Examples


class NumberedBatches(nn.Module):
    def __init__(self, model: nn.Module, sample: Sequence[Examples]) -> None:
        super().__init__()
        self.model, self._sample = model, sample

    def forward(self, numbers: Tensor) -> Tensor:
        return torch.cat([self._sample[each].logits(self.model) for each in numbers.tolist()])


class NumberedRows(NumberedBatches):
    """A number stands for a row of logits: an example's, or a token's."""

    @torch.no_grad()
    def __init__(self, model: nn.Module, sample: Sequence[Examples]) -> None:
        super().__init__(model, sample)
        self._places, labels = [], []
        for position, examples in enumerate(sample):
            logits, given = examples.logits(model), examples.labels
            self._places += [(position, row) for row in range(len(logits))]
            # Whether a token's label belongs to it or to the next one, only the model knows.
            if isinstance(given, Tensor) and given.numel() == len(logits) == len(examples):
                labels.append(given.flatten().to(logits.device) - (examples.outputs.start or 0))
            else:
                labels.append(logits.argmax(1))
        self.labels = torch.cat(labels)

    def forward(self, numbers: Tensor) -> Tensor:
        places = [self._places[each] for each in numbers.tolist()]
        logits = {at: self._sample[at].logits(self.model) for at in {at for at, _ in places}}
        return torch.stack([logits[at][row] for at, row in places])
