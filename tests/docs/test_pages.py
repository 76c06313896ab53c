"""The code in the README and the manual works. Each page runs in order, in a folder of its own."""

import re
import socket
from pathlib import Path

import pytest

import cl_runner
from cl_runner import api
from cl_runner.projection import own_samples
from tests.docs import stand_ins
from tests.docs.reader import follow, shortened
from tests.support import ROOT

TOUR = ROOT / "docs" / "tour.md"
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {TOUR})]
FRESH_NAMES = {
    "README.md": stand_ins.language_model,
    "language-models.md": stand_ins.language_model,
    "guards.md": stand_ins.classifier,
}


def few_own_samples(model, tokenizer, num_tokens=None, **settings):
    return own_samples(model, tokenizer, 512, **settings)


@pytest.fixture(autouse=True)
def _offline_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a page downloads"))


@pytest.mark.slow
def test_the_tour_works_as_typed_and_shows_what_it_says(capfd):
    page = TOUR.read_text(encoding="utf-8")
    follow(page, as_typed=True)
    printed = capfd.readouterr().out
    assert re.search(r"`(\d+ done, .*?)`", page)[1] in printed
    assert "Only the last task is left" in printed and re.search(r"ash.+birch.+elm", printed)
    assert list(Path("outputs/runs/report/figures").glob("*heatmap*.png"))
    assert "rehearse" in Path("outputs/runs/report/index.html").read_text(encoding="utf-8")

    runs = cl_runner.load_runs("outputs/runs")
    means = runs.groupby(["method", "model.depth", "model.width"]).average_accuracy.mean()
    assert means["sgd"].idxmin() == (4, 10)
    for method in ("kf_ogd", "rehearse"):
        assert (means[method] > means["sgd"]).all(), method
    trees = cl_runner.load_runs("outputs/trees").set_index("method").average_accuracy
    assert 85 < trees["kf_ogd"] < 95


@pytest.mark.slow
@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_code_of_each_other_page_works_when_shortened(path, monkeypatch):
    monkeypatch.setattr(cl_runner, "run", lambda *words, **k: api.run(*shortened(words), **k))
    page = path.read_text(encoding="utf-8")
    if "own_samples" in page:
        for module in ("projection", "integrations"):
            monkeypatch.setattr(f"cl_runner.{module}.own_samples", few_own_samples)
    stand_ins.write_files(page)
    follow(page, fresh_names=FRESH_NAMES.get(path.name, dict))


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\ncl-runner method=sgdd\n```", "method=sgdd"),
        ("```sh\ncl-runner protocol=cfogd model.dept=2\n```", "model.dept"),
        ("```sh\ncl-runner hydra/launcher=slurm hydra.launcher.partitio=a\n```", "partitio"),
        ("```sh\ncl-report nowhere\n```", "nowhere"),
        ("```sh\nmake nothing\n```", "nothing"),
        ("```sh\npip install '.[nothing]'\n```", "nothing"),
        ("```sh\nsbatch job.sh\n```", "must learn to run"),
        ("1. Run:\n\n   ```sh\n   sbatch job.sh\n   ```", "must learn to run"),
        ("```python\nassert 1 == 2, 'it ran'\n```", "it ran"),
        ("```yaml\nkeep: 20\n```", "only output"),
        ("```\ncl-runner\n```", "only output"),
        ("```sh title\ncl-runner\n```", "not recognised"),
    ],
)
def test_a_wrong_or_unknown_block_fails(page, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(page)
