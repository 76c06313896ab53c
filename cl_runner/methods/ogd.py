"""OGD (Farajtabar et al. 2020), PCA-OGD (Doan et al. 2021) and CF-OGD (Lee et al. 2023).

All three keep the weights from moving along directions that matter to earlier tasks (Eq. 2 of Lee
et al.). They differ in where the directions come from.
"""

from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from cl_runner.basics.ranges import Count, NonNegative, Positive
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.projection.gradients import Gradients
from cl_runner.projection.network import Network
from cl_runner.projection.span.basis import DenseBasis, Span
from cl_runner.projection.span.cf_solvers import Search, SolverName
from cl_runner.projection.span.deferred import LARGEST_RESPONSES, Deferred, defer
from cl_runner.projection.span.directions import Logits, example_directions, principal_directions
from cl_runner.projection.vectors import flat
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch, Periodic
from cl_runner.training.products import fast_products

# What is owed grows with the steps, and its rounding errors with it.
STEPS_BETWEEN_REPAYMENTS = 1000
# With fewer, the first layer's responses cost more to compute than they save.
EPOCHS_THAT_REPAY_DEFERRING = 4


class Orthogonal(Method):
    unchanged_by_steps = ("span",)
    transient: ClassVar[tuple[str, ...]] = ("network", "anchor")

    def __init__(self, setup: Setup, num_directions: int, project_every: int) -> None:
        super().__init__(setup)
        if not self.shared_parameters():
            raise UserError("The tasks share no weights to protect. Give the model a hidden layer.")
        self.num_directions, self.project_every = num_directions, project_every
        self.span = Span()

    def directions(self, task: Task, generator: torch.Generator) -> Tensor | Gradients:
        raise NotImplementedError

    def learn(self, task: Task) -> None:
        self.network = Network(self.model, self.shared_parameters(), task.outputs)
        self.anchor = flat(self.network.parameters.values())
        self._train(task)
        if not task.is_last:
            with self.setup.loop.stopwatch.phase("basis"), fast_products():
                generator = self.setup.seeds.generator("basis", task.index)
                self.span.extend(self.directions(task, generator))

    def step(self, batch: Batch) -> Tensor:
        loss = super().step(batch)
        if self.project_every == 1:
            self._project()
        return loss

    def _train(self, task: Task) -> None:
        if self.project_every > 1:
            self.fit(task, periodic=Periodic(self.project_every, self._project))
        elif deferred := self._deferred(task):
            settling = Periodic(STEPS_BETWEEN_REPAYMENTS, partial(self._settle, deferred))
            step = partial(self._deferred_step, deferred)
            self.fit(task, step=step, static=True, state=[deferred.owed], periodic=settling)
        else:
            self.fit(task)

    def _project(self) -> None:
        self.span.project(self.network.parameters.values(), self.anchor)

    def _deferred(self, task: Task) -> Deferred | None:
        shortcuts = self.setup.shortcuts
        first = shortcuts.input_layer(self.model, task.x)
        pays = len(self.span) and self.setup.train.epochs >= EPOCHS_THAT_REPAY_DEFERRING
        if first is None or not (pays and shortcuts.is_plain_sgd):
            return None
        with self.setup.loop.stopwatch.phase("train"), fast_products():
            return defer(self.span.basis, self.network, task.x, first)

    def _deferred_step(self, deferred: Deferred, batch: Batch) -> Tensor:
        with deferred.corrected(batch.rows):
            loss = self.task.loss(self.model(batch.x), batch.y)
        weights = self.optimizer.parameters
        slope, *parts = torch.autograd.grad(loss, [deferred.owed, *weights], materialize_grads=True)
        gradient = dict(zip(weights, parts, strict=True))
        protected = [gradient[each] for each in self.network.parameters.values()]
        self.optimizer.update(parts)
        deferred.borrow(slope, protected, self.setup.train.lr)
        return loss

    def _settle(self, deferred: Deferred) -> None:
        deferred.repay()
        self._project()

    def _size(self) -> int:
        return sum(parameter.numel() for parameter in self.shared_parameters().values())

    def _reserve_dense_basis(self, working_copies: int) -> None:
        """`working_copies` of one task's directions exist while they are being found."""
        setup, size = self.setup, self._size()
        kept = min(self.num_directions * (setup.num_tasks - 1), size)
        rows = kept + working_copies * min(self.num_directions, size)
        first = next(iter(self.shared_parameters().values()))
        cache = min(4 * setup.largest_task * len(first) * kept, LARGEST_RESPONSES)
        advice = "Lower method.num_directions, or choose a smaller model."
        setup.budget.reserve(4 * rows * size + cache, "The basis", advice)

    def _factored_size(self) -> int:
        """The numbers that hold one example's gradient: δ and h of a matrix, and all the rest."""
        shapes = [parameter.shape for parameter in self.shared_parameters().values()]
        return sum(sum(shape) if len(shape) == 2 else shape.numel() for shape in shapes)


class OGD(Orthogonal):
    """The directions are the gradients of the logits on random examples (Eq. 5)."""

    static_step = True
    caches_stem = True

    def __init__(
        self, setup: Setup, num_directions: Count, logits: Logits, project_every: Count
    ) -> None:
        super().__init__(setup, num_directions, project_every)
        self.logits = logits
        kept = num_directions * (setup.num_tasks - 1)
        size = 8 * kept * (3 * self._factored_size() + 4 * kept)
        setup.budget.reserve(size, "The basis", "Lower method.num_directions.")

    def directions(self, task: Task, generator: torch.Generator) -> Gradients:
        count = self.num_directions
        return example_directions(self.network, task.x, task.y, count, self.logits, generator)


class PCAOGD(Orthogonal):
    """The directions are the principal components of those gradients over the whole task."""

    static_step = True
    caches_stem = True

    def __init__(
        self, setup: Setup, num_directions: Count, max_examples: Count, project_every: Count
    ) -> None:
        super().__init__(setup, num_directions, project_every)
        self.max_examples = max_examples
        self._reserve_dense_basis(working_copies=3)
        examples = min(max_examples, setup.largest_task)
        size = examples * (16 * self._factored_size() + 8 * examples)
        setup.budget.reserve(size, "The decomposition", "Lower method.max_examples.")

    def directions(self, task: Task, generator: torch.Generator) -> Tensor:
        rows = torch.randperm(len(task), generator=generator)[: self.max_examples]
        x, y = task.x[rows], task.y[rows]
        return principal_directions(self.network, x, y, self.num_directions, generator)


class CFOGD(Orthogonal):
    """The directions are those in which a step of a set length changes the logits most."""

    static_step = True
    caches_stem = True
    transient = (*Orthogonal.transient, "search")

    def __init__(
        self,
        setup: Setup,
        num_directions: Count,
        solver: SolverName,
        iterations: Count,
        distance: Positive,
        batch_size: Count,
        project_every: Count,
        solver_lr: Positive,
        length_penalty: NonNegative,
        orthogonality_penalty: NonNegative,
        patience: Count | None,
    ) -> None:
        super().__init__(setup, num_directions, project_every)
        self.search = Search(
            num_directions,
            solver,
            iterations,
            distance,
            batch_size,
            solver_lr,
            length_penalty,
            orthogonality_penalty,
            patience,
        )
        self._reserve_dense_basis(working_copies=8 if solver == "power" else 12)

    def directions(self, task: Task, generator: torch.Generator) -> Tensor:
        loop, old = self.setup.loop, self.span.basis
        assert isinstance(old, DenseBasis)
        solver = self.search.start(self.network, task.x, old, generator)
        directions = solver.solve(partial(loop.resumable, state=solver.state, name="basis"))
        loop.add_curve("basis", solver.losses)
        return directions
