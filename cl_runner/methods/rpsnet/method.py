"""Random Path Selection (Rajasegaran et al. 2019, arXiv:1906.01120)."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_runner.basics.ranges import Count, Fraction, NonNegative, Positive, Share
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.methods.rpsnet.modular import ModularLayer, make_modular
from cl_runner.methods.shared.distillation import Teacher, responses
from cl_runner.methods.shared.replay import Memory
from cl_runner.models.parts import count_parameters, hidden_layers
from cl_runner.projection.network import evaluating
from cl_runner.scenarios import Task
from cl_runner.training.early_stopping import rank_in_class
from cl_runner.training.loop import Batch
from cl_runner.training.schedules import StepDecay
from cl_runner.training.state import clone

Path = list[int]  # a module for each layer


class RPSnet(Method):
    """RPSnet: give new tasks new modules, and freeze the modules of the old ones.

    Every hidden layer holds parallel modules, and a path picks one module in each layer. When a
    new path is due, several random ones are trained beside the frozen earlier paths, and the best
    is kept. The loss, on the task's data and stored examples, is

        cross-entropy + φ · distillation loss,

    where φ grows with the number of tasks. The authors' code chooses the epoch and the path by
    test accuracy. We choose them on training examples that are held out.

    A module is one layer of the configured model, as in the authors' MNIST network, whereas their
    CIFAR modules are residual blocks. They train 8 candidates with a γ of 2.5, and on MNIST they
    repeat the memory 10 times. Like their code, this trains with Adam and does not weight the paths
    by their peak response.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        modules: The number M of parallel modules in each hidden layer.
        skips: If true, each hidden layer but the first has a skip connection.
        candidates: The number of random paths that are trained when a new path is due.
        tasks_per_path: The number J of tasks that train a path before it is frozen.
        strength: The γ by which φ grows with each task after the first change of path.
        temperature: The temperature of distillation.
        buffer_size: The number of stored examples, including those that are held out.
        memory_repeats: The number of times that each stored example comes in an epoch.
        validation_fraction: The fraction of the stored examples that is held out.
        lr_milestones: The points at which the learning rate drops, as fractions of a path's steps.
        lr_factor: The factor on the learning rate at each milestone.

    Example:
        cl-runner method=rpsnet scenario=class_il method.modules=4 method.candidates=2
    """

    scenarios = ("class_il",)
    stores_raw_data = True
    static_step = True
    transient = ("teacher", "decay")
    refuses: ClassVar = {
        "dataset.stream": "it trains on one tensor of the task and its exemplars",
        "optimizer": "it brings its own Adam, which takes train.lr and train.momentum",
        "schedule": "it has its own, method.lr_milestones",
        "train.head_lr": "its schedule has one rate",
        "train.patience": "it keeps its best epoch by itself, on method.validation_fraction",
        "model.lora_rank": "its paths decide which weights learn",
        "start_from": "its memory and its distillation take every task's classes to be new",
    }
    # A checkpoint records every candidate's fit, so each names the few weights that it changes.
    unchanged_by_steps = ("model",)

    def __init__(
        self,
        setup: Setup,
        modules: Count,
        skips: bool,
        candidates: Count,
        tasks_per_path: Count,
        strength: NonNegative,
        temperature: Positive,
        buffer_size: Count,
        memory_repeats: Count,
        validation_fraction: Fraction,
        lr_milestones: list[Share],
        lr_factor: Share,
    ) -> None:
        super().__init__(setup)
        held_out = round(validation_fraction * buffer_size)
        _refuse_what_cannot_work(setup, buffer_size - held_out, held_out)
        # We count the modules thrice, and each candidate's weights, moments and best weights.
        copies = 3 * modules + 4 * (1 + skips) * (candidates + 1)
        stored = buffer_size * torch.Size(setup.input_shape).numel()
        size = 4 * (copies * count_parameters(self.model) + (memory_repeats + candidates) * stored)
        setup.budget.reserve(size, "RPSnet", "Lower method.modules, candidates or buffer_size.")
        make_modular(self.model, modules, skips)
        self.memory, self.held_out = Memory(setup, buffer_size - held_out), Memory(setup, held_out)
        self.modules, self.candidates, self.tasks_per_path = modules, candidates, tasks_per_path
        self.strength, self.temperature = strength, temperature
        self.memory_repeats, self.validation_fraction = memory_repeats, validation_fraction
        self.lr_milestones, self.lr_factor = lr_milestones, lr_factor
        self.paths: list[Path] = []  # These are the chosen paths. All but the last are frozen.

    def learn(self, task: Task) -> None:
        x, y = self._hold_out(task)
        stored_x, stored_y = self.memory.contents()
        data = task.with_data(
            torch.cat([x, *[stored_x] * self.memory_repeats]),
            torch.cat([y, *[stored_y] * self.memory_repeats]),
        )

        frozen, candidates = self._frozen_and_candidates(task.index)
        start = clone(self.model.state_dict())
        results = []
        for number, path in enumerate(candidates, start=1):
            self._select(frozen, path)
            results.append(self._fit_path(data, f"path {number}"))
            self.model.load_state_dict(start)
        winner = max(range(len(candidates)), key=lambda each: results[each]["correct"])
        self.model.load_state_dict(results[winner]["weights"], strict=False)
        self._select(frozen, candidates[winner])
        self.paths = [*frozen, candidates[winner]]

        count = self.memory.capacity // task.num_seen
        self.memory.keep_first_of_each_class(count)
        kept = rank_in_class(y) < count  # A class's examples come in random order.
        self.memory.append(x[kept], y[kept])

    def step(self, batch: Batch) -> Tensor:
        self.decay.advance(batch.progress)
        logits = self.model(batch.x)
        loss = F.cross_entropy(logits[:, : self.task.num_seen], batch.y)
        if weight := self.distillation_weight(self.task.index):
            old = self.task.classes.start
            labels = torch.zeros_like(logits).scatter_(1, batch.y[:, None], 1)
            targets = torch.cat([self.teacher(batch)[:, :old], labels[:, old:]], dim=1)
            targets = (targets / self.temperature).softmax(1)
            terms = F.kl_div((logits / self.temperature).log_softmax(1), targets, reduction="none")
            loss = loss + weight * terms.clamp(min=0).sum() / len(logits)
        return self.optimizer.minimize(loss)

    def distillation_weight(self, task: int) -> float:
        """Return φ, which trades plasticity for stability as the tasks add up."""
        if task <= self.tasks_per_path:
            return float(task > 0)
        return self.strength * (task - self.tasks_per_path)

    def _hold_out(self, task: Task) -> tuple[Tensor, Tensor]:
        """Set aside the examples that choose the epoch and the path, and return the rest."""
        count = self.held_out.capacity // task.num_seen
        self.held_out.keep_first_of_each_class(count)
        most = (self.validation_fraction * task.y.bincount()).long().clamp(max=count)
        aside = rank_in_class(task.y) < most[task.y]
        self.held_out.append(task.x[aside], task.y[aside])
        return task.x[~aside], task.y[~aside]

    def _frozen_and_candidates(self, task: int) -> tuple[list[Path], list[Path]]:
        """Return the paths that are frozen during a task, and the paths to try."""
        depth = len(self._layers())
        if task == 0:
            return [], [[0] * depth]
        if task % self.tasks_per_path:
            return self.paths[:-1], self.paths[-1:]
        generator = self.setup.seeds.generator("paths", task)
        drawn = torch.randint(self.modules, (self.candidates, depth), generator=generator)
        return self.paths, drawn.tolist()

    def _select(self, frozen: list[Path], path: Path) -> None:
        for depth, layer in enumerate(self._layers()):
            layer.select({each[depth] for each in frozen}, path[depth])

    def _fit_path(self, task: Task, name: str) -> dict[str, Any]:
        """Train the selected path, and return the weights and held-out score of its best epoch."""
        train = self.setup.train
        if task.index:  # As in the authors' code, the teacher has the new path's untrained modules.
            self.teacher = Teacher(self.setup, self.model, task.x)
        self.decay = StepDecay(train.lr, self.lr_milestones, self.lr_factor, self.setup.device)
        optimizer = self.setup.recipe.new_adam(self.model.parameters(), self.decay.rate)
        changing = {n: w.detach() for n, w in self.model.named_parameters() if w.requires_grad}
        changing |= dict(self.model.named_buffers())
        best: dict[str, Any] = {"correct": 0, "weights": {}}

        def keep_if_best(epoch: int) -> None:
            x, y = self.held_out.contents()
            with evaluating(self.model):
                correct = int((responses(self.model, x)[:, : task.num_seen].argmax(1) == y).sum())
            if correct >= best["correct"]:
                best.update(correct=correct, weights=clone(changing))

        self.fit(
            task, optimizer=optimizer, state=[changing, best], after_epoch=keep_if_best, name=name
        )
        return best

    def _layers(self) -> list[ModularLayer]:
        return [each for each in self.model.modules() if isinstance(each, ModularLayer)]

    def snapshot(self) -> dict[str, Any]:
        return clone(self.state_dict())  # This copies the model too, which a task does change.


def _refuse_what_cannot_work(setup: Setup, replayed: int, held_out: int) -> None:
    if not hidden_layers(setup.model):
        raise UserError("method=rpsnet needs a model with a hidden nn.Linear or nn.Conv2d layer.")
    if setup.train.freeze_head:
        raise UserError(
            "method=rpsnet does not take train.freeze_head: on a path of frozen modules, the head "
            "is all that learns."
        )
    if min(replayed, held_out) < setup.num_outputs:
        raise UserError(
            f"method.buffer_size and method.validation_fraction leave {replayed} examples to "
            f"replay and {held_out} to choose paths by, but each needs one for each of the "
            f"{setup.num_outputs} classes."
        )
