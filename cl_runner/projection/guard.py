"""The base class of all guards: attaching, stepping, consolidating and saving, in that order.

A subclass says which parameters it projects, and how. tracking.py accounts for all other tensors.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from cl_runner.projection.adapters import Adapter, UnsupportedAdapter, find_adapters
from cl_runner.projection.calls import Watch
from cl_runner.projection.capacity import bytes_in, capacity, has_float64, show_bytes
from cl_runner.projection.checks import Refusal, require_unsharded
from cl_runner.projection.display import UpdateMeter, describe_learning, describe_weights
from cl_runner.projection.examples import Examples, Forward, read
from cl_runner.projection.migrations import STATE_VERSION, in_current_format
from cl_runner.projection.optimizers import (
    call_after_backward,
    is_inside_backward,
    optimizer_to_hook,
)
from cl_runner.projection.passes import plain_passes, watch_task
from cl_runner.projection.precision import full_precision
from cl_runner.projection.progress import showing_progress, with_progress
from cl_runner.projection.self_check import SelfCheck, is_being_recorded, weights_to_check
from cl_runner.projection.statistics import fixed_statistics
from cl_runner.projection.tracking import TensorTracker


class Guard(TensorTracker):
    """Keeps a model's outputs on old tasks while an optimizer trains it on a new one.

    `consolidate` learns from a task's examples which changes of the weights would alter its
    outputs. From then on, each optimizer step from w to w + Δ is corrected to w + P(Δ), where the
    projection P removes or damps those changes. Each subclass has its own P. Tensors that the task
    reads and P does not cover, such as BatchNorm's statistics, are held at their values.

    A guard acts on the change of the weights and not on `.grad`, so it stays right under momentum,
    Adam and weight decay. It acts after the step, so gradient accumulation, loss scaling and
    gradient clipping need no care. It projects in full precision, also under autocast or TF32.

    To train a copy of the model, make a guard for the copy and load this one's `state_dict`.

    A subclass implements the abstract methods. It must replace its attributes and never change
    them in place, so that a failed `consolidate` can be undone and `state_dict` needs no copy.

    Args:
        model: The model to protect.
        parameters: The weights to protect. None means all trainable ones.
        seed: The seed for drawing examples and other random numbers.

    Example:
        import torch
        from torch import nn
        from cl_runner.projection import GPM

        model = nn.Sequential(nn.Linear(20, 50), nn.ReLU(), nn.Linear(50, 4))
        optimizer = torch.optim.Adam(model.parameters())
        tasks = [[(torch.randn(8, 20), torch.randint(4, (8,)))] for _ in range(2)]

        guard = GPM(model)
        guard.attach(optimizer)
        for loader in tasks:
            for x, y in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()
            guard.consolidate(loader)

    The examples of the methods below continue this one.
    """

    _memory_advice: ClassVar[str]  # what to tell the user if the state does not fit in memory
    # The runner sets this to False. It sets the precision itself, and its shortcuts move weights
    # without the guard's step, so there the guard does not check, measure or show progress.
    in_users_loop = True
    _is_detached = False

    def __init__(self, model: nn.Module, parameters: Iterable[Tensor] | None, seed: int) -> None:
        super().__init__(model, parameters)
        self.generator = torch.Generator().manual_seed(seed)
        self._state_device = self._device
        self._start_unattached()
        self._self_check.supersede_others()

    # Attaching

    def attach(self, optimizer: Optimizer) -> None:
        """Protect the old tasks in each of the optimizer's steps.

        Attach every optimizer that trains protected weights, also one made anew for a later task.

        Args:
            optimizer: Any torch optimizer but LBFGS, or Accelerate's or Lightning's wrapper of one.

        Example:
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            guard.attach(optimizer)
        """
        require_unsharded(self.model)
        named = self.model.named_parameters()
        optimizer = optimizer_to_hook(optimizer, (p for name, p in named if self._is_chosen(name)))
        self._follow_model()
        self._require_float64()  # Both are checked now, before a task has been trained in vain.
        self._require_fits_in_memory(self.peak_bytes(1, 1))
        if optimizer not in self._step_hooks:
            self._step_hooks[optimizer] = [
                optimizer.register_step_pre_hook(self._before_optimizer_step),
                optimizer.register_step_post_hook(self._after_optimizer_step),
            ]
        self._renew_layer_hooks()
        self._is_detached = False
        if self._self_check.is_active:
            self._self_check.hook_forward()
        else:
            self._restart_self_check()

    def detach(self) -> None:
        """Remove all hooks, so that the model trains freely until the next `attach`.

        The guard still knows the old tasks.

        Example:
            guard.detach()
            model[2].reset_parameters()  # a change on purpose, which the guard would report
            guard.attach(optimizer)
        """
        while self._step_hooks:
            _, hooks = self._step_hooks.popitem()
            for hook in hooks:
                hook.remove()
        self._renew_layer_hooks()
        self._is_detached = True
        self._self_check.stop()

    # Stepping

    @contextmanager
    def protecting(self) -> Iterator[None]:
        """Project whatever the block does to the weights. Use it in place of `attach`.

        It serves updates that no torch optimizer makes. Put the forward pass inside too, so that
        BatchNorm uses its held statistics.

        Example:
            with guard.protecting():
                model.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                for weights in model.parameters():
                    weights.data -= 0.1 * weights.grad
        """
        with self.hold_unprojected():
            self._start_update()
            yield
            self._project(self._meter)

    @contextmanager
    def hold_unprojected(self) -> Iterator[None]:
        """Keep the held tensors as they are, around a step whose caller does the projecting.

        Example:
            with guard.hold_unprojected():
                loss = nn.functional.cross_entropy(model(x), y)
                weights = list(model.parameters())
                gradient = dict(zip(weights, torch.autograd.grad(loss, weights)))
                for each, allowed in guard.project_gradient(gradient).items():
                    each.data -= 0.1 * allowed
        """
        if self.in_users_loop and not self.num_tasks:
            self._require_float64()
        self._prepare_step()
        with self._self_check.guarded_step() if self.in_users_loop else nullcontext():
            with fixed_statistics(self.model, self._held, for_one_step=True):
                yield
            self._restore_held()

    def _before_optimizer_step(self, *_: Any) -> None:
        if not self._steps_in_backward:
            self._prepare_step()
            self._start_update()
            if not torch.compiler.is_compiling() and is_inside_backward():
                self._finish_step_after_backward()
        self._drop_held_gradients()

    def _after_optimizer_step(self, *_: Any) -> None:
        if not self._steps_in_backward:
            self._finish_step()

    def _finish_step(self) -> None:
        self._project(self._meter)
        self._restore_held()
        self._self_check.after_guarded_step()

    def _prepare_step(self) -> None:
        self._follow_model()
        if any(value is None for value in self._held.values()):
            self._held = {name: each.detach().clone() for name, each in self._held_tensors.items()}

    def _start_update(self) -> None:
        if self.in_users_loop and not is_being_recorded():
            self._meter.before_update(self.projected, self.adapters)
        self._capture_weights()

    def _project(self, meter: UpdateMeter) -> None:
        meter.before_projection()
        with full_precision(self._state_device) if self.in_users_loop else nullcontext():
            self._project_update()
        meter.after_projection()

    def _capture_weights(self) -> None:
        """Remember the weights before an update, if `_project_update` needs them."""

    @abstractmethod
    def _project_update(self) -> None:
        """Correct the projected parameters in place, after the optimizer has moved them."""

    def _finish_step_after_backward(self) -> None:
        """Treat all optimizer steps inside one backward pass as one, which ends with the pass.

        Projecting earlier would change weights that the pass still needs. Only autograd holds the
        callback, so both weak sets lose it if the pass fails.
        """
        callback = partial(self._after_backward)
        self._steps_in_backward.add(callback)
        self._self_check.open_steps.add(callback)
        call_after_backward(callback)

    def _after_backward(self) -> None:
        self._steps_in_backward.clear()
        self._self_check.open_steps.clear()
        self._finish_step()

    # Consolidating

    def consolidate(
        self,
        loader: Iterable[Any],
        outputs: slice = slice(None),
        *,
        forward: Forward | None = None,
        shared_head: bool = False,
    ) -> None:
        """Protect the task just learned, from one pass over its batches.

        The model's mode, buffers and gradients stay as they are. After an error, so does the guard.

        Batches may differ in length. The model may return its logits alone, or in a dict, a tuple
        or a `ModelOutput`. Logits for each token need the batch's `attention_mask`, by which the
        padding is left out.

        Some activation checkpointing is refused if it stays on in evaluation mode. CFOGD refuses
        torch's non-reentrant kind, and the layerwise guards do so if it contains
        nn.MultiheadAttention. KFOGD refuses a library's own checkpointing function.

        Args:
            loader: The task's batches. Each is (x, y), or a dict of the model's keywords.
                The model is not given a dict's `labels`, unless it is an encoder-decoder.
            outputs: The task's own logits. The head's rows for other logits stay free.
            forward: For other batches, a function of the model and a batch that returns the logits.
            shared_head: Protect all rows of the head, whatever `outputs` is. Give it in
                class-incremental learning, where later logits compete with this task's.

        Example:
            guard.consolidate(loader, outputs=slice(2, 4))
            guard.consolidate([(x, y, "a note")], forward=lambda model, batch: model(batch[0]))
        """
        require_unsharded(self.model)
        self._self_check.verify(is_training=False, may_wait=True)
        with ExitStack() as stack:
            if self.in_users_loop:
                stack.enter_context(showing_progress())
                stack.enter_context(full_precision(self._device))
            stack.enter_context(self._evaluating_with_rollback())
            batches = read(loader, outputs, forward, shared_head)
            self._learn_task(self._select_examples(iter(with_progress(batches, "reading"))))
        self._meter.next_task()
        self._restart_self_check()

    @abstractmethod
    def _select_examples(self, batches: Iterator[Examples]) -> list[Examples]:
        """Return the examples from which the guard will learn what to protect."""

    def _learn_task(self, sample: list[Examples], may_stop_early: bool = False) -> None:
        usage = self._find_weight_usage(sample, may_stop_early)
        self._consolidate(sample, usage)
        self._finish_task(usage)

    def _find_weight_usage(self, sample: Sequence[Examples], may_stop_early: bool = False) -> Watch:
        """Return how the task uses each tensor, and note the model's LoRA adapters.

        With `may_stop_early`, no more batches are run once every weight and buffer has been used.
        """
        parts = [examples for batch in sample for examples in batch.split(250)]
        names = [*dict(self.model.named_parameters()), *self._buffers()] if may_stop_early else []
        usage = watch_task(self.model, self._tensors(), parts, until_used=names)
        candidates = self.candidates()
        if usage.uses.keys().isdisjoint(candidates):
            raise Refusal("The forward pass reads none of the parameters to protect.")
        try:
            found = find_adapters(self.model, candidates, usage, parts, self._serves_empty_adapters)
        except UnsupportedAdapter as error:
            raise Refusal(f"{type(self).__name__} cannot protect this model. {error}") from None
        self._note_adapters(found)
        return usage

    @abstractmethod
    def _consolidate(self, sample: list[Examples], usage: Watch) -> None:
        """Choose the parameters in `projected`, and extend the projection by this task."""

    def _finish_task(self, usage: Watch) -> None:
        self._hold_what_is_not_projected(usage.uses.keys())
        self.num_tasks += 1

    @contextmanager
    def _evaluating_with_rollback(self) -> Iterator[None]:
        """Run the model in evaluation mode with gradients, and restore the guard after an error."""
        self._follow_model(is_consolidating=True)
        self._require_float64()
        with ExitStack() as stack:
            stack.enter_context(plain_passes(self.model, self._device))
            for parameter in self.projected.values():
                stack.callback(parameter.requires_grad_, parameter.requires_grad)
                parameter.requires_grad_()
            with self._rolling_back():
                yield
        self._renew_layer_hooks()

    @contextmanager
    def _rolling_back(self) -> Iterator[None]:
        """Restore the guard if the block raises an error."""
        before, random_state = dict(vars(self)), self.generator.get_state()
        try:
            yield
        except BaseException:
            vars(self).clear()  # The block may have set attributes that had the class's default.
            vars(self).update(before)
            self.generator.set_state(random_state)
            raise

    # Saving and loading

    def state_dict(self) -> dict[str, Any]:
        """Return what the guard knows, as tensors and plain values that training leaves alone.

        Example:
            torch.save({"model": model.state_dict(), "guard": guard.state_dict()}, "saved.pt")
        """
        state = {
            "version": STATE_VERSION,
            "method": type(self).__name__,
            "generator": self.generator.get_state(),
            "tasks": self.num_tasks,
            "shapes": self._shapes,
            "held": self._held,
            "frozen": sorted(self._frozen),
            **self._extra_state(),
        }
        if self.adapters:
            state["adapters"] = [list(adapter) for adapter in self.adapters]
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a saved state. Load the model's weights of the same moment too, before or after.

        Args:
            state: What `state_dict` returned in a guard of the same class.

        Example:
            saved = torch.load("saved.pt")
            guard = GPM(model)
            guard.load_state_dict(saved["guard"])
            model.load_state_dict(saved["model"])
        """
        self._load_state(state)
        self._restart_self_check(at_next_use=True)

    def _load_state(self, state: Mapping[str, Any]) -> None:
        if state.get("method") != (ours := type(self).__name__):
            raise ValueError(f"The state has method {state.get('method')}, but this guard {ours}.")
        state = in_current_format(state, self)
        held = {name: None if each is None else each.shape for name, each in state["held"].items()}
        self._require_shapes_fit(state["shapes"] | held)
        if state["generator"] is not None:
            self.generator.set_state(state["generator"].cpu())
        state = _state_on({**state, "generator": None}, self._device)
        self.num_tasks, self._frozen = state["tasks"], set(state["frozen"])
        self._shapes, self._held, self._state_device = state["shapes"], state["held"], self._device
        tensors = self._tensors()
        self.projected = {name: tensors[name] for name in self._shapes}
        self.adapters = [Adapter(*names) for names in state.get("adapters", [])]
        self._load_extra_state(state)
        self._renew_layer_hooks()

    @abstractmethod
    def _extra_state(self) -> dict[str, Any]:
        """Return the subclass's entries of `state_dict`."""

    @abstractmethod
    def _load_extra_state(self, state: Mapping[str, Any]) -> None:
        """Restore the subclass's entries, whose tensors are on the model's device already."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the hooks: a copy is not attached, just as a copied optimizer has no hooks."""
        live = ("_step_hooks", "_layer_hooks", "_self_check", "_meter", "_steps_in_backward")
        return {key: value for key, value in vars(self).items() if key not in live}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_unattached()

    # Reporting

    def __repr__(self) -> str:
        name = type(self).__name__
        weights = describe_weights(self.model, self.projected, self._held, self.num_tasks)
        size = show_bytes(bytes_in([self._held, self._extra_state()]))
        lines = [f"{name} {weights}; state {size}", *describe_learning(self.passed, self.fullness)]
        return "\n".join(lines)

    @property
    def passed(self) -> float | None:
        """The length of the recent updates after the projection, as a share of that before it.

        It is None until a step has been projected. Near 0, the model has stopped learning.
        """
        return self._meter.share()

    @property
    def passed_by_layer(self) -> dict[str, float]:
        """The share `passed` for each projected layer, as in {"fc1": 0.42, "fc2": 0.08}."""
        return self._meter.share_by_layer()

    @property
    @abstractmethod
    def fullness(self) -> dict[str, float]:
        """The share of each layer's directions that old tasks have taken, from 0 to 1."""

    @torch.no_grad()
    def would_pass(self, update: Mapping[Tensor, Tensor]) -> dict[str, float]:
        """Return the share of an update that would pass in each layer, and change no weight.

        Args:
            update: A change for each parameter, of about the size of a real step.

        Example:
            print(guard.would_pass({each: -0.1 * each.grad for each in model.parameters()}))
        """
        self._prepare_step()
        meter = UpdateMeter()
        before = {each: each.clone() for each in self.projected.values()}
        attributes = dict(vars(self))  # A step may advance the guard's own state too.
        try:
            meter.before_update(self.projected, self.adapters)
            self._capture_weights()
            for parameter in before.keys() & update.keys():
                parameter.add_(update[parameter])
            self._project(meter)
        finally:
            for parameter, values in before.items():
                parameter.copy_(values)
            vars(self).clear()
            vars(self).update(attributes)
        return meter.share_by_layer()

    @abstractmethod
    def peak_bytes(self, num_tasks: int, num_examples: int) -> int:
        """Estimate the most memory that the guard needs, so that a hopeless run can stop early.

        Args:
            num_tasks: The number of tasks that will be consolidated.
            num_examples: The number of examples in each.

        Example:
            print(guard.peak_bytes(num_tasks=5, num_examples=1000))
        """

    @abstractmethod
    def pass_size(self, example_shape: Sequence[int]) -> int:
        """Return the most examples of an (x, y) batch that `consolidate` runs at once.

        Args:
            example_shape: The shape of one example.

        Example:
            print(guard.pass_size((3, 224, 224)))
        """

    @abstractmethod
    def carried_bytes(self) -> int:
        """Return the size of what the guard knows of old tasks, without its copies of weights.

        Example:
            print(guard.carried_bytes())
        """

    # Keeping the hooks and the state in step with the model

    def _start_unattached(self) -> None:
        self._step_hooks: WeakKeyDictionary[Optimizer, list[RemovableHandle]] = WeakKeyDictionary()
        self._layer_hooks = ExitStack()
        self._self_check = SelfCheck(self.model, type(self).__name__)
        self._meter = UpdateMeter()
        self._steps_in_backward: WeakSet[Any] = WeakSet()

    def _follow_model(self, is_consolidating: bool = False) -> None:
        """Catch up with a model that was moved or changed, or raise an error if that is unsafe."""
        if self._state_device != self._device:
            self._require_float64()
            self._load_state(self.state_dict())
        tensors = self._tensors() if self._held else dict(self.model.named_parameters())
        self._adopt_adapters(tensors)
        if self.num_tasks and not is_consolidating:  # Consolidating again mends both.
            self._require_still_frozen(tensors)
            self._require_no_unknown_adapter(tensors)
        self._follow_replaced_tensors(tensors)
        if self._checks_itself and not self._self_check.follows(tensors):
            self._self_check.follow(self._checked_weights())

    def _renew_layer_hooks(self) -> None:
        self._layer_hooks.close()
        if self._step_hooks:
            self._layer_hooks = fixed_statistics(self.model, self._held)

    @property
    def _checks_itself(self) -> bool:
        return self.in_users_loop and self.num_tasks > 0 and not self._is_detached

    def _checked_weights(self) -> dict[str, Tensor]:
        return weights_to_check(self.model, self.projected.keys() | self._held.keys())

    def _restart_self_check(self, at_next_use: bool = False) -> None:
        if not self._checks_itself or not (weights := self._checked_weights()):
            self._self_check.stop()
            return
        self._self_check.start(weights, at_next_use=at_next_use)
        if self._step_hooks:
            self._self_check.hook_forward()

    def _require_fits_in_memory(self, size: int) -> None:
        """Refuse in advance: Linux kills a process that runs out of memory, with no error."""
        if size > (limit := capacity(self._device)):
            raise Refusal(
                f"{type(self).__name__} needs {show_bytes(size)} for this model, and the device "
                f"has {show_bytes(limit)}. {self._memory_advice}"
            )

    def _require_float64(self) -> None:
        if not has_float64(self._device):
            raise Refusal(
                f"{type(self).__name__} computes in float64, which the device {self._device.type} "
                'lacks. Train on the CPU: model.to("cpu"), use_cpu=True in Hugging Face\'s '
                'TrainingArguments, or accelerator="cpu" in Lightning.'
            )


def _state_on(state: Any, device: torch.device) -> Any:
    """Return the nested state with its tensors on the device."""
    if isinstance(state, Tensor):
        return state.to(device)
    if isinstance(state, Mapping):
        return {key: _state_on(item, device) for key, item in state.items()}
    if isinstance(state, list | tuple):
        return [_state_on(item, device) for item in state]
    return state
