"""Tracks which of a model's tensors a guard protects, also when the user changes the model.

After a task has been consolidated, each parameter and buffer is in one of four groups:

- A *projected* parameter learns, but the guard removes a part of each update.
- A *held* tensor is reset after each step, as the old tasks read it and it cannot be projected.
- A *frozen* parameter had `requires_grad=False`. It is an error to unfreeze it.
- An *unprotected* tensor moves freely. The user left it out, or no old task reads it.

A cosine head counts as a linear map. Each row keeps its old responses, but its length can change.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from cl_runner.projection.adapters import Adapter


class TensorTracker(ABC):
    """The base of `Guard`, which keeps the four groups of tensors by their names."""

    adapters: Sequence[Adapter] = ()  # The most recently consolidated LoRA adapters come last.
    _serves_empty_adapters: ClassVar[bool] = False  # It can protect an adapter whose B is zero.

    def __init__(self, model: nn.Module, parameters: Iterable[Tensor] | None) -> None:
        self.model = model
        self._chosen: set[str] | None = None  # None means all, also those that are added later.
        self._left_out: set[str] = set()  # These are modules, and their buffers move freely too.
        if parameters is not None:
            named, given = dict(model.named_parameters()), set(parameters)
            self._chosen = {name for name, each in named.items() if each in given}
            if len(self._chosen) < len(given):
                raise ValueError("`parameters` must be parameters of the model.")
            others = named.keys() - self._chosen
            self._left_out = {_module_of(name) for name in others if named[name].requires_grad}
        if not self.candidates():
            raise ValueError("There is no trainable parameter to protect.")
        self.num_tasks = 0
        self.projected: dict[str, Tensor] = {}
        self._shapes: dict[str, list[int]] = {}  # the last known shapes of the projected parameters
        # The value to reset each held tensor to. None means the value that the next step finds.
        self._held: dict[str, Tensor | None] = {}
        self._frozen: set[str] = set()

    def candidates(self) -> dict[str, Tensor]:
        """Return the trainable parameters that the guard was asked to protect, by name.

        Example:
            print(list(guard.candidates()))  # ['0.weight', '0.bias', '2.weight', '2.bias']
        """
        named = self.model.named_parameters()
        return {name: each for name, each in named if each.requires_grad and self._is_chosen(name)}

    @property
    def unprotected(self) -> list[str]:
        """The names of the parameters and buffers that move freely despite `consolidate`."""
        trainable = [name for name, each in self.model.named_parameters() if each.requires_grad]
        if self.num_tasks:
            protected = self.projected.keys() | self._held.keys()
        else:
            protected = self.candidates().keys() | self._chosen_buffers().keys()
        return [name for name in (*trainable, *self._buffers()) if name not in protected]

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters()).device

    def _tensors(self) -> dict[str, Tensor]:
        return dict(self.model.named_parameters()) | dict(self.model.named_buffers())

    def _is_chosen(self, name: str) -> bool:
        return self._chosen is None or name in self._chosen

    def _buffers(self) -> dict[str, Tensor]:
        """Return the buffers, except counters, indices, and caches that the model does not save."""
        saved = self.model.state_dict().keys()
        named = self.model.named_buffers()
        return {name: each for name, each in named if each.is_floating_point() and name in saved}

    def _chosen_buffers(self) -> dict[str, Tensor]:
        buffers = self._buffers().items()
        return {name: each for name, each in buffers if _module_of(name) not in self._left_out}

    # After a task

    def _select_projected_parameters(self, names: Iterable[str]) -> None:
        wanted = set(names)
        self.projected = {n: each for n, each in self.model.named_parameters() if n in wanted}
        self._shapes = {name: list(each.shape) for name, each in self.projected.items()}

    def _note_adapters(self, found: Sequence[Adapter]) -> None:
        self.adapters = [*(each for each in self.adapters if each not in found), *found]

    def _hold_what_is_not_projected(self, read: Collection[str]) -> None:
        """Hold the unprojected tensors that a task has read, and note the frozen ones."""
        candidates = self.candidates() | self._chosen_buffers()
        held = (self._held.keys() | (candidates.keys() & read)) - self.projected.keys()
        self._held = {n: each.detach().clone() for n, each in self._tensors().items() if n in held}
        frozen = {n for n, each in self.model.named_parameters() if not each.requires_grad} - held
        self._frozen = set(filter(self._is_chosen, frozen & self._frozen.union(read)))

    # In a step

    def _drop_held_gradients(self) -> None:
        """Make the optimizer skip the held tensors, which saves much time with large embeddings."""
        for name, value in self._held.items():
            if value is not None and self._held_tensors[name].shape == value.shape:
                self._held_tensors[name].grad = None

    @torch.no_grad()
    def _restore_held(self) -> None:
        for name, value in self._held.items():
            assert value is not None
            tensor = self._held_tensors[name]
            if not isinstance(tensor, nn.Parameter):  # A forward pass may have replaced a buffer.
                tensor = self.model.get_buffer(name)
            old_rows = tensor if tensor.shape == value.shape else tensor[: len(value)]
            old_rows.copy_(value)

    # When the user has changed the model

    @abstractmethod
    def _adapt_to_new_parameters(self, old_shapes: Mapping[str, list[int]]) -> None:
        """Update the state, as some projected parameters were replaced and may have more rows."""

    def _adopt_adapters(self, tensors: Mapping[str, Tensor]) -> None:  # noqa: B027
        """Start to protect the adapters that were added or replaced. Only some guards can."""

    def _follow_replaced_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """Switch to the tensors that have replaced protected ones, as in a widened head."""
        for name, value in self._held.items():
            _require_same_or_grown(name, tensors.get(name), None if value is None else value.shape)
        replaced = {
            name: old
            for name, old in self.projected.items()
            if tensors.get(name) is not old or list(old.shape) != self._shapes[name]
        }
        for name, old in replaced.items():
            _require_same_or_grown(name, tensors.get(name), self._shapes[name], old)
        if replaced:
            old_shapes = self._shapes
            self._select_projected_parameters(old_shapes)
            self._adapt_to_new_parameters(old_shapes)
        self._held_tensors = {name: tensors[name] for name in self._held}

    def _require_still_frozen(self, tensors: Mapping[str, Tensor]) -> None:
        for name in self._frozen:
            if name in tensors and tensors[name].requires_grad:
                raise RuntimeError(
                    f"{name} was frozen when the old tasks were consolidated, so training it would "
                    "change them. Consolidate each of them again now that it is trainable, keep it "
                    "frozen, or leave it out of `parameters=`."
                )

    def _require_no_unknown_adapter(self, tensors: Mapping[str, Tensor]) -> None:
        """Refuse a new weight inside a layer that old tasks use. A whole new layer is harmless."""
        new = [
            name
            for name, each in tensors.items()
            if each.requires_grad
            and name not in self.projected
            and name not in self._held
            and self._is_chosen(name)
        ]
        if not new:
            return
        used_layers = {_module_of(name) for name in self._frozen if name.endswith(".weight")}
        used_layers |= {adapter.host for adapter in self.adapters}
        for name in new:
            if any(name.startswith(f"{layer}.") for layer in used_layers):
                advice = "Consolidate the old tasks again, before you attach or train"
                if not self._serves_empty_adapters:
                    advice = "Use KFOGD or GPM, which protect a new LoRA adapter"
                raise RuntimeError(
                    f"{name} has been added to a layer that the old tasks use, so training it "
                    f"would change them. {advice}. If each task has an adapter of its own, leave "
                    "them out of `parameters=`."
                )

    def _require_shapes_fit(self, shapes: Mapping[str, Sequence[int] | None]) -> None:
        """Refuse the shapes of a saved state unless they are this model's, or have fewer rows."""
        tensors = self._tensors()
        for name, shape in shapes.items():
            if name not in tensors or not (shape is None or _extends(tensors[name], shape)):
                raise ValueError(f"The state's shapes are another model's: {name} does not fit.")


def _module_of(name: str) -> str:
    return name.rpartition(".")[0]


def _extends(tensor: Tensor, shape: Sequence[int]) -> bool:
    """Return whether the tensor has this shape, or this shape with more rows."""
    return [*tensor.shape[1:]] == [*shape[1:]] and [*tensor.shape[:1]] >= [*shape[:1]]


def _require_same_or_grown(
    name: str, new: Tensor | None, shape: Sequence[int] | None, old: Tensor | None = None
) -> None:
    if new is None:
        problem = "is no longer in the model"
    elif shape is not None and not _extends(new, shape):
        problem = f"went from shape {tuple(shape)} to {tuple(new.shape)}"
    elif old is not None and old.ndim and not torch.equal(new[: len(old)], old.to(new)):
        problem = "was replaced by other values"
    else:
        return
    raise RuntimeError(
        f"{name} is protected, but {problem}. A layer may gain outputs if its old rows are copied. "
        "Leave a task's own head out of `parameters=`. After any other change, make a new guard "
        "and consolidate the old tasks again."
    )
