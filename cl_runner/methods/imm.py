"""Incremental Moment Matching (Lee et al. 2017, arXiv:1703.08475)."""

import copy
from contextlib import ExitStack
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.basics.ranges import Count, Fraction, NonNegative, Positive
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.methods.shared.fisher import reserve_fisher
from cl_runner.models.parts import hidden_layers, stem_of
from cl_runner.projection.gradients import fisher_diagonal
from cl_runner.projection.network import Network
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch

# We add this to the Fisher, so that a weight that matters to no task gets the plain mean.
LEAST_PRECISION = 1e-8
# These are θₖ₋₁, the two sums, and their copies that wait for a checkpoint.
COPIES_OF_THE_WEIGHTS = 9


class IMM(Method):
    """IMM: learn a solution θₖ for each task, and predict with a weighted mean of the solutions.

    Task k starts from θₖ₋₁. After it, each weight of the model is set to

        Σₖ αₖ·Fₖ·θₖ / Σₖ αₖ·Fₖ,

    where Fₖ is the diagonal of the Fisher information in mode-IMM, and 1 in mean-IMM. The mean
    works only while the solutions lie close together, which the two kinds of transfer encourage.

    The learning rate and `l2_transfer` therefore decide the result, so tune them for new data. The
    Fisher is a mean over examples, where the authors' code squares batch gradients, and they use a
    `drop_transfer` of 0.5. A task's own head is not merged, and BatchNorm's running statistics get
    the plain mean.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        merge: `mean` averages the solutions. `mode` also weights each by its Fisher diagonal.
        newest_weight: The newest solution's α, as a multiple of each earlier solution's.
        l2_transfer: The weight λ of the penalty ‖θ − θₖ₋₁‖² in the loss.
        drop_transfer: The probability that a hidden unit uses its weights from θₖ₋₁ in a step.
        fisher_examples: The number of a task's examples on which the Fisher is estimated.

    Example:
        cl-runner method=imm scenario=task_il method.merge=mean
    """

    scenarios = ("class_il", "task_il", "permuted", "rotated", "domain_il")
    static_step = True
    caches_stem = True

    def __init__(
        self,
        setup: Setup,
        merge: Literal["mean", "mode"],
        newest_weight: Positive,
        l2_transfer: NonNegative,
        drop_transfer: Fraction,
        fisher_examples: Count,
    ) -> None:
        super().__init__(setup)
        if not self.shared_parameters():
            raise UserError("method=imm needs weights that the tasks share. Raise model.depth.")
        size = COPIES_OF_THE_WEIGHTS * sum(each.nbytes for each in self.model.parameters())
        setup.budget.reserve(size, "IMM's record of solutions", "Choose a smaller model.")
        if merge == "mode":
            reserve_fisher(self, fisher_examples)
        self.merge, self.fisher_examples = merge, fisher_examples
        self.newest_weight = newest_weight
        self.l2_transfer, self.drop_transfer = l2_transfer, drop_transfer
        self.unmerged = copy.deepcopy(self.model).requires_grad_(False)
        # The earlier tasks all have the same α, so Σ Fₖθₖ and Σ Fₖ stand for their solutions.
        self.moments = {name: torch.zeros_like(each) for name, each in self._merged().items()}
        self.precisions = copy.deepcopy(self.moments)

    def learn(self, task: Task) -> None:
        self.model.load_state_dict(self.unmerged.state_dict())
        self.fit(task)
        self.unmerged.load_state_dict(self.model.state_dict())

        fisher = self._fisher(task) if self.merge == "mode" else {}
        for name, weights in self._merged().items():
            precision = fisher.get(name, 1.0)  # Running statistics have no Fisher.
            moment = precision * weights
            weights.copy_(self.moments[name] + self.newest_weight * moment)
            weights.div_(self.precisions[name] + self.newest_weight * precision)
            self.moments[name] += moment
            self.precisions[name] += precision

    def step(self, batch: Batch) -> Tensor:
        transfers = self.task.index > 0
        with ExitStack() as hooks:
            if transfers and self.drop_transfer:
                for name, layer in hidden_layers(self.model).items():
                    hook = partial(self._drop_towards, self.unmerged.get_submodule(name))
                    hooks.enter_context(layer.register_forward_hook(hook))
            loss = self.task.loss(self.model(batch.x), batch.y)
        if transfers and self.l2_transfer:
            for name, weights in self.shared_parameters().items():
                distance = F.mse_loss(weights, self.unmerged.get_parameter(name), reduction="sum")
                loss = loss + self.l2_transfer * distance
        return self.optimizer.minimize(loss)

    def _drop_towards(
        self, old_layer: nn.Module, _: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor
    ) -> Tensor:
        """Apply drop-transfer: a dropped unit falls back to its weights in θₖ₋₁, not to zero."""
        old = old_layer(*inputs)
        return old + F.dropout(outputs - old, self.drop_transfer)

    def _fisher(self, task: Task) -> dict[str, Tensor]:
        """Return the Fisher diagonal for each shared parameter, by name."""
        outputs = task.outputs if self.setup.head_per_task else slice(None)
        network = Network(self.model, self.shared_parameters(), outputs)
        generator = self.setup.seeds.generator("fisher", task.index)
        rows = torch.randperm(len(task), generator=generator)[: self.fisher_examples]
        fisher = fisher_diagonal(network, task.x[rows], self.setup.activation_bytes)
        parts = (fisher + LEAST_PRECISION).split(network.sizes)
        named = zip(network.parameters.items(), parts, strict=True)
        return {name: part.view_as(weights) for (name, weights), part in named}

    def _merged(self) -> dict[str, Tensor]:
        """Return the tensors to merge: the shared weights and the running statistics."""
        stem = stem_of(self.model)
        frozen = set(stem.buffers() if stem else ())
        statistics = {
            name: buffer
            for name, buffer in self.model.named_buffers()
            if buffer.is_floating_point() and buffer not in frozen
        }
        return {name: each.detach() for name, each in self.shared_parameters().items()} | statistics
