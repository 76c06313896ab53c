"""A scenario says which classes each task has. The rest follows here: outputs, heads and data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import ClassVar, Literal

import torch
from torch import Tensor

from cl_runner.basics.seeds import Seeds, seeded_apart
from cl_runner.data import Dataset, Label, Split, stratified_split
from cl_runner.data.normalization import Normalization, scaled
from cl_runner.data.raw import listing
from cl_runner.errors import UserError
from cl_runner.scenarios.codec import Codec
from cl_runner.scenarios.task import MASKED, Task

VALIDATION_FRACTION = 0.1


@dataclass(frozen=True)
class Source:
    """What the runner gives a scenario."""

    dataset: Dataset
    seeds: Seeds
    device: torch.device
    tune: bool = False  # score on held-out training data, and never load the test data

    @property
    def labels(self) -> list[Label]:
        return list(self.dataset.labels)

    def class_indices(self, where: str, labels: Sequence[Label]) -> list[int]:
        """3 and "3" are one class, since a config file cannot tell which the data have."""
        known, names = [str(label) for label in self.labels], [str(label) for label in labels]
        for name in names:
            if name not in known:
                raise UserError(f"{where} names {name}, but the classes are {listing(known, 12)}.")
            if names.count(name) > 1:
                raise UserError(f"{where} names {name} more than once.")
        return [known.index(name) for name in names]


class Scenario:
    """Subclass it: set `kind`, and pass each task's labels to this constructor.

    task_il: every task has a head of its own, and is known at test time.
    class_il: every task brings new classes, and all classes seen so far compete.
    domain_il: all tasks have the same classes and one head, and differ by `transform`.
    """

    kind: ClassVar[Literal["task_il", "class_il", "domain_il"]] = "class_il"

    def __init__(
        self,
        source: Source,
        classes: Sequence[Sequence[Label]],
        train_per_class: int | None = None,
    ) -> None:
        self.source, self.num_tasks = source, len(classes)
        self.head_per_task = self.kind == "task_il"
        self._classes = [
            source.class_indices(f"Task {index + 1} of the scenario", labels)
            for index, labels in enumerate(classes)
        ]
        self._check_classes()
        if self.kind == "domain_il":
            self._classes = [self._classes[0]] * self.num_tasks
            self._outputs = [range(len(self._classes[0]))] * self.num_tasks
        else:
            stops = [0, *accumulate(map(len, self._classes))]
            self._outputs = list(map(range, stops[:-1], stops[1:]))
        self.num_outputs = self._outputs[-1].stop

        y = source.dataset.train.y
        rows, self._held_out = torch.arange(len(y)), torch.arange(0)
        if source.tune:
            generator = source.seeds.generator("validation")
            rows, self._held_out = stratified_split(y, VALIDATION_FRACTION, generator)
        rows = rows[torch.randperm(len(rows), generator=source.seeds.generator("subset"))]
        self._rows_by_class = [
            rows[y[rows] == each][:train_per_class] for each in range(source.dataset.num_classes)
        ]
        self._evaluation_data: dict[int, tuple[Tensor, Tensor]] = {}

    def transform(self, x: Tensor, index: int) -> Tensor:
        """Override it to change a task's training and test inputs, before they are normalised."""
        return x

    def select(self, rows: Tensor, index: int) -> Tensor:
        """Override it to train on a part of `rows`, a shuffled class of task `index`."""
        return rows

    def task_size(self, index: int) -> int:
        """The number of training examples."""
        return len(self._rows(index))

    def task(self, index: int) -> Task:
        x, y = self._on_device(self.source.dataset.train.take(self._rows(index)), index, "train")
        competes = self._competes_in_loss(index)
        return Task(
            index=index,
            is_last=index + 1 == self.num_tasks,
            x=x,
            y=y,
            classes=self._outputs[index],
            outputs=self.competing_outputs(index, index),
            _masks=None if competes is None else torch.where(competes, 0.0, MASKED).to(y.device),
        )

    def evaluation_data(self, index: int) -> tuple[Tensor, Tensor]:
        if index not in self._evaluation_data:
            rows = torch.isin(self.evaluation_split.y, torch.tensor(self._classes[index]))
            if not rows.any():
                names = listing(map(str, self._labels(index)))
                raise UserError(f"Task {index + 1} ({names}) has no examples to score.")
            split = self.evaluation_split.take(rows)
            self._evaluation_data[index] = self._on_device(split, index, "evaluation")
        return self._evaluation_data[index]

    def competing_outputs(self, index: int, after: int) -> slice:
        """Where the prediction is looked for on task `index`, once task `after` is learned."""
        if self.head_per_task:
            return slice(self._outputs[index].start, self._outputs[index].stop)
        return slice(0, self._outputs[after].stop)

    @cached_property
    def evaluation_split(self) -> Split:
        dataset = self.source.dataset
        return dataset.train.take(self._held_out) if self.source.tune else dataset.load_test()

    @cached_property
    def normalization(self) -> Normalization:
        dataset = self.source.dataset
        return dataset.normalization(
            lambda: self._transformed(dataset.train.x[self._rows(0)], 0, "train")
        )

    @cached_property
    def codec(self) -> Codec:
        tasks = range(self.num_tasks)
        classes = [self._labels(index) for index in tasks]
        competing = [self.competing_outputs(index, tasks[-1]) for index in tasks]
        heads = classes[:1] if self.kind == "domain_il" else classes
        return Codec(
            decoder=self.source.dataset.decoder,
            normalization=self.normalization,
            classes=classes,
            outputs=[label for labels in heads for label in labels],
            competing=[(each.start, each.stop) for each in competing],
            head_per_task=self.head_per_task,
            permutations=self._permutations(),
        )

    def _check_classes(self) -> None:
        name, tasks = type(self).__name__, self._classes
        if self.kind not in ("task_il", "class_il", "domain_il"):
            raise UserError(f"{name}.kind must be task_il, class_il or domain_il, not {self.kind}.")
        if not tasks or not all(tasks):
            raise UserError(f"{name} needs at least one task, and a class in each.")
        every = [each for task in tasks for each in task]
        if min(map(len, tasks if self.head_per_task else [set(every)])) == 1:
            raise UserError(
                f"{name} would have a head with one class, which is always right. Give it two or "
                "more: see scenario.classes_per_task, scenario.num_tasks and scenario.class_order."
            )
        if self.kind == "class_il" and len(set(every)) < len(every):
            raise UserError(f"{name} repeats a class, which needs the kind task_il or domain_il.")
        if self.kind == "domain_il" and any(set(task) != set(tasks[0]) for task in tasks):
            raise UserError(f"{name} is of kind domain_il, so all tasks need the same classes.")

    def _competes_in_loss(self, index: int) -> Tensor | None:
        """Entry (c, o) says whether output o competes for an example of class c. None: all do."""
        if not self.head_per_task:
            return None
        head = torch.repeat_interleave(torch.tensor([len(each) for each in self._outputs]))
        return head[:, None] == head

    def _permutations(self) -> list[Tensor | None]:
        return [None] * self.num_tasks

    def _labels(self, index: int) -> list[Label]:
        return [self.source.dataset.labels[each] for each in self._classes[index]]

    def _rows(self, index: int) -> Tensor:
        with seeded_apart(self.source.seeds, "select", index):
            classes = [self._rows_by_class[each].clone() for each in self._classes[index]]
            rows = torch.cat([self.select(each, index) for each in classes])
        if len(rows) == 0:
            raise UserError(f"{type(self).__name__}.select leaves task {index + 1} no examples.")
        return rows

    def _transformed(self, x: Tensor, index: int, part: str) -> Tensor:
        if type(self).transform is Scenario.transform:
            return x  # bytes travel to the device faster
        with seeded_apart(self.source.seeds, "transform", index, part):
            changed = self.transform(scaled(x), index)
        if getattr(changed, "shape", None) != x.shape:
            raise UserError(
                f"{type(self).__name__}.transform must return a tensor of the shape that it is "
                f"given, {tuple(x.shape)}."
            )
        return changed.float()

    def _on_device(self, split: Split, index: int, part: str) -> tuple[Tensor, Tensor]:
        device, outputs = self.source.device, self._outputs[index]
        output_of_class = torch.full((self.source.dataset.num_classes,), -1)
        output_of_class[self._classes[index]] = torch.arange(outputs.start, outputs.stop)
        x = self._transformed(split.x, index, part).to(device)
        return self.normalization(x), output_of_class[split.y].to(device)
