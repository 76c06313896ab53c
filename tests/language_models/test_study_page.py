"""The figures of the language-model study in the manual and the README are those of its records."""

from statistics import fmean, stdev

import pytest

from scripts.language_models import plan, records, report
from scripts.language_models.measuring import share_right
from scripts.language_models.problems import PROBLEMS
from scripts.language_models.ways import WAYS
from tests.support import ROOT

PYTHON = PROBLEMS[0]
RESULTS = ROOT / "outputs" / "reference" / "language_models"
FIGURES = {problem: records.figures_of(records.read(RESULTS, problem)) for problem in PROBLEMS}
TESTED = {problem: report.tested(problem, FIGURES[problem]) for problem in PROBLEMS}
MANUAL = (ROOT / "docs" / "language-models.md").read_text(encoding="utf-8")
COLUMNS = {
    "python": ("learned", "forgot", "kl"),
    "facts": ("learned", "forgot", "kl", "chat_right"),
    "sequence": ("learned", "forgot_earlier", "forgot", "kl"),
}
each_problem = pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)


def shown(values):
    spread = f" ± {stdev(values):.3f}" if len(values) > 1 else ""
    return f"{fmean(values):.3f}{spread}".replace("-", "\N{MINUS SIGN}")


@each_problem
def test_the_manual_has_the_row_of_every_way(problem):
    choices = plan.choose(problem, FIGURES[problem])
    for name, way in WAYS.items():
        seeds = TESTED[problem][name]
        cells = [shown([each[column] for each in seeds]) for column in COLUMNS[problem.name]]
        row = [way.label, f"{choices[name].chosen.rate:g}", str(len(seeds)), *cells]
        assert f"| {' | '.join(row)} |" in MANUAL


def test_the_manual_gives_the_ordinary_answers_from_before_the_facts():
    before = TESTED[PROBLEMS[1]]["guarded"][0]["chat_answers_before"]
    assert f"Before fine-tuning, that share is {share_right(before):.2f}." in MANUAL


def test_the_readme_gives_the_forgetting_of_the_guard_and_its_rivals():
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    phrases = {"plain": "under plain", "replay_half": "with replay", "guarded": "with the guard"}
    for way, phrase in phrases.items():
        mean = fmean(each["forgot"] for each in TESTED[PYTHON][way])
        assert f"{mean:z.2f} {phrase}" in readme, way


@each_problem
def test_the_studys_own_page_is_up_to_date(problem):
    page = (RESULTS / "results.md").read_text(encoding="utf-8")
    assert "\n".join(report.section(problem, FIGURES[problem])) in page
