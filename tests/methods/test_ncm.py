import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cl_runner.projection.vectors import flat
from tests.support import built, learn, run


@pytest.mark.parametrize("words", [[], ["model.depth=1", "model.width=20"]])
def test_scores_are_cosines_to_the_means_of_frozen_features(words, digits):
    scenario, method = built(*digits, "method=ncm", "scenario=class_il", *words)
    tasks, before = [scenario.task(0), scenario.task(1)], flat(method.model.parameters())
    for task in tasks:
        learn(method, task)
    features = torch.cat(
        [torch.nn.Sequential(*method.model.encoder)[:-1](task.x) for task in tasks]
    ).double()
    assert features.shape[1] == (20 if words else 196)
    y = torch.cat([task.y for task in tasks])
    means = torch.stack([features[y == label].mean(0) for label in range(4)])
    scores = method.predict(tasks[0].x, None)
    assert_close(scores[:, :4], F.cosine_similarity(features[:200, None], means, dim=2).float())
    assert scores[:, 4:].max() < -1
    assert torch.equal(flat(method.model.parameters()), before)


def test_the_order_and_sizes_of_the_tasks_do_not_matter(digits, tmp_path):
    words = [*digits, "method=ncm", "scenario=class_il", "dataset.normalize=false"]
    whole = run(tmp_path, *words, "scenario.classes_per_task=6")
    apart = run(
        tmp_path, *words, "scenario.classes_per_task=1", "scenario.class_order=[5,4,3,2,1,0]"
    )
    assert sum(apart.matrix[-1]) / 6 == pytest.approx(whole.matrix[0][0])
