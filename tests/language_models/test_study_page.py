"""The figures of the language-model study in the manual and the README are those of its records."""

from statistics import fmean, stdev

from scripts.language_models import plan, records, report
from scripts.language_models.problems import PROBLEMS
from scripts.language_models.ways import WAYS
from tests.support import ROOT

PYTHON = PROBLEMS[0]
RESULTS = ROOT / "outputs" / "reference" / "language_models"
FIGURES = records.figures_of(records.read(RESULTS, PYTHON))
TESTED = report.tested(PYTHON, FIGURES)


def shown(values):
    spread = f" ± {stdev(values):.3f}" if len(values) > 1 else ""
    return f"{fmean(values):.3f}{spread}".replace("-", "\N{MINUS SIGN}")


def test_the_manual_has_the_row_of_every_way():
    page = (ROOT / "docs" / "language-models.md").read_text(encoding="utf-8")
    for way, choice in plan.choose(PYTHON, FIGURES).items():
        seeds = TESTED[way]
        cells = [shown([each[name] for each in seeds]) for name in ("learned", "forgot", "kl")]
        row = [WAYS[way].label, f"{choice.chosen.rate:g}", str(len(seeds)), *cells]
        assert f"| {' | '.join(row)} |" in page


def test_the_readme_gives_the_forgetting_of_the_guard_and_its_rivals():
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    phrases = {"plain": "under plain", "replay_half": "with replay", "guarded": "with the guard"}
    for way, phrase in phrases.items():
        mean = fmean(each["forgot"] for each in TESTED[way])
        assert f"{mean:z.2f} {phrase}" in readme, way


def test_the_studys_own_page_is_up_to_date():
    page = (RESULTS / "results.md").read_text(encoding="utf-8")
    assert "\n".join(report.section(PYTHON, FIGURES)) in page
