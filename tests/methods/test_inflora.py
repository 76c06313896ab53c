import copy

import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call
from torch.testing import assert_close

from cl_runner.errors import UserError
from tests.support import batches_of, built, learn

SMALL = ["method=inflora", "scenario=class_il", "train.epochs=1", "train.batch_size=50"]
MLP = [*SMALL, "model.depth=2", "model.width=30", "method.rank=4"]


def test_three_tasks_are_learned_as_by_the_papers_equations(digits):
    words = ["train.lr=0.1", "train.momentum=0", "method.threshold=0.7"]
    scenario, method = built(*digits, *MLP, *words)
    model = copy.deepcopy(method.model).double().requires_grad_(False)
    head = [*model[5].requires_grad_().parameters()]
    memories = {at: torch.zeros(model[at].in_features, 0).double() for at in (1, 3)}

    def outside(at, task):
        inputs = torch.nn.Sequential(*model)[:at](task.x.double()).T
        rest = inputs - memories[at] @ memories[at].T @ inputs
        return *torch.linalg.svd(rest, full_matrices=False)[:2], inputs.square().sum()

    for t, task in enumerate(map(scenario.task, range(3))):
        down = {at: outside(at, task)[0][:, :4].T for at in memories}
        up = {at: torch.zeros(30, 4).double().requires_grad_() for at in memories}
        for x, y, _ in batches_of(method, task):
            weights = {f"{at}.weight": model[at].weight + up[at] @ down[at] for at in up}
            logits = functional_call(model, weights, x.double())[:, 2 * t : 2 * t + 2]
            slopes = torch.autograd.grad(F.cross_entropy(logits, y - 2 * t), [*up.values(), *head])
            for each, slope in zip([*up.values(), *head], slopes, strict=True):
                each.data -= 0.1 * slope
        for at in up:
            model[at].weight += up[at].detach() @ down[at]
        for at, memory in memories.items():
            u, s, energy = outside(at, task)
            left = s.square().flip(0).cumsum(0).flip(0)
            new = u[:, left > (1 - (0.7 + 0.3 * t / 3)) * energy]
            memories[at] = torch.cat([memory, new], dim=1)
        learn(method, task)
        expected = {name: each.float() for name, each in model.state_dict().items()}
        assert_close(method.model.state_dict(), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("words", [MLP, [*SMALL, "model=resnet18", "model.width=2"]])
def test_under_adamw_only_branches_outside_the_memory_and_the_tasks_own_head_move(words, digits):
    rich = ["optimizer=adamw", "train.weight_decay=0.5", "train.lr=0.01", "method.rank=2"]
    scenario, method = built(*digits, *words, *rich, "scenario.train_per_class=25")
    start = copy.deepcopy(method.model.state_dict())
    learn(method, scenario.task(0))
    before, memory = copy.deepcopy(method.model.state_dict()), method.guard.memory
    learn(method, scenario.task(1))
    head = [name for name, each in method.model.named_parameters() if len(each) == 6]
    ranks = []
    for name, after in method.model.state_dict().items():
        if name in memory:
            moved = (after - before[name]).flatten(1)
            ranks.append(int(torch.linalg.matrix_rank(moved, atol=1e-5)))
            assert (moved @ memory[name]["basis"]).norm() <= 1e-4 * moved.norm()
        elif name in head:
            has_moved = (after != before[name]).view(6, -1).any(1)
            assert has_moved.tolist() == [False, False, True, True, False, False]
        else:
            assert torch.equal(after, start[name]), name
    assert max(ranks) == 2


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("method.layers=[1,key]", "names key, but .* end in 1, 3"),
        ("scenario.classes_per_task=1", "2 or"),
    ],
)
def test_what_cannot_work_is_refused(word, message, digits):
    with pytest.raises(UserError, match=message):
        built(*digits, *MLP, word)
