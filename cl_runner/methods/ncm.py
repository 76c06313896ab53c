"""Nearest class mean on frozen features, as in SimpleCIL (Zhou et al. 2024).

Nothing trains. A class is the mean of its examples' features, and the greatest cosine wins.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_runner.methods.base import Method, Setup
from cl_runner.methods.shared.frozen import TAKES_NO_STEPS, feature_count, frozen_features
from cl_runner.models.parts import inference_batch_size
from cl_runner.scenarios import Task
from cl_runner.scenarios.task import MASKED


class NCM(Method):
    refuses: ClassVar = TAKES_NO_STEPS
    predicts_with = ("sums",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # A cosine is the same to a class's sum as to its mean.
        self.sums = torch.zeros(setup.num_outputs, feature_count(setup), device=setup.device)

    def learn(self, task: Task) -> None:
        loop, size = self.setup.loop, inference_batch_size(self.setup.input_shape)
        batches = torch.arange(len(task), device=task.y.device).split(size)
        with loop.stopwatch.phase("train"):
            for at in loop.resumable(len(batches), [self.sums], "train"):
                features = frozen_features(self.model, task.x[batches[at]])
                one_hot = F.one_hot(task.y[batches[at]], len(self.sums)).to(features)
                self.sums.addmm_(one_hot.T, features)

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        cosines = F.normalize(frozen_features(self.model, x)) @ F.normalize(self.sums).T
        return cosines.where(self.sums.any(1), MASKED)
