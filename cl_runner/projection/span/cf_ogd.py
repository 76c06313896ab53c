"""CF-OGD (Lee et al. 2023): its loss, the solvers that minimise it, and its guard.

After each task, CF-OGD searches for the d directions u in which a step of length l changes that
task's logits most. We call the mean squared change the drift. The CF loss is minus the drift:

    φ(U) = −mean over u ∈ U and examples x of ‖f(x; w + u) − f(x; w)‖²,    ‖u‖ = l.    (Eq. 13)

As in the authors' code, the drift is also averaged over the logits, and each iteration estimates it
on one fresh batch. base.py then keeps every update orthogonal to those directions (Eq. 2).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import vmap
from torch.overrides import TorchFunctionMode

from cl_runner.basics.ranges import Count, NonNegative, Positive
from cl_runner.projection.calls import Watch
from cl_runner.projection.capacity import capacity
from cl_runner.projection.checks import require_choice, require_positive
from cl_runner.projection.examples import Examples, sample_rows
from cl_runner.projection.network import Network
from cl_runner.projection.progress import with_progress
from cl_runner.projection.span.base import NumberedBatches, SpanGuard
from cl_runner.projection.span.basis import DenseBasis
from cl_runner.projection.vectors import precise

SolverName = Literal["symmetric", "power", "adam"]

_NO_CHECKPOINTS = (
    "CFOGD cannot search through checkpoint(use_reentrant=False) or other saved-tensor hooks. Turn "
    "them off in evaluation mode, or pass use_reentrant=True."
)


class CFLoss:
    """Computes the drift of Eq. 13. Each direction that it takes at once costs a pass's memory."""

    def __init__(self, network: Network, directions_at_once: int | None = None) -> None:
        self.network = network
        self._directions_at_once = directions_at_once or network.size
        self._vectorises = True

    def drift(self, directions: Tensor, x: Tensor, distance: float = 1.0) -> Tensor:
        """Return the mean of (f(x; w + distance·u) − f(x; w))² over rows u, examples and logits."""
        return self._drift(self._perturbed(directions, distance), x)

    def drift_and_gradient(
        self, directions: Tensor, x: Tensor, distance: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Return the drift, and in row i its gradient with respect to w + distance·uᵢ."""
        gradient, drifts = torch.empty_like(directions), []
        groups = (each.split(self._directions_at_once) for each in (directions, gradient))
        for rows, slopes in zip(*groups, strict=True):
            with torch.no_grad():
                points = self._perturbed(rows, distance)
            with torch.enable_grad():
                leaves = [point.requires_grad_() for point in points.values()]
                drift = self._drift(points, x) * (len(rows) / len(directions))
                parts = torch.autograd.grad(drift, leaves, materialize_grads=True)
            for target, part in zip(slopes.split(self.network.sizes, dim=1), parts, strict=True):
                target.view_as(part).copy_(part)
            drifts.append(drift.detach())
        return torch.stack(drifts).sum(), gradient

    def _perturbed(self, directions: Tensor, distance: float) -> dict[str, Tensor]:
        points, parts = {}, directions.split(self.network.sizes, dim=1)
        for (name, weights), part in zip(self.network.parameters.items(), parts, strict=True):
            moved = torch.add(weights.detach(), part.view(-1, *weights.shape), alpha=distance)
            points[name] = moved.to(weights.dtype)
        return points

    def _drift(self, points: Mapping[str, Tensor], x: Tensor) -> Tensor:
        with torch.no_grad():
            before = self.network(x)
        return (self._at_each(points, x) - before).square().mean()

    def _at_each(self, points: Mapping[str, Tensor], x: Tensor) -> Tensor:
        """Return the logits of all the perturbed networks, in one pass if vmap allows it."""
        if self._vectorises:
            try:
                with _WeightsFirst():
                    return vmap(self.network.at, in_dims=(0, None))(points, x)
            except RuntimeError:  # recurrent layers, say, or a branch on a tensor's value
                self._vectorises = False
        logits = []
        for weights in zip(*(stacked.unbind() for stacked in points.values()), strict=True):
            logits.append(self.network.at(dict(zip(points, weights, strict=True)), x))
        return torch.stack(logits)


class _WeightsFirst(TorchFunctionMode):
    """Computes x·Wᵀ as (W·xᵀ)ᵀ. Many W then make one tall matrix, and x is not copied for each."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and len(args) == 3 and args[0].ndim == args[1].ndim == 2:
            x, weight, bias = args
            product = weight @ x.T
            return (product if bias is None else product + bias[:, None]).T
        return func(*args, **kwargs or {})


class Solver(ABC):
    """Searches for one task's directions, with the settings and the generator of `guard`.

    Each iteration changes `state` in place, so that a caller can checkpoint between iterations.
    """

    def __init__(
        self, guard: "CFOGD", loss: CFLoss, x: Tensor, batch_size: int, old: DenseBasis
    ) -> None:
        self._guard, self._loss, self._old = guard, loss, old
        self._x, self._batch_size = x, batch_size
        network = loss.network
        like = precise(next(iter(network.parameters.values())).new_zeros(0))
        shape = min(guard.num_directions, network.size), network.size
        self._rows = F.normalize(torch.randn(shape, generator=guard.generator)).to(like)  # U
        self._losses = like.new_zeros(guard.iterations)
        self._done = torch.zeros((), dtype=torch.long)
        self.state: list[object] = [self._rows, self._losses, self._done, guard.generator]
        self._prepare()

    def solve(self, count_to: Callable[[int], Iterable[int]] = range) -> Tensor:
        """Return the directions as rows. They need not be orthogonal to the old ones yet."""
        for iteration in with_progress(count_to(self._guard.iterations), "search"):
            if not self._has_converged():
                rows = sample_rows(len(self._x), self._batch_size, self._guard.generator)
                self._losses[iteration] = self._iterate(self._x[rows])
                self._done += 1
        return self._directions()

    @property
    def losses(self) -> Tensor:
        """The CF loss at each iteration that ran."""
        return self._losses[: int(self._done)]

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def _iterate(self, x: Tensor) -> Tensor:
        """Improve the rows on one batch, and return their CF loss before that."""

    def _directions(self) -> Tensor:
        return self._rows

    def _has_converged(self) -> bool:
        return False


class PowerSolver(Solver):
    """A nonlinear power iteration. It keeps the rows orthonormal, so it needs no penalties."""

    MOMENTUM = 0.7

    def _prepare(self) -> None:
        self._mean = torch.zeros_like(self._rows)
        self.state.append(self._mean)

    def _iterate(self, x: Tensor) -> Tensor:
        drift, gradient = self._drift_and_gradient(x)
        self._old.remove_(gradient)
        lengths = gradient.norm(dim=1, keepdim=True).clamp_min(1e-30)
        self._mean.mul_(self.MOMENTUM).addcdiv_(gradient, lengths, value=1 - self.MOMENTUM)
        # The polar factor (M·Mᵀ)^(−1/2)·M is the orthonormal matrix nearest to M.
        values, vectors = torch.linalg.eigh((self._mean @ self._mean.T).double().nan_to_num())
        scales = values.clamp_min(1e-6 * values[-1] + 1e-30).rsqrt()
        torch.mm(((vectors * scales) @ vectors.T).to(gradient.dtype), self._mean, out=self._rows)
        return -drift

    def _drift_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._loss.drift_and_gradient(self._rows, x, self._guard.distance)


class SymmetricSolver(PowerSolver):
    """The power iteration on the mean of the drifts at w + u and at w − u.

    Eq. 13 looks at w + u alone. But a later task may move the weights either way along u, and a
    deep network need not respond alike to both.
    """

    def _drift_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        ahead, gradient = self._loss.drift_and_gradient(self._rows, x, self._guard.distance)
        behind, opposite = self._loss.drift_and_gradient(self._rows, x, -self._guard.distance)
        # The minus is the chain rule's for w − u. The gradient's scale does not matter.
        return (ahead + behind) / 2, gradient.sub_(opposite)


class AdamSolver(Solver):
    """Algorithm 1: Adam minimises φ + λ₁ψ + λ₂ρ (Eq. 19). The rows that drift most are kept."""

    # The search stops once the loss has changed by less than this share for long (Section V-A).
    TOLERANCE = 0.05

    def _prepare(self) -> None:
        self._rows *= self._guard.distance
        self._adam = torch.optim.Adam([self._rows], self._guard.solver_lr, fused=True)
        self._best = self._rows.clone()
        self._record = {"drift": -math.inf, "reference": 0.0, "calm": 0}
        self.state += [self._adam, self._best, self._record]

    def _iterate(self, x: Tensor) -> Tensor:
        drift, gradient = self._loss.drift_and_gradient(self._rows, x)
        self._track_best(drift.item())
        guard = self._guard
        # The penalties depend on the rows through their Gram matrix alone.
        with torch.enable_grad():
            gram = (self._rows @ self._rows.T).requires_grad_()
            length, orthogonality = penalties(gram, guard.distance)
            total = guard.length_penalty * length + guard.orthogonality_penalty * orthogonality
            (slope,) = torch.autograd.grad(total, gram)
        # The authors' code divides the loss by this, which matters beside Adam's ε.
        scale = 1 / (1 + guard.length_penalty + guard.orthogonality_penalty)
        self._rows.grad = gradient.addmm_(slope + slope.T, self._rows, beta=-scale, alpha=scale)
        self._adam.step()
        return -drift

    def _track_best(self, drift: float) -> None:
        """Keep the best rows, and count in "calm" the iterations since the loss last jumped."""
        record = self._record
        if drift > record["drift"]:
            record["drift"] = drift
            self._best.copy_(self._rows)
        if abs(drift - record["reference"]) < self.TOLERANCE * record["reference"]:
            record["calm"] += 1
        else:
            record.update(reference=drift, calm=0)

    def _directions(self) -> Tensor:
        return self._best

    def _has_converged(self) -> bool:
        return self._guard.patience is not None and self._record["calm"] >= self._guard.patience


SOLVERS: dict[SolverName, type[Solver]] = {
    "symmetric": SymmetricSolver,
    "power": PowerSolver,
    "adam": AdamSolver,
}


def penalties(gram: Tensor, distance: float) -> tuple[Tensor, Tensor]:
    """Return ψ (Eq. 14) and ρ (Eq. 18). As in the authors' code, ψ is a mean and ρ uses cosines."""
    lengths = gram.diagonal().sqrt()
    cosines = gram / lengths.outer(lengths)
    return (lengths - distance).square().mean(), cosines.triu(1).square().sum()


class CFOGD(SpanGuard):
    """Protects the directions in which a step of a set length changes the old logits most.

    This is CF-OGD (Lee et al. 2023). After each task, it searches for directions u of length l
    that maximise the mean of ‖f(x; w + u) − f(x; w)‖² on the task's examples (Eq. 13). Later
    updates are kept orthogonal to all of them (Eq. 2).

    Args:
        model: The model to protect.
        num_directions: The number of directions that each task adds. More forget less, and each
            takes as much memory as the model.
        solver: "power" is a power iteration, which needs few iterations and no penalties.
            "symmetric" is the same with steps to both sides, w + u and w − u. It takes twice the
            passes, and forgets a little less. "adam" is the paper's Algorithm 1.
        iterations: The length of each search. By default it is 5,000 for "adam", and otherwise 60.
        distance: The length l of the steps whose effect on the logits is measured.
        batch_size: The number of examples in each iteration of the search.
        solver_lr: The learning rate of the "adam" solver.
        length_penalty: The weight λ₁ with which "adam" keeps the lengths near l (Eq. 19).
        orthogonality_penalty: The weight λ₂ with which "adam" keeps the directions orthogonal.
        patience: The "adam" solver stops once its loss has stayed within 5% for this many
            iterations. By default it runs them all.
        max_examples: The most examples of a task that the search draws its batches from.
        parameters: The weights to protect. By default, all trainable ones.
        seed: The seed for the first directions and for drawing the examples.
        solve: A function that runs a `Solver`, for a caller that wants to checkpoint the search.

    Example:
        model = torch.nn.Linear(4, 2)
        guard = CFOGD(model, num_directions=3)
        guard.attach(torch.optim.SGD(model.parameters(), lr=0.1))
        guard.consolidate([(torch.randn(32, 4), torch.randint(2, (32,)))])  # after each task
    """

    def __init__(
        self,
        model: nn.Module,
        num_directions: Count = 100,
        *,
        solver: SolverName = "symmetric",
        iterations: Count | None = None,
        distance: Positive = 0.5,
        batch_size: Count = 128,
        solver_lr: Positive = 1e-4,
        length_penalty: NonNegative = 10000.0,
        orthogonality_penalty: NonNegative = 100.0,
        patience: Count | None = None,
        max_examples: Count = 10000,
        parameters: Iterable[Tensor] | None = None,
        seed: int = 0,
        solve: Callable[[Solver], Tensor] = Solver.solve,
    ) -> None:
        super().__init__(model, num_directions, max_examples, parameters, seed)
        require_choice("solver", solver, SolverName)
        if iterations is None:
            iterations = 5000 if solver == "adam" else 60
        require_positive(iterations=iterations, distance=distance, batch_size=batch_size)
        self.solver, self.iterations, self.patience = solver, iterations, patience
        self.distance, self.batch_size, self.solver_lr = distance, batch_size, solver_lr
        self.length_penalty, self.orthogonality_penalty = length_penalty, orthogonality_penalty
        self._solve = solve

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_search" in state:  # An earlier release pickled the settings as one object.
            state |= vars(state.pop("_search"))
        super().__setstate__(state)

    def peak_bytes(self, num_tasks: int, num_examples: int) -> int:
        copies = {"symmetric": 9, "power": 8, "adam": 12}[self.solver]
        return self._dense_bytes(num_tasks, working_copies=copies)

    def _directions(self, sample: list[Examples], usage: Watch) -> Tensor:
        num_examples = sum(map(len, sample))
        if pair := self._network_and_tensors(sample):
            network, x, _ = pair
            batch_size = self.batch_size
            examples_at_once = min(batch_size, num_examples)
        else:  # Each entry of x stands for a whole batch, and an iteration draws a few of them.
            batches = [part for examples in sample for part in examples.split(self.batch_size)]
            network = self._network_of(NumberedBatches(self.model, batches))
            x = torch.arange(len(batches), device=self._device)
            batch_size = min(math.ceil(self.batch_size * len(x) / num_examples), len(x))
            examples_at_once = batch_size * max(map(len, batches))
        # A pass keeps its activations and their gradients, and may take a quarter of the memory.
        pass_bytes = 2 * usage.computed_bytes / num_examples * examples_at_once
        loss = CFLoss(network, max(1, int(capacity(self._device) / 4 / pass_bytes)))
        solver = SOLVERS[self.solver](self, loss, x, batch_size, self._dense_basis())
        # A non-reentrant checkpoint would repeat a pass at perturbed weights with the model's own.
        with torch.autograd.graph.disable_saved_tensors_hooks(_NO_CHECKPOINTS):
            return self._solve(solver)
