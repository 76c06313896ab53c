"""A method's accuracy on a task, and how far its scores there have moved since it was learned."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from cl_runner.errors import Diverged
from cl_runner.methods.base import Method
from cl_runner.models.parts import inference_batches
from cl_runner.scenarios import Scenario

EXAMPLES_FOR_DRIFT = 200


def accuracy(method: Method, scenario: Scenario, index: int, after: int) -> float:
    """In percent, on task `index` once task `after` is learned."""
    return scored(method, scenario, index, after)[0]


@torch.no_grad()
def scored(method: Method, scenario: Scenario, index: int, after: int) -> tuple[float, Tensor]:
    """The accuracy, and a sample of the scores that competed when the task was learned."""
    x, y = scenario.evaluation_data(index)
    outputs = scenario.competing_outputs(index, after)
    told = index if method.is_told_task else None
    scores = torch.cat([method.predict(part, told) for part in inference_batches(x)])
    if scores[:, outputs].isnan().any():
        raise Diverged("the predictions are not numbers")
    right = int((scores[:, outputs].argmax(1) + outputs.start == y).sum())
    spacing = math.ceil(len(y) / EXAMPLES_FOR_DRIFT)
    sample = scores[::spacing, scenario.competing_outputs(index, index)]
    return 100 * right / len(y), sample.to("cpu", torch.float32, copy=True)


def logit_drift(learned: Sequence[Tensor], final: Sequence[Tensor]) -> float | None:
    """The root mean square change of an earlier task's scores, averaged over those tasks.

    None for a single task, for infinite scores, and where a checkpoint of 0.1.0 lacked the first.
    """
    if len(final) < 2 or len(learned) != len(final):
        return None
    changes = [now - then.cpu() for then, now in zip(learned[:-1], final, strict=False)]
    drift = fmean(float(each.double().square().mean().sqrt()) for each in changes)
    return drift if math.isfinite(drift) else None
