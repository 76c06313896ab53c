"""Finds the low-rank adapters (LoRA) of a model, from what its forward and backward passes do.

An adapter is two linear maps A and B such that A's output goes to B and nowhere else. No class or
name is looked up, so a hand-written adapter is found just as PEFT's is.

A guard learns what matters to a task from the inputs and gradients of each weight. Two things make
those misleading, and both are checked here: a weight of zeros, which hides the weights before it,
and a use of an adapter that has been detached from the gradient.

The layerwise guards treat each kind of adapter as follows.

- LoRA on linear maps and convolutions is projected, and B's bias is held. That includes rsLoRA,
  PiSSA and your own `x @ A @ B`. PEFT's `modules_to_save` are treated as in a whole model.
- LoRA on embeddings is held. A new one is refused if there is no other LoRA to learn with.
- IA3 and prompts are held. They are refused unless a linear map, such as a head, learns too.
- Other adapters that start at zero are refused while they are new: LoHa, LoKr, a bottleneck with
  an activation, and your own `x @ (A @ B)`.
- DoRA is refused, because its norms are hidden from the gradient.

What a layerwise guard knows belongs to the layer beneath an adapter. So after `consolidate`, you
have these choices for the next task, of which only the last needs the old data.

- Train the same adapter. It has less room than a new one, because B has few inputs and soon fills
  up. Use Adam, since under SGD a small B makes A very slow.
- Add a second adapter to the same layers. It is protected from its first step, but its own copy of
  a head moves freely.
- Merge the adapter and wrap the model anew, at any rank. Keep the guard, and attach the new
  optimizer. A new guard can load the old one's state if the rank is the same.
- Merge by hand and set B to zero, between `detach` and `attach`.
- Adapt further layers, or add an adapter whose B is not zero. `attach` or the next step raises an
  error until you have consolidated the old tasks again.

OGD, PCAOGD and CFOGD project an adapter like any other weights. They refuse DoRA, a second adapter,
and any adapter with a factor of zeros. If each task has its own adapter and you switch between
them, no task can harm another, so give any guard only the shared weights as `parameters`.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cl_runner.projection.calls import Call, Watch
from cl_runner.projection.examples import Examples
from cl_runner.projection.layerwise.layers import Layer

# B is sought among this many linear maps after A, as several A may be applied before their B.
MAPS_APART = 8
# Two tensors count as multiples of each other from this cosine on, which allows for bfloat16.
LEAST_COSINE = 0.999


class Adapter(NamedTuple):
    """The names of the two weights of an adapter, whose product B·A is added to a frozen layer."""

    down: str  # A
    up: str  # B

    @property
    def host(self) -> str:
        """The path of the adapted layer, which is the innermost module around both weights."""
        return ".".join(self.down.split(".")[: self._depth])

    @property
    def _depth(self) -> int:
        pairs = zip(self.down.split("."), self.up.split("."), strict=False)
        return next(depth for depth, (down, up) in enumerate(pairs) if down != up)

    def successor(self, down: str) -> "Adapter | None":
        """Return the adapter on the same layer whose A is `down`, or None if it is not such an A.

        If this A is `q.lora_A.first.weight`, then `q.lora_A.second.weight` is such an A, and its B
        is `q.lora_B.second.weight`. Names must decide, as no pass has shown the new adapter yet.
        """
        own_down, own_up, parts = (name.split(".") for name in (*self, down))
        if down == self.down:
            return self
        if not len(own_down) == len(own_up) == len(parts):
            return None
        changed = [index for index, part in enumerate(parts) if part != own_down[index]]
        index = changed[0]
        is_label = self._depth < index < len(parts) - 1 and own_down[index] == own_up[index]
        if len(changed) > 1 or not is_label:
            return None
        return Adapter(down, ".".join([*own_up[:index], parts[index], *own_up[index + 1 :]]))


class UnsupportedAdapter(ValueError):
    """The gradients of this model do not show how its trainable weights change its outputs."""


@torch.enable_grad()
def find_adapters(
    model: nn.Module,
    tensors: Mapping[str, Tensor],
    usage: Watch,
    sample: Sequence[Examples],
    may_be_empty: bool,
) -> list[Adapter]:
    """Return the model's adapters, or raise UnsupportedAdapter if its gradients would mislead.

    Args:
        model: The model, in evaluation mode.
        tensors: The trainable weights to protect.
        usage: How the model uses each weight on `sample`.
        sample: Batches of the task.
        may_be_empty: Whether the guard can protect a LoRA adapter whose product is still zero. Such
            a guard also holds still whatever is no linear map.
    """
    maps = _linear_maps(tensors, usage)
    zeros = [
        name
        for name, each in tensors.items()
        if name in usage.uses and not name.endswith("bias") and not each.any()
    ]
    trains_whole = all(each.requires_grad for each in model.parameters())
    if trains_whole and not zeros:  # Two maps in a row are then a bottleneck, and no adapter.
        return []
    zero_maps = [name for name in zeros if name in maps]
    with _randomised([tensors[name] for name in zero_maps]):
        adapters = _find_pairs(model, maps, sample)
    in_adapters = {name for adapter in adapters for name in adapter}
    if trains_whole:  # Any other zeros belong to an ordinary layer that starts at zero.
        zeros = [name for name in zeros if name in in_adapters]
    elif may_be_empty and adapters:
        # The other zeros are held, which is safe, and the model has something else to learn with.
        zeros = zero_maps
    protectable = in_adapters if may_be_empty else set()
    others = {name: each for name, each in tensors.items() if name not in protectable}
    zeros = [name for name in zeros if name not in protectable]
    if hidden := _hidden_weights(model, others, zeros, sample[0]):
        advice = "KFOGD and GPM protect a new LoRA adapter."
        if may_be_empty:
            advice = "A new adapter must be plain LoRA on linear maps or convolutions."
        raise UnsupportedAdapter(
            f"{hidden[0]} has no effect while weights such as {zeros[0]} are zero, as in a new "
            f"adapter, so the old tasks do not show how it may change. {advice}"
        )
    return adapters


def _linear_maps(tensors: Mapping[str, Tensor], usage: Watch) -> dict[str, Layer]:
    """Return the weights that serve as one linear map and nothing else, without their biases."""
    maps = {}
    for name in tensors:
        wiring, *others = usage.uses.get(name) or [None]
        if wiring and wiring.weight == name and not others:
            maps[name] = Layer(wiring, [tensors[name]])
    return maps


def _find_pairs(
    model: nn.Module, maps: Mapping[str, Layer], sample: Sequence[Examples]
) -> list[Adapter]:
    """Return the pairs A and B. It runs batches until it has seen each map that could be an A."""
    widths = {layer.weight.numel() // layer.outputs for layer in maps.values()}
    unseen = {n for n, each in maps.items() if not each.has_bias and each.outputs in widths}
    adapters: list[Adapter] = []
    for examples in sample:
        if not unseen:
            break
        with Watch({name: layer.weight for name, layer in maps.items()}) as watch:
            logits = _few(examples).logits(model)
        deltas = _output_gradients(logits, watch.calls)
        order = list(watch.calls)
        paired = {name for adapter in adapters for name in adapter}
        for position, down in enumerate(order):
            for up in order[position + 1 :][:MAPS_APART]:
                is_candidate = down in unseen and paired.isdisjoint((down, up))
                if is_candidate and _only_feeds(maps[down], maps[up], watch.calls, deltas):
                    adapters.append(Adapter(down, up))
                    paired |= {down, up}
        unseen -= set(order)
    return adapters


def _hidden_weights(
    model: nn.Module, tensors: Mapping[str, Tensor], zeros: Collection[str], examples: Examples
) -> list[str]:
    """Return the tensors that get no gradient now, but will once the `zeros` have been trained."""

    def without_gradient() -> list[str]:
        logits = _few(examples).logits(model)
        gradients = torch.autograd.grad(
            logits, [*tensors.values()], _noise(logits), allow_unused=True
        )
        found = zip(tensors, gradients, strict=True)
        return [name for name, grad in found if grad is not None and not grad.to_dense().any()]

    zero_now = without_gradient() if zeros else []
    if not zero_now:
        return []
    with _randomised([tensors[name] for name in zeros]):
        still_zero = without_gradient()
    return [name for name in zero_now if name not in still_zero]


def _only_feeds(
    down: Layer, up: Layer, calls: Mapping[str, list[Call]], deltas: Mapping[int, Tensor | None]
) -> bool:
    """Return whether the output of `down` is the input of `up`, and goes nowhere else."""
    down, up = (Layer(each.wiring._replace(bias=None), each.parameters) for each in (down, up))
    if down.outputs != up.width or len(calls[down.name]) != len(calls[up.name]):
        return False
    has_gradient = set()
    for first, second in zip(calls[down.name], calls[up.name], strict=True):
        if not _are_multiples(_first_rows(down, first) @ down.matrix().T, _first_rows(up, second)):
            return False
        before, after = deltas.get(id(first)), deltas.get(id(second))
        has_gradient.add(after is not None)
        if before is not None:
            if after is None:
                return False
            if first.window:
                before, after = before.movedim(1, -1), after.movedim(1, -1)
            through_up = after.reshape(-1, up.outputs).to(matrix := up.matrix()) @ matrix
            if not _are_multiples(before.reshape(-1, down.outputs), through_up):
                return False
    if len(has_gradient) > 1:
        raise UnsupportedAdapter(
            f"The model also uses {down.name} and {up.name} outside of its gradient, as DoRA does "
            "for its norms, so a guard cannot tell how they change the outputs. Use plain LoRA."
        )
    return True


def _first_rows(layer: Layer, call: Call) -> Tensor:
    """Return a call's input rows. For a convolution, the patches of one image are enough."""
    return layer.rows(replace(call, inputs=call.inputs[:1]) if call.window else call)


def _are_multiples(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    first, second = (each.flatten().cpu().double() for each in (first, second))
    lengths = first.norm(), second.norm()
    if not all(lengths):
        return not any(lengths)
    return bool((first @ second).abs() >= LEAST_COSINE * lengths[0] * lengths[1])


def _output_gradients(logits: Tensor, calls: Mapping[str, list[Call]]) -> dict[int, Tensor | None]:
    """Return the gradient at the output of each call, by the call's id."""
    edges = {id(call): call.output for each in calls.values() for call in each if call.output}
    if not (edges and logits.requires_grad):
        return {}
    found = torch.autograd.grad(logits, [*edges.values()], _noise(logits), allow_unused=True)
    return dict(zip(edges, found, strict=True))


def _few(examples: Examples) -> Examples:
    return examples.split(8)[0]


def _noise(like: Tensor) -> Tensor:
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like)


@contextmanager
def _randomised(zeros: Sequence[Tensor]) -> Iterator[None]:
    """Give these tensors of zeros small random values, as training would, and then zeros again."""
    try:
        for tensor in zeros:
            tensor.data.copy_(0.01 * _noise(tensor))
        yield
    finally:
        for tensor in zeros:
            tensor.data.zero_()
