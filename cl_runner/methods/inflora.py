"""InfLoRA (Liang and Li 2024): a frozen network gains a branch of low rank for each task."""

from typing import ClassVar

from torch import Tensor, nn

from cl_runner.basics.ranges import Count, Share
from cl_runner.data.raw import listing
from cl_runner.errors import UserError
from cl_runner.methods.base import Setup
from cl_runner.methods.shared.branches import branching, change_of
from cl_runner.methods.shared.guarded import Guarded, runner_errors
from cl_runner.models.adapters import unreached
from cl_runner.models.parts import head_of, hidden_layers
from cl_runner.projection.examples import read
from cl_runner.projection.layerwise.gpm import GPM, with_columns
from cl_runner.projection.layerwise.inputs import ROUNDING, inputs_by_layer
from cl_runner.projection.layerwise.layers import Layer
from cl_runner.projection.statistics import fixed_statistics
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch

KEYS_AND_VALUES = ("key", "value", "k_proj", "v_proj", "k_lin", "v_lin", "k", "v", "qkv")


class FreeInputs(GPM):
    """A GPM guard that also finds a new task's main inputs outside its basis M.

    The paper's DualGPM keeps the same subspace, but stores its complement where that is smaller.
    """

    def main_directions(self, task: Task, rank: int) -> dict[Layer, Tensor]:
        """Return each layer's A: as rows, the top left singular vectors of H − M·Mᵀ·H.

        The columns of H are the layer's inputs in this task.
        """
        with self._evaluating_with_rollback():
            sample = self._select_examples(read([(task.x, task.y)], task.outputs, None))
            self._find_layers(self._find_weight_usage(sample))
            found = {}
            for layer, inputs in inputs_by_layer(self._observations(sample)).items():
                values, vectors = inputs.spectrum_outside(basis := self._basis(layer))
                leading = vectors[:, values > ROUNDING * inputs.energy].flip(1)[:, :rank]
                found[layer] = with_columns(basis, leading)[:, basis.shape[1] :].T.contiguous()
        return {layer: rows for layer, rows in found.items() if len(rows)}


class InfLoRA(Guarded[FreeInputs]):
    """Learns each task in a low-rank branch that the old tasks' inputs hardly reach.

    A layer computes with W + B·A, where only B is trained. That is training W within the span of
    A's rows (the paper's Proposition 1). Those rows are the new task's main inputs outside GPM's
    basis M of the old ones. After the task, B·A is added to W.

    It is meant for pretrained models, and acts on `nn.Linear` and `nn.Conv2d`. As in the paper, the
    threshold counts the inputs' energy, and the rows of A have length 1. The authors' code counts
    fourth powers, and divides by √3. Dropout stays on here.

    Args:
        setup: The model and the training settings, which the runner supplies.
        rank: The rank of each task's branch.
        threshold: The share of a layer's input energy that is protected. It rises towards 1 over
            the tasks.
        layers: The endings of the names of the layers to adapt, as in [query,value]. Null means
            attention's keys and values, or all hidden layers in a model without attention.
        num_examples: The number of each task's examples from which A and M are found.

    Example:
        cl-runner method=inflora method.rank=4
    """

    guard_class = FreeInputs
    scenarios = ("task_il", "class_il")
    refuses: ClassVar = {"model.lora_rank": "it adds its own branches, of method.rank"}
    static_step = True

    def __init__(
        self,
        setup: Setup,
        rank: Count,
        threshold: Share,
        layers: list[str | int] | None,
        num_examples: Count,
    ) -> None:
        if setup.fewest_classes < 2:
            raise UserError(
                "method=inflora needs scenario.classes_per_task of 2 or more: its loss is over "
                "the task's own classes."
            )
        adapted = _adapted(setup.model, layers)
        for parameter in set(setup.model.parameters()) - set(head_of(setup.model).parameters()):
            parameter.requires_grad_(False)
        for layer in adapted:  # The guard sees only trainable weights. No optimizer gets these.
            layer.weight.requires_grad_()
        super().__init__(
            setup,
            threshold=threshold,
            first_threshold=threshold,
            threshold_growth=(1 - threshold) / setup.num_tasks,  # ε = ε₀ + (1 − ε₀)·t/T
            num_examples=num_examples,
        )
        self.rank = rank

    def learn(self, task: Task) -> None:
        self.guard.generator = self.setup.seeds.generator("branches", task.index)
        with self.setup.loop.stopwatch.phase("basis"), runner_errors():
            directions = self.guard.main_directions(task, self.rank)
        branches = [
            (layer, [a, nn.Parameter(a.new_zeros(_num_adapted(layer), len(a)))])
            for layer, a in directions.items()
        ]
        head = list(head_of(self.model).parameters())
        trained = [*head, *(b for _, (_, b) in branches)]
        optimizer = self.setup.recipe.new_optimizer(trained, head=head, head_per_task=True)
        buffers = dict(self.model.named_buffers())
        with branching(self.model, branches), fixed_statistics(self.model, buffers):
            self._check_branches(task, {layer.name: b for layer, (_, b) in branches})
            self.fit(task.among_own_classes(self.setup.num_outputs), optimizer=optimizer)
        for layer, factors in branches:
            layer.weight.detach().add_(change_of(layer, factors)[0].detach())
        if not task.is_last:
            self.consolidate(task)

    def _check_branches(self, task: Task, branches: dict[str, Tensor]) -> None:
        if task.index == 0 and (bypassed := unreached(self.model, task.x[:8], branches)):
            raise UserError(
                f"method=inflora cannot adapt {listing(bypassed, 3)}: a branch there gets no "
                "gradient. The network reads the weight without calling the layer, or does not "
                "use its output. Name other layers in method.layers."
            )

    def step(self, batch: Batch) -> Tensor:
        """Take a plain step. The choice of A is all the protection, so nothing is projected."""
        return self.optimizer.minimize(self.task.loss(self.model(batch.x), batch.y))

    def shared_parameters(self) -> dict[str, nn.Parameter]:
        """Leave out the head: each task trains only its own rows of it, in every scenario."""
        head = set(head_of(self.model).parameters())
        return {n: each for n, each in super().shared_parameters().items() if each not in head}


def _adapted(model: nn.Module, names: list[str | int] | None) -> list[nn.Linear | nn.Conv2d]:
    """Return the named layers. The default is attention's keys and values, or else all layers."""
    hidden = {
        n: each for n, each in hidden_layers(model).items() if getattr(each, "groups", 1) == 1
    }

    def ending_in(end: str | int) -> list[nn.Linear | nn.Conv2d]:
        return [each for name, each in hidden.items() if f".{name}".endswith(f".{end}")]

    for end in names or ():
        if not ending_in(end):
            some = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in hidden))
            raise UserError(f"method.layers names {end}, but the hidden layers end in {some}.")
    chosen = [each for end in names or KEYS_AND_VALUES for each in ending_in(end)]
    return chosen or list(hidden.values())


def _num_adapted(layer: Layer) -> int:
    """Return how many outputs are adapted. In timm's joint qkv layer, the queries are not."""
    return layer.outputs * 2 // 3 if layer.name.endswith("qkv.weight") else layer.outputs
