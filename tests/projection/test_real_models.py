"""Every guard on every kind of model: the old outputs move far less, and the loss still falls."""

import copy
from functools import cache, partial

import pytest
import torch

from cl_runner.projection import AOP, CFOGD, GPM, KFOGD, OGD, OWM, PCAOGD, SGP, AdamNSCL
from tests.projection.real_models import REAL_MODELS, loss_of, outputs, train

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:There is a performance drop")]

# Each with the largest share of the unguarded drift that it may leave.
GUARDS = {
    "OGD": (OGD, 0.25),
    "PCAOGD": (PCAOGD, 0.5),
    "CFOGD": (partial(CFOGD, num_directions=30, iterations=6), 0.7),
    "KFOGD": (KFOGD, 0.25),
    "OWM": (OWM, 0.5),
    "AOP": (AOP, 0.5),
    "GPM": (GPM, 0.1),
    "SGP": (SGP, 0.25),
    "AdamNSCL": (AdamNSCL, 0.25),
}


@cache
def after_first_task(make_model):
    torch.manual_seed(0)
    model, tasks = make_model()
    train(model, torch.optim.AdamW(model.parameters(), 3e-3), tasks(0), epochs=15)
    return model, tasks


@cache
def second_task(make_model, name=None):
    """The drift of the first task's logits and of its predicted ones, and the fall of the loss."""
    model, tasks = after_first_task(make_model)
    model = copy.deepcopy(model)
    torch.manual_seed(1)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4, weight_decay=0.1)
    if name:
        guard = GUARDS[name][0](model)
        guard.attach(optimizer)
        guard.consolidate(tasks(0))
        assert guard.unprotected == [] and " 0.0% free" in str(guard)
    before, loss = outputs(model, tasks(0)), loss_of(model, tasks(1)[0]).item()
    train(model, optimizer, tasks(1), epochs=6)
    moved = outputs(model, tasks(0)) - before
    predicted = moved.gather(1, before.argmax(1, keepdim=True))
    return moved.norm(), predicted.norm(), loss - loss_of(model, tasks(1)[0]).item()


@pytest.mark.parametrize("name", GUARDS)
@pytest.mark.parametrize("make_model", REAL_MODELS)
def test_old_outputs_drift_less_while_the_new_task_is_learned(make_model, name):
    guarded, free = second_task(make_model, name), second_task(make_model)
    logits = int(name in ("OGD", "PCAOGD"))  # these two protect one logit of an example
    assert guarded[logits] < GUARDS[name][1] * free[logits]
    assert guarded[2] > 0.05 * free[2] > 0
