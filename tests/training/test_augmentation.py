import pytest
import torch
import torch.nn.functional as F

from cl_runner.errors import UserError
from cl_runner.training.augmentation import Augmentation, CropFlip
from tests.released import cases
from tests.support import built, learn

DATA = [*cases.DATA.split(), f"dataset.path={cases.DIGITS}"]
AUGMENTED = [*DATA, *cases.CLASSES.split(), "augment=crop_flip", "augment.padding=2"]


def is_among(x, rows):
    """For each example of x, whether it equals one of `rows`."""
    return torch.cdist(x.flatten(1), rows.flatten(1), p=1).amin(1) < 1e-3


def test_each_example_gets_its_own_crop_and_flip_with_black_around_it():
    pixels, mean, std = torch.rand(3, 8, 8), torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 0.5
    x, state = ((pixels - mean) / std).expand(300, -1, -1, -1), torch.get_rng_state()
    found = Augmentation(CropFlip(padding=None), mean, std)(x, seed=0)
    padded = (F.pad(pixels, [1] * 4) - mean) / std
    crops = [padded[:, top : top + 8, left : left + 8] for top in range(3) for left in range(3)]
    possible = torch.stack([*crops, *(each.flip(2) for each in crops)])
    assert is_among(found, possible).all() and is_among(possible, found).all()
    assert torch.equal(torch.get_rng_state(), state)


def training_inputs(method, task):
    seen = []
    with method.model.register_forward_pre_hook(
        lambda model, inputs: seen.append(inputs[0]) if model.training else None
    ):
        learn(method, task)
    return seen


@pytest.mark.parametrize(
    "words",
    ["er", "mir", "aser", "gss", "agem", "agem method.memory=reservoir", "icarl", "gdumb"],
)
def test_a_memory_keeps_the_originals_and_replays_them_augmented(words):
    extra = ["method.epochs=2", "method.cutmix=0"] if words == "gdumb" else []
    overrides = [*AUGMENTED, *f"method={words}".split(), "method.buffer_size=20", *extra]
    scenario, method = built(*overrides)
    learn(method, scenario.task(0))
    stored = method.memory.contents()[0].clone()
    assert len(stored) and is_among(stored, scenario.task(0).x).all()

    seen = torch.cat(training_inputs(method, scenario.task(1)))
    padded = F.pad(stored, [2] * 4, value=-0.5)  # black, normalised
    crops = torch.cat([padded[..., i : i + 8, j : j + 8] for i in range(5) for j in range(5)])
    replayed = seen[is_among(seen, torch.cat([crops, crops.flip(3)]))]
    assert len(replayed) >= 15
    assert is_among(replayed, stored).float().mean() < 0.25  # 1 draw in 50 changes nothing


def test_two_methods_at_one_seed_meet_the_same_augmented_batches():
    def incoming(name):
        scenario, method = built(*AUGMENTED, f"method={name}")
        learn(method, scenario.task(0))
        return torch.cat([x[:16] for x in training_inputs(method, scenario.task(1))])

    assert torch.equal(incoming("sgd"), incoming("er"))


def test_a_teacher_answers_on_the_augmented_batch():
    scenario, method = built(*AUGMENTED, "method=lwf", "train.lr=1e-12")
    learn(method, scenario.task(0))
    step, gaps = method.step, []

    def comparing(batch):
        assert not torch.equal(batch.x, batch.original)
        gaps.append((method.teacher(batch) - method.model(batch.x)).abs().max())
        return step(batch)

    method.step = comparing
    learn(method, scenario.task(1))
    assert max(gaps) < 1e-6


def test_crop_flip_is_refused_on_features(tmp_path):
    data = torch.randn(40, 5), torch.arange(40) % 4
    torch.save({"train": data, "test": data}, tmp_path / "features.pt")
    with pytest.raises(UserError, match=r"shape \(5,\): it needs images"):
        built("dataset=arrays", f"dataset.path={tmp_path}/features.pt", "augment=crop_flip")
