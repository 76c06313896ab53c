"""GPM (Saha et al. 2021). projection/layerwise/gpm.py finds the basis."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor

from cl_runner import projection
from cl_runner.methods.shared.guarded import Guarded
from cl_runner.projection.layerwise.factored import input_factor, projected_gradient
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch
from cl_runner.training.shortcuts import Shortcuts


class GPM(Guarded[projection.GPM]):
    """Each layer learns only outside the main subspace of its past inputs.

    With an orthonormal basis M of that subspace, the guard replaces each update U by U − U·M·Mᵀ.

    The first task's basis reaches the threshold here, where the authors' code stops one direction
    short. All layers see the same `num_examples`.

    Args:
        setup: The model and the training settings, which the runner supplies.
        **guard_settings: The arguments of `cl_runner.projection.GPM`.

    Example:
        cl-runner method=gpm method.threshold=0.97
    """

    guard_class: type[projection.GPM] = projection.GPM
    static_step = True
    caches_stem = True

    def _factored_step(self, cached: Mapping[str, Tensor], batch: Batch) -> Tensor:
        """Under SGD, project a layer's inputs x in place of its update, since G·P = δᵀ(xP)."""
        guard, optimizer = self.guard, self.optimizer
        with guard.hold_unprojected():
            seen = guard.observe(lambda: self.model(batch.x))
            loss = self.task.loss(seen.logits, batch.y)
            projected_inputs = {}
            for layer in seen.layers:
                if layer.name in cached:
                    projected_inputs[layer] = cached[layer.name].index_select(0, batch.rows)
                elif (x := input_factor(seen, layer)) is not None:
                    projected_inputs[layer] = guard.project(layer, x)
            gradient = projected_gradient(guard, seen, loss, optimizer.parameters, projected_inputs)
            optimizer.update(gradient)
        return loss

    def may_take_shortcut(self, shortcuts: Shortcuts) -> bool:
        return shortcuts.may_rewrite_step

    def shortcut(self, task: Task) -> dict[str, Any]:
        guard, shortcuts = self.guard, self.setup.shortcuts
        if not (guard.layers and self.may_take_shortcut(shortcuts)):
            return {}
        # The layer that reads the data has the same xP in every epoch. It needs room for x and xP.
        cached, first = {}, shortcuts.input_layer(self.model, task.x)
        if first is not None and 2 * task.x.nbytes < self.spare_bytes:
            for layer in guard.layers:
                if layer.weight is first.weight:
                    x = layer.with_bias_input(task.x.flatten(1))
                    cached[layer.name] = guard.project(layer, x)
        return {"step": partial(self._factored_step, cached), "static": True}
