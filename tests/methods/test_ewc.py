import copy

import pytest
import torch

from cl_runner.projection.vectors import flat
from tests import oracles
from tests.support import batches_of, built, learn


@pytest.mark.parametrize(
    ("fisher", "recentre"), [("per_sample", False), ("per_sample", True), ("batch_mean", False)]
)
@pytest.mark.parametrize("scenario_name", ["task_il", "class_il"])
def test_training_descends_on_the_penalised_loss(scenario_name, fisher, recentre, digits):
    settings = f"method=ewc method.fisher={fisher} method.strength=8 scenario={scenario_name}"
    settings += " method.recentre=true" * recentre
    small = "model.depth=1 model.width=10 train.epochs=2 train.lr=0.05 train.momentum=0"
    scenario, method = built(*digits, *f"{settings} {small} scenario.train_per_class=20".split())
    plain, names, terms = copy.deepcopy(method.model).double(), method.shared_parameters(), []
    optimizer, weights = torch.optim.SGD(plain.parameters(), 0.05), oracles.weights_in(plain, names)
    for task in map(scenario.task, range(3)):
        for x, y, _ in batches_of(method, task):
            loss, now = task.loss(plain(x.double()), y), oracles.vector(weights)
            if fisher == "per_sample":
                loss = loss + sum(8 / 2 * f @ (now - old).square() for f, old in terms)
            elif terms:
                penalty = sum(f @ (now - terms[-1][1]).square() for f, _ in terms) / 2
                loss = (loss + 8 * penalty) / 9
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if fisher == "per_sample":
            outputs = task.outputs if scenario_name == "task_il" else slice(None)
            diagonal = oracles.fisher(plain, names, task.x.double(), outputs)
        else:
            loss = task.loss(plain(task.x.double()), task.y)
            diagonal = oracles.vector(torch.autograd.grad(loss, weights)).square()
        terms = [(f, flat(weights)) for f, _ in terms] if recentre else terms
        terms.append((diagonal, flat(weights)))
        learn(method, task)
    assert (flat(method.model.parameters()) - flat(plain.parameters())).abs().max() < 1e-5
