"""The base of the guards that project each linear map by itself, and hold all other weights.

One step does this to each layer's matrix W, in which the bias is the last column:

    W ← W₀ + P(W − W₀)

P is the subclass's `project`, and W₀ is called the anchor. A hard P, which is an exact projector,
is anchored at the weights after the last task, so that rounding errors do not add up. A soft P
only damps directions and would shrink the same change again in each step, so it is anchored at the
weights before the step. With weights in half precision, it carries what rounding takes from each
step over to the next, which costs 2 bytes for each projected weight.

The optimizer rounds its own update before the guard sees it. So a learning rate that is too small
to move a bfloat16 weight learns nothing, with a guard or without.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from cl_runner.projection.adapters import Adapter
from cl_runner.projection.calls import Watch, Wiring
from cl_runner.projection.capacity import bytes_in
from cl_runner.projection.checks import Refusal
from cl_runner.projection.display import layer_name
from cl_runner.projection.examples import (
    Examples,
    fitting_in_a_pass,
    gather,
    require_finite,
    sample_rows,
)
from cl_runner.projection.guard import Guard
from cl_runner.projection.layerwise.layers import Layer, declared_layers, wiring_to_project
from cl_runner.projection.layerwise.observation import Observation
from cl_runner.projection.progress import with_progress

Memory = dict[str, Tensor]  # what a guard knows of the old tasks in one layer
T = TypeVar("T")


class _UnforeseenUse(Exception):
    """A batch that the first pass left out uses a projected weight in another way."""


class LayerGuard(Guard):
    """Applies a subclass's projection to each linear layer and convolution.

    A LoRA adapter B·A leaves its layer's old outputs alone if A·x stays as it is, and B stays as it
    is on A·x. So a trained adapter is protected as two layers. While B is zero, the adapter is
    called empty. The guard then takes the old inputs out of A instead, which changes no output and
    leaves all of B free.

    Args:
        model: The model to protect.
        parameters: The weights to protect. None means all trainable ones.
        seed: The seed for drawing examples.
        num_examples: How many examples of a task to use. None means all, in the loader's batches.

    Attributes:
        layers: The projected layers, in the order of the model's parameters.
        memory: What the guard knows of the old tasks, by the name of each layer's weight.
    """

    _serves_empty_adapters = True
    # Looking for a B of zeros stalls a GPU, so a step does it only when this is set.
    _may_have_empty_adapters = False
    _is_soft: bool  # whether P damps directions instead of removing them
    # For each head, a mask of the rows that no consolidated task has used.
    _free_rows: Mapping[str, Tensor] = {}
    # For each layer in half precision, the exact result of the steps so far minus its weights.
    _remainders: Mapping[str, Tensor] = {}
    _examples_at_once: ClassVar[int] = 50
    _memory_advice = (
        "That grows with the square of a layer's width. Freeze the widest layers, or use KFOGD."
    )

    def __init__(
        self, model: nn.Module, parameters: Any, seed: int, num_examples: int | None
    ) -> None:
        super().__init__(model, parameters, seed)
        self._num_examples = num_examples
        self.layers: list[Layer] = []
        self.memory: dict[str, Memory] = {}
        self._anchors: dict[str, Tensor] = {}  # W₀
        self._free_rows = {}

    # Stepping

    @abstractmethod
    def project(self, layer: Layer, update: Tensor) -> Tensor:
        """Return the part of a layer's update that the old tasks allow. This is P.

        Args:
            layer: One of `layers`.
            update: A change of its matrix, of shape (outputs, width). It may be overwritten.

        Example:
            layer = guard.layers[0]
            allowed = guard.project(layer, torch.randn(layer.outputs, layer.width))
        """

    def _capture_weights(self) -> None:
        """Before the optimizer's step, anchor a soft projection at the current weights."""
        if self._may_have_empty_adapters:
            self._restart_empty_adapters()
        for down, up in self.adapters:
            if self.projected[down].requires_grad != self.projected[up].requires_grad:
                raise RuntimeError(
                    f"{down} and {up} are projected together. Freeze both or neither, or freeze "
                    "one before the first `consolidate`."
                )
        if self._is_soft:
            self._anchors = self._current_anchors()
            for down, up in self.adapters:
                if down in self._anchors and up not in self.memory:
                    # Until B leaves zero, all of A is a change.
                    self._anchors[down] *= self.projected[up].any()

    @torch.no_grad()
    def _project_update(self) -> None:
        """Set W ← W₀ + P(W − W₀) in each layer that old tasks use."""
        for layer in self.layers:
            anchor = self._anchors.get(layer.name)
            trains = {parameter.requires_grad for parameter in layer.parameters}
            if anchor is None or trains == {False}:
                continue
            if len(trains) > 1:
                raise RuntimeError(
                    f"{layer.name} and its bias are projected together. Freeze both or neither, "
                    "or freeze one before the first `consolidate`."
                )
            update = layer.change_since(anchor)
            if (free := self._free_rows.get(layer.name)) is None:
                update = self.project(layer, update)
            else:  # In a head, the rows of later tasks pass unchanged.
                free = free[:, None]
                update = update.where(free, self.project(layer, update.masked_fill(free, 0)))
            if self._is_soft and layer.weight.dtype != update.dtype:
                self._assign_with_remainder(layer, update.add_(anchor))
            else:
                layer.assign_sum(anchor, update)
        if self._is_soft:
            self._anchors = {}

    def _assign_with_remainder(self, layer: Layer, matrix: Tensor) -> None:
        """Write the matrix to the layer, and keep for the next step what rounding takes from it.

        bfloat16 has 8 bits, so P's correction of a step is often under half of a weight's rounding
        step. Rounding would undo it every time, and the old tasks would be left unprotected.
        """
        if layer.weight.dtype == matrix.dtype:
            layer.assign(matrix)
            return
        if layer.name in self._remainders:
            matrix += self._remainders[layer.name]
        layer.assign(matrix)
        remainder = matrix.sub_(layer.snapshot()).bfloat16()  # float16 would underflow.
        self._remainders = {**self._remainders, layer.name: remainder}

    def _current_anchors(self) -> dict[str, Tensor]:
        return {layer.name: layer.snapshot() for layer in self.layers if layer.name in self.memory}

    def project_gradient(self, gradient: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        """Return the projected gradient, which is zero for the held parameters.

        Under plain SGD, this gives the same step as projecting the update. Use it inside
        `hold_unprojected`, whose example shows how.

        Args:
            gradient: The gradient of each parameter.
        """
        held = set(self._held_tensors.values())
        result = {p: torch.zeros_like(p) if p in held else grad for p, grad in gradient.items()}
        for layer in self.layers:
            if layer.weight in gradient and layer.name in self.memory:
                matrix = layer.as_matrix([gradient[p] for p in layer.parameters])
                matrix = self.project(layer, matrix)
                result.update(zip(layer.parameters, layer.as_parts(matrix), strict=True))
        return result

    # Consolidating

    def _select_examples(self, batches: Iterator[Examples]) -> list[Examples]:
        if self._num_examples is None:
            return list(batches)
        sample = gather(batches, self._num_examples, self.generator)
        if len(sample) == 1 and sample[0].is_pair:
            rows = sample_rows(len(sample[0]), self._num_examples, self.generator)
            sample = [sample[0].take(rows)]
        return [part for examples in sample for part in examples.split(self._examples_at_once)]

    def _learn_task(self, sample: list[Examples], may_stop_early: bool = True) -> None:
        """Cut the first pass short, which saves a third of the work. The second one checks it."""
        try:
            with self._rolling_back():
                super()._learn_task(sample, may_stop_early)
        except _UnforeseenUse:
            super()._learn_task(sample, may_stop_early=False)

    def _consolidate(self, sample: list[Examples], usage: Watch) -> None:
        self._remainders = {}  # The task is protected as the rounded weights compute it.
        self._find_layers(usage)
        self._free_rows = self._rows_left_free(sample[0], usage)
        self._num_batches = len(sample)
        learned = self._compute_memories(self._observations(sample, usage.is_partial))
        for name, memory in learned.items():
            require_finite(memory.values(), f"the inputs of {name}")
        self.memory = self.memory | learned
        self._anchors = {} if self._is_soft else self._current_anchors()
        self._restart_empty_adapters()

    @abstractmethod
    def _compute_memories(self, observations: Iterator[Observation]) -> dict[str, Memory]:
        """Return the new memory of each layer that the task uses. Leave the old one unchanged."""

    def _find_layers(self, usage: Watch) -> None:
        """Choose the layers to project, and hold any weight that no longer is one linear map."""
        not_held = [name for name in self.candidates() if name not in self._held]
        biases = set(not_held)
        known = {layer.name: layer.wiring for layer in self.layers}
        # The bias of a new adapter's B is held, as it is no part of the product B·A.
        new_ups = {adapter.up for adapter in self.adapters} - known.keys()
        wirings = {}
        for name in not_held:
            allowed_biases = () if name in new_ups else biases
            if wiring := wiring_to_project(name, usage.uses, known.get(name), allowed_biases):
                wirings[name] = wiring
        # An adapter is projected whole or not at all.
        broken = [adapter for adapter in self.adapters if not wirings.keys() >= set(adapter)]
        self.adapters = [adapter for adapter in self.adapters if adapter not in broken]
        wirings = _without(wirings, [name for adapter in broken for name in adapter])
        before = self.projected
        self._set_layers(list(wirings.values()))
        if not self.layers:
            raise Refusal("The model has no linear map or convolution to protect. Use OGD.")
        self._require_fits_in_memory(self.peak_bytes(1, 1))
        self._held = self._held | dict.fromkeys(before.keys() - self.projected.keys())
        self.memory = {name: each for name, each in self.memory.items() if name in self.projected}

    def _set_layers(self, wirings: Sequence[Wiring]) -> None:
        tensors = dict(self.model.named_parameters())
        self.layers = [Layer.of(wiring, tensors) for wiring in wirings]
        names = [name for each in wirings for name in (each.weight, each.bias) if name]
        self.projected = {name: tensors[name] for name in names}
        self._shapes = {n: self._shapes.get(n, [*each.shape]) for n, each in self.projected.items()}

    def _layer(self, name: str) -> Layer:
        return next(layer for layer in self.layers if layer.name == name)

    def _rows_left_free(self, examples: Examples, usage: Watch) -> dict[str, Tensor]:
        """Return a mask for each head of the rows that no task so far has selected in `outputs`."""
        old = {name: rows for name, rows in self._free_rows.items() if name in self.memory}
        free = {name: rows for name, rows in old.items() if name not in usage.uses}
        if examples.outputs == slice(None) or examples.shared_head:
            return free
        seen = self.observe(partial(replace(examples, outputs=slice(None)).logits, self.model))
        for name, rows in seen.rows_of_other_tasks(examples.outputs).items():
            if name in old:
                free[name] = rows & old[name]
            elif name not in self.memory:
                free[name] = rows
        return free

    def _observations(
        self, sample: Sequence[Examples], checks_wiring: bool = False
    ) -> Iterator[Observation]:
        """Yield a pass for each batch, which is valid until the next one is asked for."""
        for examples in with_progress(sample, "second pass"):
            seen = self.observe(partial(examples.logits, self.model), len(examples))
            require_finite([seen.logits], "the model's outputs")
            if checks_wiring and not seen.is_as_wired:
                raise _UnforeseenUse
            yield seen
            seen.release()  # The caller's loop variable would keep two passes in memory at once.

    def observe(self, logits: Callable[[], Tensor], num_examples: int = 0) -> Observation:
        """Run a forward pass, and return what each projected layer saw of it.

        Args:
            logits: A function that runs the model and returns its logits.
            num_examples: The size of the batch. By default, each row of logits is one example.

        Example:
            seen = guard.observe(lambda: model(x))
            inputs = torch.cat(list(seen.rows(guard.layers[0])))
        """
        with Watch(self.projected) as watch:
            result = logits()
        num_examples = num_examples or len(result)
        return Observation(result, self.layers, watch, num_examples, self.adapters)

    # When a layer gains outputs

    def _adapt_to_new_parameters(self, old_shapes: Mapping[str, list[int]]) -> None:
        self._set_layers([layer.wiring for layer in self.layers])
        self._remainders = {}
        for layer in self.layers:
            name = layer.name
            if name in self.memory and self._shapes[name] != old_shapes[name]:
                self.memory = self.memory | {
                    name: self._memory_with_new_outputs(layer, self.memory[name])
                }
                if (free := self._free_rows.get(name)) is not None:
                    free = F.pad(free, (0, layer.outputs - len(free)), value=True)
                    self._free_rows = {**self._free_rows, name: free}
                if (anchor := self._anchors.get(name)) is not None:
                    grown = torch.cat([anchor, layer.matrix()[len(anchor) :]])
                    self._anchors = self._anchors | {name: grown}

    def _memory_with_new_outputs(self, layer: Layer, memory: Memory) -> Memory:
        """Return the memory of a layer that has gained outputs."""
        return memory

    # When a LoRA adapter is new, or has been merged

    def attach(self, optimizer: Optimizer) -> None:
        super().attach(optimizer)
        self._may_have_empty_adapters = True  # B may have been merged and zeroed while detached.

    def _restart_empty_adapters(self) -> None:
        """Reset each adapter whose B is zero.

        This does nothing in the runner. That trains before it consolidates, so such an adapter
        belongs to a dead layer there, and its shortcuts expect a memory for every layer.
        """
        self._may_have_empty_adapters = False
        if not self.in_users_loop:
            return
        for adapter in self.adapters:
            if not self.projected[adapter.up].any():
                self._remainders = _without(self._remainders, adapter)
                self._reset_empty_adapter(adapter)

    def _reset_empty_adapter(self, adapter: Adapter) -> None:
        """Free an adapter's B, which is zero, and count all of its A as a change."""
        self.memory = _without(self.memory, [adapter.up])
        if not self._is_soft:
            down = self._layer(adapter.down)
            zeros = down.zeros(down.outputs, down.width)
            self._anchors = _without(self._anchors, [adapter.up]) | {down.name: zeros}

    def _adopt_adapters(self, tensors: Mapping[str, Tensor]) -> None:
        """Give each new adapter the memory of the latest adapter on the same layer."""
        known = self.adapters
        if not known:
            return
        for name, tensor in tensors.items():
            is_new = self.projected.get(name) is not tensor and name not in self._held
            if is_new and tensor.requires_grad and self._is_chosen(name):
                for old in reversed(self.adapters):
                    new = old.successor(name)
                    if new and new.up in tensors and self._hand_over(old, new, tensors):
                        break
        if self.adapters is not known:
            self._restart_self_check()

    def _hand_over(self, old: Adapter, new: Adapter, tensors: Mapping[str, Tensor]) -> bool:
        """Pass an adapter's memory on. Return False unless the new one is empty and fits."""
        old_down, old_up = map(self._layer, old)
        down = Layer.of(old_down.wiring._replace(weight=new.down), tensors)
        up = Layer.of(old_up.wiring._replace(weight=new.up, bias=None), tensors)
        fits = down.weight.ndim == old_down.weight.ndim and up.weight.ndim == old_up.weight.ndim
        if not fits or (down.width, up.outputs) != (old_down.width, old_up.outputs):
            return False
        if up.weight.any():
            return False
        memory = self.memory[old.down]
        # The old adapter may have been deleted, or replaced under the same name.
        gone = {*new, *(name for name in old if name not in tensors)}
        self.layers = [*(each for each in self.layers if each.name not in gone), down, up]
        self.adapters = [*(each for each in self.adapters if each.down not in gone), new]
        self.memory = _without(self.memory, gone) | {new.down: memory}
        self._anchors = _without(self._anchors, gone)
        self._remainders = _without(self._remainders, gone)
        self.projected = _without(self.projected, gone) | {name: tensors[name] for name in new}
        self._shapes = _without(self._shapes, gone) | {n: [*tensors[n].shape] for n in new}
        self._reset_empty_adapter(new)
        return True

    # Saving and loading

    def _extra_state(self) -> dict[str, Any]:
        wirings = [list(layer.wiring) for layer in self.layers]
        anchors = {} if self._is_soft else self._anchors
        state: dict[str, Any] = {"layers": wirings, "memory": self.memory, "anchors": anchors}
        if self._free_rows:
            state["free_rows"] = self._free_rows
        if self._remainders:
            state["remainders"] = self._remainders
        return state

    def _load_extra_state(self, state: Mapping[str, Any]) -> None:
        self._set_layers([Wiring(*wiring) for wiring in state["layers"]])
        self.memory, self._anchors = state["memory"], state["anchors"]
        self._free_rows = state.get("free_rows", {})
        self._remainders = state.get("remainders", {})
        self._may_have_empty_adapters = True

    # Reporting

    @property
    def fullness(self) -> dict[str, float]:
        found = {}
        for layer in self.layers:
            if layer.name in self.memory:
                free = self._free_rows.get(layer.name)
                protected = 1.0 if free is None else 1 - float(free.float().mean())
                found[layer_name(layer.name)] = protected * (1 - self._free_share(layer))
        return found

    @abstractmethod
    def _free_share(self, layer: Layer) -> float:
        """Return the share of the layer's directions that pass: P's trace over its size."""

    def peak_bytes(self, num_tasks: int, num_examples: int) -> int:
        layers = self.layers or declared_layers(self.model, self.candidates())
        kept = sum(map(self._layer_bytes, layers))
        return kept + max(map(self._working_bytes, layers), default=0)

    @abstractmethod
    def _layer_bytes(self, layer: Layer) -> int:
        """Estimate the bytes that `consolidate` keeps for this layer until it ends."""

    def _working_bytes(self, layer: Layer) -> int:
        """Estimate the further bytes that are needed only while this layer is processed."""
        return 0

    def pass_size(self, example_shape: Sequence[int]) -> int:
        return min(self._examples_at_once, fitting_in_a_pass(example_shape))

    def carried_bytes(self) -> int:
        return bytes_in(self.memory)


def _without(named: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: each for name, each in named.items() if name not in names}
