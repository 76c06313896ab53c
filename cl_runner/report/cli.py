"""cl-report: tables, figures and verdicts from folders or packs of runs."""

import argparse
import io
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cl_runner.errors import UserError
from cl_runner.report.beyond import BEYOND, challenges
from cl_runner.report.document import Section, Table, printable
from cl_runner.report.formats import as_text
from cl_runner.report.measures import MEASURES
from cl_runner.report.papers import published_items
from cl_runner.report.records import Group, group_runs
from cl_runner.report.sections import Choices, build_sections
from cl_runner.report.verdicts import JUDGED, Comparison, Verdict, compare
from cl_runner.report.writing import PAGE, write_report
from cl_runner.runs import packs
from cl_runner.runs.reading import Problem, divergences, read_runs

_MOST_ROWS_PRINTED = 30


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 where --check finds a cell below the paper, or 2 on bad input."""
    arguments = sys.argv[1:] if arguments is None else arguments
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        return _run(options, shlex.join(["cl-report", *arguments]))
    except UserError as error:
        message = str(error)
    except BrokenPipeError:
        return 141  # as a shell reports SIGPIPE
    except OSError as error:
        message = f"cannot write {error.filename or 'the report'}: {error.strerror}"
    print(f"cl-report: {printable(message)}", file=sys.stderr)
    return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "cl-report", description="Tables, figures and verdicts from finished runs."
    )
    add = parser.add_argument
    add("sources", nargs="+", type=Path, metavar="DIR", help="folders of runs, or packs")
    add("--out", type=Path, metavar="DIR", help="where the report goes (default: DIR/report)")
    add("--check", action="store_true", help="exit with 1 if a published cell is 'below'")
    add(
        "--only",
        choices=[*published_items(), BEYOND],
        metavar="ITEM",
        help="keep the runs of one published item, such as cfogd_table2",
    )
    add(
        "--metric",
        choices=MEASURES,
        default="average_accuracy",
        metavar="NAME",
        help="for heatmaps, curves, differences and tuning: %(choices)s (default: the first)",
    )
    add("--heatmap", nargs=2, metavar="KEY", help="the config keys of a heatmap's rows and columns")
    add("--against", metavar="METHOD", help="for paired differences (default: sgd)")
    add("--no-figures", action="store_true", help="write the tables alone, which is faster")
    add("--pack", type=Path, metavar="FILE", help=f"write NAME{packs.SUFFIX}, and no report")
    return parser


def _run(options: argparse.Namespace, command: str) -> int:
    runs, problems = read_runs(options.sources)
    where = ", ".join(map(str, options.sources))
    if not runs and not problems:
        raise UserError(f"no runs in {where}. Name the output_dir of cl-runner, or a pack.")
    groups = group_runs(runs)
    comparisons = compare(groups)
    if options.only:
        comparisons = [each for each in comparisons if each.cell.item == options.only]
        kept = challenges(groups) if options.only == BEYOND else comparisons
        groups = list(dict.fromkeys(each.group for each in kept))
        if not groups:
            raise UserError(f"no finished run in {where} belongs to {options.only}.")
    if options.pack:
        _pack(options.pack, groups, problems)
    else:
        _report(options, command, groups, comparisons, problems)
    return _check(comparisons) if options.check else 0


def _pack(path: Path, groups: list[Group], problems: list[Problem]) -> None:
    runs = [run for group in groups for run in group.runs]
    for problem in problems:
        print(printable(f"Not packed, {problem.kind}: {problem.origin} ({problem.reason})"))
    added = packs.add_to_pack(path, runs)
    print(printable(f"Runs added to {path}: {added}. Already there: {len(runs) - added}."))


def _report(
    options: argparse.Namespace,
    command: str,
    groups: list[Group],
    comparisons: list[Comparison],
    problems: list[Problem],
) -> None:
    runs = [run for group in groups for run in group.runs]
    problems = [*problems, *divergences(runs)]
    choices = Choices(options.metric, options.against, options.heatmap, options.only)
    sections = build_sections(groups, comparisons, problems, choices)
    first = options.sources[0]
    folder = options.out or (first if first.is_dir() else first.parent) / "report"
    done = sum(run.done for run in runs)
    count = f"Finished runs: {done}. Settings: {len(groups)}."
    count += f" Unfinished, diverged or damaged: {len(problems)}." * bool(problems)
    intro = Section("Continual learning report", notes=[count], commands=[command])
    write_report(folder, intro, sections, runs, figures=not options.no_figures)
    # Last, so that a reader who closes the pipe early, as head does, still gets the files.
    for section in sections:
        for table in section.brief:
            print(as_text(table if options.only else _shortened(table)))
    print(printable(f"Full report: {folder / PAGE}"))


def _shortened(table: Table) -> Table:
    hidden = len(table.rows) - _MOST_ROWS_PRINTED
    if hidden <= 0:
        return table
    notes = [f"The full report has {hidden} more of these rows.", *table.notes]
    return replace(table, rows=table.rows[:_MOST_ROWS_PRINTED], notes=notes)


def _check(comparisons: list[Comparison]) -> int:
    judged = [each for each in comparisons if each.verdict in JUDGED]
    below = [each for each in judged if each.verdict == Verdict.BELOW]
    for each in below:
        assert each.ours and each.cell.published
        figures = f"{each.ours.mean:.2f} against {each.cell.published.mean:.2f}"
        print(f"Below: {each.cell.item}, {each.cell.row}, {each.cell.method}: {figures}")
    print(f"Check: {len(below)} of {len(judged)} comparable figures are below the paper's.")
    return 1 if below else 0
