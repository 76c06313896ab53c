"""predictor.pt: what a trained method needs besides its weights, so that it loads without data."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from cl_runner.basics.seeds import seeded_apart
from cl_runner.errors import UserError
from cl_runner.experiment.building import Sizes
from cl_runner.methods.base import SURROUNDINGS, Method
from cl_runner.runs import FORMAT_VERSION
from cl_runner.scenarios import Scenario
from cl_runner.training.object_graph import Capture, reinstate
from cl_runner.training.state import Unrestorable


def record_predictor(scenario: Scenario, method: Method) -> dict[str, Any]:
    carried, outside = method.carried(), (*SURROUNDINGS, type(method))
    names = carried.keys() if method.predicts_with is None else method.predicts_with
    kept = {name: carried[name] for name in names if name in carried and name != "model"}
    modules = {name: item for name, item in kept.items() if isinstance(item, nn.Module)}
    return {
        "format_version": FORMAT_VERSION,
        "sizes": asdict(Sizes.of(scenario)),
        "codec": scenario.codec.state_dict(),
        "modules": {name: module.state_dict() for name, module in modules.items()},
        "others": {
            name: Capture([item], outside).record
            for name, item in kept.items()
            if name not in modules
        },
        "scores": _repeatable_scores(method),
    }


def restore_predictor(method: Method, saved: dict[str, Any]) -> None:
    """What `learn` alone makes cannot be restored. The scores tell whether `predict` needs it."""
    for name, state in saved["modules"].items():
        if isinstance(module := getattr(method, name, None), nn.Module):
            module.load_state_dict(state)
    for name, record in saved["others"].items():
        with suppress(Unrestorable):
            reinstate(box := [getattr(method, name, None)], record, (*SURROUNDINGS, type(method)))
            setattr(method, name, box[0])
    method.eval()
    if (expected := saved["scores"]) is None:
        return
    scores = _repeatable_scores(method)
    if scores is None or not torch.allclose(scores, expected.cpu(), 0.01, 0.01, equal_nan=True):
        raise UserError(
            "The model does not predict as it did at the end of its run. Either its code has "
            "changed, or it needs something that was not saved: a model keeps its state in "
            "parameters and buffers, and a method makes its modules in __init__."
        )


@torch.no_grad()
def _repeatable_scores(method: Method) -> Tensor | None:
    """On noise, which gives none of the data away. None if `predict` draws, or fails on it."""
    setup, scores = method.setup, []
    x = torch.rand(2, *setup.input_shape, generator=setup.seeds.generator("noise")).to(setup.device)
    with suppress(Exception):  # of a user's code, and no reason to lose a finished run
        for attempt in range(2):
            with seeded_apart(setup.seeds, "noise", attempt):
                scores.append(method.predict(x, 0 if method.is_told_task else None).float().cpu())
        if torch.allclose(scores[0], scores[1], equal_nan=True):
            return scores[0]
    return None
