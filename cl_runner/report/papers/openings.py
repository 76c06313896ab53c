"""Open a paper's part of the report with a few sentences and its headline rows.

Only the first sentences, which say what the paper is about, come from its file in published/.
The others are computed from the runs.
"""

from collections.abc import Iterator, Sequence

from cl_runner.report.document import Section
from cl_runner.report.groups import partition
from cl_runner.report.naming import counted, listed
from cl_runner.report.papers.items import Paper
from cl_runner.report.papers.tables import headline_table
from cl_runner.report.papers.verdicts import (
    Comparison,
    Verdict,
    kinds,
    misses,
    tries_to_reproduce,
    without_repeats,
)
from cl_runner.report.stats import differs_clearly

_MOST_OTHER_ROWS = 12
_VERDICT_SENTENCES = {
    Verdict.MATCHES: "Our figure matches the paper's for {}.",
    Verdict.ABOVE: "Our figure is above the paper's for {}.",
    Verdict.BELOW: "Our figure is below the paper's for {}.",
    Verdict.TOO_NOISY: "The seeds vary too much to judge {}.",
    Verdict.TOO_FEW_SEEDS: "There are too few seeds to judge {}.",
    Verdict.NOT_COMPARABLE: "Departures from the paper rule out a verdict for {}.",
}


def opening_section(paper: Paper, comparisons: Sequence[Comparison]) -> Section | None:
    """Summarise one paper's comparisons. Return None if the paper prints no value for any."""
    rows = _headline_rows(paper, comparisons)
    if not rows:
        return None
    table = headline_table(paper, rows)
    own = {problem: each for problem, each in rows if each.cell.method == paper.method}
    results = [*_verdict_sentences(list(own.items()) or rows), *_miss_sentences(comparisons)]
    paragraphs = [paper.about, " ".join(_lead_sentences(paper, rows)), " ".join(results)]
    brief = [table] if tries_to_reproduce(comparisons) else []
    summary = [paragraph for paragraph in paragraphs if paragraph]
    return Section(paper.title, table.title, [table], brief=brief, summary=summary)


def _headline_rows(paper: Paper, comparisons: Sequence[Comparison]) -> list[tuple[str, Comparison]]:
    """Return each headline cell's problem, with the setting that is closest to the paper's.

    If no headline cell has a run, the first other cells that have one stand in.
    """
    by_cell = partition((each for each in comparisons if each.verdict), lambda each: each.cell)
    closest = {cell: min(found, key=Comparison.distance) for cell, found in by_cell.items()}
    if rows := [(name, closest[cell]) for cell, name in paper.headline.items() if cell in closest]:
        return rows
    cells = {cell: item for item in paper.items for cell in item.cells if not cell.task}
    others = without_repeats(closest[cell] for cell in cells if cell in closest)[:_MOST_OTHER_ROWS]
    return [(f"{each.cell.title} ({cells[each.cell].short_title})", each) for each in others]


def _lead_sentences(paper: Paper, rows: Sequence[tuple[str, Comparison]]) -> Iterator[str]:
    """Say on which problems the paper's method leads its rival, as it does in the paper."""
    figures = {(problem, each.cell.method): each for problem, each in rows}
    findings = []
    for problem, one in rows:
        other = figures.get((problem, paper.rival))
        if one.cell.method != paper.method or not (other and one.ours and other.ours):
            continue
        assert one.cell.published and other.cell.published
        lead = one.ours.mean - other.ours.mean
        side = "ahead of" if lead > 0 else "behind" if lead < 0 else "level with"
        if min(one.ours.seeds, other.ours.seeds) == 1:
            finding = f"On a single seed, {paper.method} is {side} {paper.rival}"
        elif differs_clearly(one.ours, other.ours):
            finding = f"In these runs, {paper.method} is clearly {side} {paper.rival}"
        else:
            finding = f"The seeds' noise hides any gap between {paper.method} and {paper.rival}"
        papers_lead = one.cell.published.mean - other.cell.published.mean
        gaps = f"{lead:+z.1f} points, paper {papers_lead:+z.1f}"
        details = "; ".join([gaps, *kinds([*one.labels, *other.labels])])
        findings.append((finding, f"{problem} ({details})"))
    for finding, alike in partition(findings, lambda each: each[0]).items():
        yield f"{finding} on {listed(text for _, text in alike)}."


def _verdict_sentences(rows: Sequence[tuple[str, Comparison]]) -> Iterator[str]:
    for verdict, sentence in _VERDICT_SENTENCES.items():
        alike = (row for row in rows if row[1].verdict == verdict)
        by_method = partition(alike, lambda row: row[1].cell.method).items()
        parts = [f"{method} on {listed(name for name, _ in some)}" for method, some in by_method]
        if parts:
            yield sentence.format("; ".join(parts))


def _miss_sentences(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Sum up the misses in all of the paper's tables, since the headline rows may hold none."""
    if found := misses(comparisons):
        methods = listed(dict.fromkeys(each.cell.method for each in found))
        count = counted(len(found), "figure is", "figures are")
        yield f"Over all tables and settings, {count} below the paper's, from {methods}."
        if new := sum(not each.known_cause for each in found):
            yield f"The list of known misses lacks {new} of them."
        else:
            yield "The report's tables give what is known of each cause."
    elif any(each.verdict in (Verdict.MATCHES, Verdict.ABOVE) for each in comparisons):
        yield 'Over all tables and settings, no figure has the verdict "below".'
