"""OGD, PCA-OGD and CF-OGD in a user's own loop. They protect all the weights as one vector."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from cl_runner.projection.gradients import Gradients
from cl_runner.projection.guard import Guard, require_choice, require_positive
from cl_runner.projection.network import Network
from cl_runner.projection.span.basis import DenseBasis, Span
from cl_runner.projection.span.cf_solvers import Search, SolverName
from cl_runner.projection.span.directions import Logits, example_directions, principal_directions
from cl_runner.projection.vectors import flat


class SpanGuard(Guard):
    def __init__(
        self,
        model: nn.Module,
        num_directions: int,
        max_examples: int,
        parameters: Iterable[Tensor] | None,
        seed: int,
    ) -> None:
        super().__init__(model, parameters, seed)
        require_positive(num_directions=num_directions, max_examples=max_examples)
        self._count, self._max_examples = num_directions, max_examples
        self._span, self._anchor = Span(), torch.empty(0)

    @abstractmethod
    def _directions(self, network: Network, x: Tensor, y: Tensor) -> Tensor | Gradients: ...

    def _consolidate(self, batches: Iterator[tuple[Tensor, Tensor]], outputs: slice) -> None:
        x, y = self._sample(batches, self._max_examples)
        self._span.extend(self._directions(Network(self._model, self._protected, outputs), x, y))
        self._anchor = flat(self._protected.values())

    def _after_step(self) -> None:
        self._span.project(self._protected.values(), self._anchor)

    def _state(self) -> dict[str, Any]:
        return {"span": self._span.state_dict(), "anchor": self._anchor}

    def _load(self, state: dict[str, Any]) -> None:
        self._span.load_state_dict(state["span"], self._device)
        self._anchor = state["anchor"].to(self._device)


class OGD(SpanGuard):
    """Protects the gradients of the logits on random examples (Farajtabar et al. 2020)."""

    def __init__(
        self,
        model: nn.Module,
        num_directions: int = 100,
        *,
        logits: Logits = "true_class",
        parameters: Iterable[Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(model, num_directions, num_directions, parameters, seed)
        require_choice("logits", logits, Logits)
        self._logits = logits

    def _directions(self, network: Network, x: Tensor, y: Tensor) -> Gradients:
        return example_directions(network, x, y, self._count, self._logits, self._generator)


class PCAOGD(SpanGuard):
    """Protects the principal components of those gradients (Doan et al. 2021)."""

    def __init__(
        self,
        model: nn.Module,
        num_directions: int = 100,
        *,
        max_examples: int = 10000,
        parameters: Iterable[Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(model, num_directions, max_examples, parameters, seed)

    def _directions(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        return principal_directions(network, x, y, self._count, self._generator)


class CFOGD(SpanGuard):
    """Protects the directions in which a step of length `distance` moves the logits most.

    Lee et al. 2023. `iterations` is 60 for the power solver and 5,000 for Adam unless given.
    """

    def __init__(
        self,
        model: nn.Module,
        num_directions: int = 100,
        *,
        solver: SolverName = "power",
        iterations: int | None = None,
        distance: float = 0.5,
        batch_size: int = 128,
        solver_lr: float = 1e-4,
        length_penalty: float = 10000.0,
        orthogonality_penalty: float = 100.0,
        patience: int | None = None,
        max_examples: int = 10000,
        parameters: Iterable[Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(model, num_directions, max_examples, parameters, seed)
        require_choice("solver", solver, SolverName)
        if iterations is None:
            iterations = 60 if solver == "power" else 5000
        require_positive(iterations=iterations, distance=distance, batch_size=batch_size)
        self._search = Search(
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

    def _directions(self, network: Network, x: Tensor, y: Tensor) -> Tensor:
        assert isinstance(self._span.basis, DenseBasis)
        return self._search.start(network, x, self._span.basis, self._generator).solve()
