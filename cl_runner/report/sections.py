"""Choose a report's sections and their order."""

import difflib
from collections.abc import Mapping
from dataclasses import replace

from cl_runner.errors import UserError
from cl_runner.report.document import Choices, Section
from cl_runner.report.groups import Group
from cl_runner.report.papers.sections import paper_sections
from cl_runner.report.papers.verdicts import Comparison, tries_to_reproduce
from cl_runner.report.sweeps.diagnoses import diagnosis_sections
from cl_runner.report.sweeps.sections import sweep_sections, version_sections
from cl_runner.report.tables import Cell, Table
from cl_runner.runs.reading import Problem


def build_sections(
    groups: list[Group],
    successors: Mapping[Group, Group],
    comparisons: list[Comparison],
    problems: list[Problem],
    choices: Choices,
) -> list[Section]:
    """Build every section. The papers come first if the runs were made to reproduce one.

    `groups` ran on the current code and data. `successors` maps each outdated group to its
    current version.
    """
    _check_choices(groups, choices)
    tested = [group for group in groups if not group.tuned]
    papers = list(paper_sections(tested, comparisons, choices))
    reproduces = tries_to_reproduce(comparisons) or bool(choices.only)
    in_papers = {each.group for each in comparisons}
    sweeps = list(sweep_sections(tested, choices, folded=reproduces, in_papers=in_papers))
    tuned = [group for group in groups if group.tuned]
    sections = [
        *(papers + sweeps if reproduces else sweeps + papers),
        *diagnosis_sections(tested, folded=False),
        *sweep_sections(tuned, choices, folded=bool(tested)),
        *diagnosis_sections(tuned, folded=bool(tested)),
        *version_sections(successors, choices),
    ]
    if problems:
        rows = [[Cell(each.kind), Cell(each.origin), Cell(each.reason)] for each in problems]
        table = Table("problems", "Runs that give no figures", ["State", "Run", "Detail"], rows)
        sections.append(Section("Left out", table.title, [table], brief=[table]))
    if choices.deviations:
        sections = list(map(_with_deviations, sections))
    return sorted(sections, key=lambda section: not section.has_files)


def _with_deviations(section: Section) -> Section:
    return replace(section, charts=[replace(chart, deviations=True) for chart in section.charts])


def _check_choices(groups: list[Group], choices: Choices) -> None:
    methods = sorted({group.method for group in groups})
    if choices.against and choices.against not in methods:
        raise UserError(f"--against {choices.against}: the methods here are {', '.join(methods)}.")
    known = {key for group in groups for key in group.settings}
    keys = set(choices.heatmap or ())
    for key in sorted(keys - known):
        close = [name for name in sorted(known) if name.endswith(f".{key}")]
        close = close or difflib.get_close_matches(key, known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UserError(f"--heatmap: no run has the key {key}.{hint}")
    if keys and (len(keys) < 2 or not any(keys <= group.settings.keys() for group in groups)):
        raise UserError("--heatmap takes two different keys that one run has together.")
