"""Draws learning against forgetting and writes the tables, from whatever runs have finished."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matplotlib.figure import Figure

from scripts.language_models import plan, records
from scripts.language_models.facts import ORDINARY_QUESTIONS
from scripts.language_models.measuring import share_right
from scripts.language_models.plan import Choice, Figures
from scripts.language_models.problems import Problem
from scripts.language_models.ways import WAYS

GOAL_OF_RATIO = {"guarded": 1 / 5, "guarded_lora": 1 / 2}
GOAL_OF_EARLIER = 0.05  # nats
TITLES = {
    "learned": "Learned",
    "forgot": "Rise in loss on Wikipedia",
    "kl": "KL to the original",
    "forgot_earlier": "Largest rise on an earlier text",
    "right": "Ordinary questions right, with no system turn",
    "chat_right": "Ordinary questions right, with the usual system turn",
}

Seeds = list[Mapping[str, Any]]  # the test figures of one way, for each of its seeds


def write(problems: Sequence[Problem], results: Path) -> list[Path]:
    """Write a chart for each problem that has a run, and one page of tables. Return the files."""
    files, lines = [], []
    for problem in problems:
        if figures := records.figures_of(records.read(results, problem)):
            files.append(results / f"{problem.name}.png")
            chart(problem, figures).savefig(files[-1], dpi=110)
            lines += section(problem, figures)
    if lines:
        files.append(results / "results.md")
        intro = (
            "Rates were chosen on validation text, at one seed. The figures are from test text and "
            "new seeds, as mean ± standard deviation. Losses are in nats a token. The seeds vary "
            "the order of the data and LoRA's initial values, and share the model's own samples."
        )
        page = ["# Learning against forgetting in language models", "", intro, "", *lines]
        files[-1].write_text("\n".join(page), encoding="utf-8")
    return files


def tested(problem: Problem, figures: Figures) -> dict[str, Seeds]:
    """Return the test figures at the chosen rates. A way of which a seed diverged has none."""
    runs = [run for run in plan.planned(problem, figures) if run.split == "test" and run in figures]
    seeds = {way: [figures[run] for run in runs if run.way == way] for way in WAYS}
    return {
        way: [each for each in found if each]
        for way, found in seeds.items()
        if found and all(found)
    }


def chart(problem: Problem, figures: Figures) -> Figure:
    """Return a panel for each measure of forgetting, with a curve over the rate for each way."""
    measures = list(dict.fromkeys([problem.forgetting, "forgot", "kl"]))
    figure = Figure(figsize=(5 * len(measures), 5.2), layout="constrained")
    panels = figure.subplots(1, len(measures), sharey=True)
    tests = tested(problem, figures)
    for panel, measure in zip(panels, measures, strict=True):
        for number, way in enumerate(WAYS.values()):
            runs = sorted(
                run for run in figures if (run.way, run.split) == (way.name, "validation")
            )
            # One run that wrecked the model would flatten all the curves. The table names it.
            curve = [found for run in runs if (found := figures[run]) and found["learned"] >= 0]
            style = {"color": f"C{number}", "linewidth": 2.5 if way.is_guarded else 1.2}
            points = [each[measure] for each in curve], [each["learned"] for each in curve]
            panel.plot(*points, "o--" if way.adapter else "o-", ms=4, label=way.label, **style)
            if seeds := tests.get(way.name):
                mean = _mean(seeds, measure), _mean(seeds, "learned")
                panel.plot(*mean, "*", ms=13, mec="black", mew=0.5, **style)
        panel.set_xscale("symlog", linthresh=0.01)
        panel.set_xlabel(f"{TITLES[measure]} (nats a token)")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Rise in exact recall" if problem.is_facts else "Fall in loss (nats)")
    figure.suptitle(
        f"{problem.name}, on {problem.model}. Up and left is better.\n"
        "Curves: validation text, one seed. Stars: test text, mean of the seeds at the chosen rate."
    )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def section(problem: Problem, figures: Figures) -> list[str]:
    """Return the lines of a problem's tables."""
    choices, tests = plan.choose(problem, figures), tested(problem, figures)
    measures = list(dict.fromkeys(["learned", problem.forgetting, "forgot", "kl"]))
    if problem.is_facts:
        measures += ["right", "chat_right"]
    rows = []
    for way, choice in choices.items():
        seeds = tests.get(way, [])
        cells = [_mean_and_spread(seeds, measure) for measure in measures]
        wrecked = ", ".join(f"{point.rate:g}" for point in choice.curve if point.learned < 0)
        notes = {
            f"got worse or diverged at the rate {wrecked}, which the chart leaves out": wrecked,
            "learns too little at every rate": choice.falls_short,
            "best at an edge of its grid": plan.widening(problem, choice),
            "diverged in a test run": any(
                found is None for run, found in figures.items() if run.way == way and run.seed
            ),
        }
        note = "; ".join(text for text, applies in notes.items() if applies)
        rate = f"{choice.chosen.rate:g}"
        rows.append([WAYS[way].label, len(choice.curve), rate, len(seeds), *cells, note])
    header = ["Way", "Rates tried", "Chosen rate", "Seeds", *map(TITLES.get, measures), "Note"]
    lines = [f"## {problem.name}", "", f"![Learning against forgetting]({problem.name}.png)", ""]
    if plan.planned(problem, figures)[-1].split != "test":
        lines += ["Tuning has not ended, so the chosen rates may change.", ""]
    lines += _table(header, rows)
    if tests:
        lines += [*(f"- {line}" for line in verdicts(problem, choices, tests)), ""]
        if problem.is_facts:
            lines += _answers(tests, "answers", "Asked with no system turn, as the facts were")
            lines += _answers(tests, "chat_answers", "Asked with the usual system turn")
    return lines


def verdicts(problem: Problem, choices: Mapping[str, Choice], tests: dict[str, Seeds]) -> list[str]:
    """Set each guarded way's test figures against its goal, and name the rivals that beat it."""
    lines, measure = [], problem.forgetting
    for way, rival in plan.comparisons(choices).items():
        if way not in tests or rival not in tests:
            continue
        ours, theirs = tests[way], tests[rival]
        learned, forgot = _mean(ours, "learned"), _mean(ours, measure)
        if measure == "forgot_earlier":
            goal, limit = f"{GOAL_OF_EARLIER} nats on each earlier text", GOAL_OF_EARLIER
        else:
            goal = f"a ratio of {GOAL_OF_RATIO[way]} in the rise in loss"
            limit = GOAL_OF_RATIO[way] * max(_mean(theirs, measure), 0)
        if choices[way].falls_short or learned < _mean(theirs, "learned") - problem.slack:
            verdict = "missed, as it learns less"
        else:
            verdict = "met" if forgot <= limit else "missed"
        lines.append(
            f"**{WAYS[way].label}** (seeds: {len(ours)}) against **{WAYS[rival].label}** (seeds: "
            f"{len(theirs)}): it learned {learned:.3f} against {_mean(theirs, 'learned'):.3f}, "
            f"forgot {_ratio(ours, theirs, measure)}, with a KL of {_ratio(ours, theirs, 'kl')}. "
            f"The goal of at most {goal} is {verdict}."
        )
        lines += [
            f"**{WAYS[other].label}** forgot less than **{WAYS[way].label}**, and learned as much."
            for other, seeds in tests.items()
            if not WAYS[other].is_guarded
            and _mean(seeds, measure) < forgot
            and _mean(seeds, "learned") >= learned - problem.slack
        ]
    return lines


def _answers(tests: dict[str, Seeds], figure: str, title: str) -> list[str]:
    """Return a table of the ordinary questions' answers, before and after each way's first seed."""
    columns = {"Before": next(iter(tests.values()))[0][f"{figure}_before"]}
    columns |= {WAYS[way].label: seeds[0][figure] for way, seeds in tests.items()}
    rows = [
        [question, *(_as_code(answers[index]) for answers in columns.values())]
        for index, question in enumerate(ORDINARY_QUESTIONS)
    ]
    rows.append(["Share right", *(f"{share_right(each):.2f}" for each in columns.values())])
    return _table([f"{title} (first seed)", *columns], rows)


def _as_code(answer: str) -> str:
    """Quote what a model wrote, so that none of it is read as Markdown or HTML."""
    quoted = json.dumps(answer, ensure_ascii=False).replace("`", "'").replace("|", r"\|")
    return f"`{quoted}`"


def _table(header: Sequence[Any], rows: Sequence[Sequence[Any]]) -> list[str]:
    lines = [header, ["---"] * len(header), *rows]
    return [*(f"| {' | '.join(map(str, line))} |" for line in lines), ""]


def _mean(seeds: Seeds, measure: str) -> float:
    return fmean(each[measure] for each in seeds)


def _mean_and_spread(seeds: Seeds, measure: str) -> str:
    if not seeds:
        return ""
    spread = f" ± {stdev(each[measure] for each in seeds):.3f}" if len(seeds) > 1 else ""
    return f"{_mean(seeds, measure):.3f}{spread}"


def _ratio(ours: Seeds, theirs: Seeds, measure: str) -> str:
    own, other = _mean(ours, measure), _mean(theirs, measure)
    ratio = f"a ratio of {own / other:.2f}" if other > 0 else "no ratio"
    return f"{own:.3f} against {other:.3f} ({ratio})"
