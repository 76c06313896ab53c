"""The command `cl-report`, which makes tables, figures and verdicts from finished runs."""

import argparse
import io
import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cl_runner.errors import UserError
from cl_runner.report.document import Choices, Section
from cl_runner.report.groups import Group, group_runs
from cl_runner.report.measures import MEASURES
from cl_runner.report.naming import counted
from cl_runner.report.papers.beyond import BEYOND, compare_beyond, compare_extra_methods
from cl_runner.report.papers.items import published_items
from cl_runner.report.papers.verdicts import (
    Comparison,
    Verdict,
    compare,
    counted_cells,
    misses,
    verdicts_by_cell,
)
from cl_runner.report.render.text import as_text, wrapped
from cl_runner.report.render.writing import PAGE, write_report
from cl_runner.report.sections import build_sections
from cl_runner.report.sweeps.tables import SEARCH_COLUMNS
from cl_runner.report.tables import printable
from cl_runner.runs import packs
from cl_runner.runs.reading import Problem, divergences, read_runs
from cl_runner.runs.versions import successors

_MOST_ROWS_PRINTED = 30
_REFERENCE = """\
files:
  index.html       Everything, with the commands that repeat the runs. It holds
                   its pictures up to 2 MB, and links the rest.
  report.md        All tables. Past 100 kB, it leaves single tasks and tuning
                   to index.html, and says so.
  report.txt       All tables, as plain text.
  report.tex       All tables and figures. Run pdflatex on it in that folder.
  tables/NAME.*    Each table as .md, .tex and unrounded .csv. LaTeX needs
                   booktabs, graphicx and T1 fonts.
  figures/NAME.*   Each figure as .png and .pdf.
  runs.csv         A row for each run, with its metrics and settings.

  A report replaces only files that an earlier one wrote and nobody has edited.
  Paste its commands in the folder from which you made the runs. They leave out
  output_dir, data_dir, the device and the launcher, and a pack shortens paths.

metrics:
  average_accuracy    The mean over tasks, after the last one.
  overall_accuracy    The share of all test examples that are right.
  learned_accuracy    The mean of each task's accuracy just after it was learned.
  forgetting          The mean fall from each earlier task's best accuracy.
  backward_transfer   Each earlier task's mean change since it was learned.
  logit_drift         The root mean square change of an earlier task's scores
                      since it was learned, averaged over those tasks.
  training_seconds    The run's time, less loading and evaluation.
  state_bytes         The size of the method's state.
  parameters          The size of the model.
  higher_order_error  The square of the CF-OGD paper's Eq. 25. With _of_root, it
                      is taken on the root of the drift.

reading a table:
  A row is a mean over seeds, and over listed orders of the same classes or
  tasks. Runs of different code or data are never averaged, and runs with
  tune=true never enter a test table or a verdict. Bold, or * in the terminal,
  marks a lead over every rival on the same model and data that passes Welch's
  one-sided test at 95%. One seed never wins, and joint does not compete.

figures that show where the accuracy went:
  NAME_per_task    A low dash is a task that was never learned. A bar far below
                   its dash is a task that was forgotten.
  NAME_confusion   A bright last column means that the newest classes take all.
  NAME_passed      Near 0, a projected layer has no room left to learn.

exit status:
  0 on success, 1 if --check finds a new miss, and 2 on bad input.
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `cl-report`, and return its exit status.

    The status is 0 on success, 1 if `--check` finds a new figure below a paper's, and 2 on bad
    input.

    Args:
        arguments: The command line without the program's name. None takes it from `sys.argv`.

    Example:
        status = main(["outputs/reference", "--only", "cfogd_table2", "--out", "table2"])
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        return _run(options, shlex.join(["cl-report", *arguments]))
    except UserError as error:
        message = str(error)
    except BrokenPipeError:
        return 141  # A shell gives this status for SIGPIPE.
    except OSError as error:
        message = f"cannot write {error.filename or 'the report'}: {error.strerror}"
    print(f"cl-report: {printable(message)}", file=sys.stderr)
    return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "cl-report",
        description="Tables, figures and verdicts from finished runs.",
        epilog=_REFERENCE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="folders of runs, searched at any depth, or packs (files made by --pack)",
    )
    add("--out", type=Path, metavar="DIR", help="where the report goes (default: DIR/report)")
    add(
        "--check",
        action="store_true",
        help="exit with 1 if a figure is below a paper's and is not a known miss",
    )
    add(
        "--only",
        choices=[*published_items(), BEYOND],
        metavar="ITEM",
        help="keep only the runs of one published table or figure, such as cfogd_table2 or beyond",
    )
    add(
        "--metric",
        choices=MEASURES,
        default="average_accuracy",
        metavar="NAME",
        help="the metric of charts, differences and tuning: %(choices)s (default: the first)",
    )
    add(
        "--columns",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="A,B",
        help="the columns of a sweep's table: metrics, config keys, trials and chosen",
    )
    add("--heatmap", nargs=2, metavar="KEY", help="the config keys of a heatmap's rows and columns")
    add("--deviations", action="store_true", help="print the deviation over seeds in heatmaps")
    add("--against", metavar="METHOD", help="the baseline of paired differences (default: sgd)")
    add(
        "--no-figures",
        action="store_true",
        help="write the tables alone, which is faster, and leave earlier figures in place",
    )
    add(
        "--pack",
        type=Path,
        metavar="FILE",
        help=f"add the runs to the file NAME{packs.SUFFIX}, and write no report",
    )
    return parser


def _run(options: argparse.Namespace, command: str) -> int:
    runs, problems = read_runs(options.sources)
    where = ", ".join(map(str, options.sources))
    if not runs and not problems:
        raise UserError(f"no runs in {where}. Name the output_dir of cl-runner, or a pack.")
    groups = group_runs(runs)
    by_key = {group.runs[0].group_key: group for group in groups}
    outdated = {by_key[old]: by_key[new] for old, new in successors(runs).items()}
    if options.only:
        groups = _groups_of_item(groups, options.only)
        if not groups:
            raise UserError(f"no finished run in {where} belongs to {options.only}.")
    outdated = {group: outdated[group] for group in groups if group in outdated}
    current = [group for group in groups if group not in outdated]
    comparisons = [each for each in compare(current) if options.only in (None, each.cell.item)]
    runs = [run for group in groups for run in group.runs]
    if options.pack:
        for problem in problems:
            print(printable(f"Not packed, {problem.kind}: {problem.origin} ({problem.reason})"))
        added = packs.add_to_pack(options.pack, runs)
        print(printable(f"Runs added to {options.pack}: {added} of {len(runs)}."))
    else:
        _report(options, command, current, outdated, comparisons, problems + divergences(runs))
    return _check(comparisons) if options.check else 0


def _groups_of_item(groups: list[Group], item: str) -> list[Group]:
    if item == BEYOND:
        kept = compare_beyond(groups)
    else:
        kept = [each for each in compare(groups) if each.cell.item == item]
        kept += compare_extra_methods(published_items()[item], groups)
    return list(dict.fromkeys(each.group for each in kept))


def _report(
    options: argparse.Namespace,
    command: str,
    current: list[Group],
    outdated: dict[Group, Group],
    comparisons: list[Comparison],
    problems: list[Problem],
) -> None:
    figures = not options.no_figures
    _check_columns(options.columns or [], current)
    choices = Choices(options.metric, options.against, options.heatmap, options.only, figures)
    choices = replace(choices, columns=options.columns, deviations=options.deviations)
    sections = build_sections(current, outdated, comparisons, problems, choices)
    first = options.sources[0]
    folder = options.out or (first if first.is_dir() else first.parent) / "report"
    finished = counted(sum(len(group.done) for group in current), "finished run")
    notes = [f"This report covers {finished} of {counted(len(current), 'setting')}."]
    if outdated:
        notes.append(f"It sets aside {counted(len(outdated), 'earlier version')} of them.")
    if problems:
        notes.append(
            f"It leaves out {counted(len(problems), 'unfinished, diverged or damaged run')}."
        )
    intro = Section("", "Continual learning report", notes=notes, commands=[command])
    write_report(folder, intro, sections, current, list(outdated), figures)
    # Printing comes last, so that the files exist even if `head` closes the pipe early.
    for section in sections:
        if section.brief:
            _print_section(section, in_full=bool(options.only))
    print(printable(f"Full report: {folder / PAGE}"))


def _print_section(section: Section, in_full: bool) -> None:
    for paragraph in section.summary:
        print(*wrapped(paragraph), "", sep="\n")
    for table in section.brief:
        if not in_full and (hidden := len(table.rows[_MOST_ROWS_PRINTED:])):
            notes = [f"The full report has {hidden} more of these rows.", *table.notes]
            table = replace(table, rows=table.rows[:_MOST_ROWS_PRINTED], notes=notes)
        print(as_text(table))


def _check_columns(columns: list[str], groups: list[Group]) -> None:
    names = [*MEASURES, *SEARCH_COLUMNS]
    for column in columns:
        if column not in names and not any(column in group.settings for group in groups):
            raise UserError(
                f"--columns: there is no column {column!r}. Choose from {', '.join(names)}, or "
                "name a setting of the runs, such as train.lr."
            )


def _check(comparisons: list[Comparison]) -> int:
    """Print the verdicts, and return 1 if known_misses.yaml does not cover every miss."""
    by_cell = verdicts_by_cell(comparisons)
    verdicts = Counter(by_cell[cell] for cell in counted_cells(by_cell))
    new = [each for each in misses(comparisons) if not each.known_cause]
    for each in new:
        assert each.ours and each.cell.published
        figures = f"{each.ours.mean:.2f} against {each.cell.published.mean:.2f}"
        print(f"Below: {each.cell.item}, {each.cell.title}, {each.cell.method}: {figures}")
    counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in Verdict)
    print(f"Check: {counts} (single tasks are not counted). New misses: {len(new)}.")
    return 1 if new else 0
