"""Incremental Classifier and Representation Learning (Rebuffi et al. 2017, arXiv:1611.07725)."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_runner.basics.ranges import Count, NonNegative, Share
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.methods.shared.distillation import Teacher, responses
from cl_runner.methods.shared.replay import Memory
from cl_runner.models.parts import features_and_logits
from cl_runner.scenarios import Task
from cl_runner.scenarios.task import MASKED
from cl_runner.training.loop import Batch
from cl_runner.training.schedules import StepDecay


class ICaRL(Method):
    """iCaRL: classify by the nearest class mean of a few stored examples, called exemplars.

    The network only provides features φ(x). It trains a sigmoid for each class on the new data and
    the exemplars, with its own earlier outputs as the old classes' targets. The prediction is
    argmin_y ‖φ(x) − μ_y‖, where μ_y is the normalised mean of φ over the exemplars of class y.

    Exemplars are picked by herding, which keeps their mean feature near the class's. The loss is
    summed over the outputs, where the authors average it over 100, so a learning rate of 0.02 here
    equals their 2.0.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        buffer_size: The number of exemplars, which the classes seen so far share equally.
        weight_decay: This multiple of each weight is added to its gradient.
        lr_milestones: The points at which the learning rate drops, as fractions of a task's steps.
        lr_factor: The factor on the learning rate at each milestone.

    Example:
        cl-runner method=icarl scenario=class_il method.buffer_size=200
    """

    scenarios = ("class_il", "task_il")
    stores_raw_data = True
    static_step = True
    predicts_with = ("prototypes",)
    transient = ("teacher", "decay")
    refuses: ClassVar = {
        "dataset.stream": "it trains on one tensor of the task and its exemplars",
        "schedule": "it has its own, method.lr_milestones",
        "train.head_lr": "its schedule has one rate",
        "train.patience": "its schedule plans for all of train.epochs",
        "train.weight_decay": "it has its own, method.weight_decay",
    }

    def __init__(
        self,
        setup: Setup,
        buffer_size: Count,
        weight_decay: NonNegative,
        lr_milestones: list[Share],
        lr_factor: Share,
    ) -> None:
        super().__init__(setup)
        if buffer_size < setup.num_outputs:
            raise UserError(
                f"method.buffer_size={buffer_size} is too small: iCaRL needs an exemplar for each "
                f"of the {setup.num_outputs} classes."
            )
        self.memory = Memory(setup, buffer_size)
        self.weight_decay = weight_decay
        self.lr_milestones, self.lr_factor = lr_milestones, lr_factor
        self.prototypes = torch.empty(0, device=setup.device)  # a row for each class seen

    def learn(self, task: Task) -> None:
        """Train, make room for the new exemplars, and recompute the class means (Algorithm 2)."""
        self._update_representation(task)
        num_seen = max(task.num_seen, len(self.prototypes))
        count = self.memory.capacity // num_seen
        self.memory.keep_first_of_each_class(count)
        for label in task.y.unique().tolist():
            x = task.x[task.y == label]
            if label < len(self.prototypes):  # Under start_from, a class can come again.
                x = torch.cat([x, self._take_exemplars(label)])
            rows = herd(responses(self.features, x), count)
            self.memory.append(x[rows], torch.full_like(rows, label))
        x, y = self.memory.contents()
        features = responses(self.features, x)
        means = [features[y == label].mean(0) for label in range(num_seen)]
        self.prototypes = F.normalize(torch.stack(means))

    def _take_exemplars(self, label: int) -> Tensor:
        """Remove a class's exemplars from the memory, and return them."""
        x, y = self.memory.contents()
        exemplars = x[y == label]
        self.memory.replace(x[y != label], y[y != label])
        return exemplars

    def _update_representation(self, task: Task) -> None:
        """Train on the task and the exemplars, and distil the old classes (Algorithm 3)."""
        train = self.setup.train
        stored_x, stored_y = self.memory.contents()
        x, y = torch.cat([task.x, stored_x]), torch.cat([task.y, stored_y])
        if task.index:
            self.teacher = Teacher(self.setup, self.model, x)
        self.decay = StepDecay(train.lr, self.lr_milestones, self.lr_factor, self.setup.device)
        self.fit(task.with_data(x, y), optimizer=self.new_optimizer(self.decay.rate))

    def step(self, batch: Batch) -> Tensor:
        self.decay.advance(batch.progress)
        logits = self.model(batch.x)
        targets = torch.zeros_like(logits).scatter_(1, batch.y[:, None], 1)
        if old := self.task.classes.start:
            targets = torch.cat([self.teacher(batch)[:, :old].sigmoid(), targets[:, old:]], dim=1)
        # We sum over the outputs, so that the best learning rate does not depend on their number.
        loss = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(logits)
        pairs = zip(self.optimizer.gradient(loss), self.optimizer.parameters, strict=True)
        self.optimizer.update([g.add(w.detach(), alpha=self.weight_decay) for g, w in pairs])
        return loss

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        """Return the inner products with the class means. The nearest wins (Algorithm 1)."""
        unseen = self.setup.num_outputs - len(self.prototypes)
        return F.pad(self.features(x) @ self.prototypes.T, (0, unseen), value=MASKED)

    def features(self, x: Tensor) -> Tensor:
        """Return φ(x), the input of the model's head scaled to length 1."""
        return F.normalize(features_and_logits(self.model, x)[0].flatten(1))


def herd(features: Tensor, count: int) -> Tensor:
    """Return `count` rows, ordered so that the mean of the first k stays near the mean μ of all.

    This is herding (Algorithm 4). For unit vectors, the best k-th row is the one most aligned with
    what is lacking, which is kμ minus the sum of the rows chosen so far.
    """
    mean = features.mean(0)
    lacking, barred = mean.clone(), features.new_zeros(len(features))
    rows = []
    for _ in range(min(count, len(features))):
        row = torch.addmv(barred, features, lacking).argmax(0, keepdim=True)
        barred.index_fill_(0, row, -torch.inf)
        lacking += mean - features.index_select(0, row)[0]
        rows.append(row)
    return torch.cat(rows)
