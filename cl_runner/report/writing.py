"""The files of a report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cl_runner.report.document import Section
from cl_runner.report.formats import as_csv, as_markdown, as_text, csv_text, escape_markdown
from cl_runner.report.latex import as_latex, latex_document
from cl_runner.report.measures import MEASURES
from cl_runner.report.naming import show
from cl_runner.report.page import as_page
from cl_runner.report.styles import method_styles
from cl_runner.runs.records import Run, is_number

PAGE = "index.html"
_LISTING = ".written"  # so that the next report removes stale files, and only its own
_TABLE_FORMATS = {"md": as_markdown, "csv": as_csv, "tex": as_latex}


def write_report(
    folder: Path, intro: Section, sections: Sequence[Section], runs: Sequence[Run], figures: bool
) -> None:
    # First, so that a folder that cannot be written costs no drawing.
    for name in ("tables", "figures"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    shown = [section for section in sections if section.has_runs]
    contents = dict(_figure_files(shown, runs)) if figures else {}
    pictures = {Path(name).stem: data for name, data in contents.items() if name.endswith(".png")}
    texts = {PAGE: as_page(sections, pictures, intro), **dict(_table_files(shown))}
    texts["runs.csv"] = csv_text(_run_rows(runs))
    contents |= {name: text.encode() for name, text in texts.items()}
    _remove_stale(folder)
    (folder / _LISTING).write_text("\n".join(contents), encoding="utf-8")
    for name, data in contents.items():
        (folder / name).write_bytes(data)


def _remove_stale(folder: Path) -> None:
    if (folder / _LISTING).exists():
        ours = set((folder / _LISTING).read_text(encoding="utf-8", errors="replace").splitlines())
        for path in [*folder.glob("tables/*"), *folder.glob("figures/*")]:
            if path.relative_to(folder).as_posix() in ours:
                path.unlink()


def _figure_files(sections: Sequence[Section], runs: Sequence[Run]) -> Iterator[tuple[str, bytes]]:
    # Imported here because matplotlib takes longer to load than the tables take to make.
    from cl_runner.report.drawing import render

    styles = method_styles(run.settings["method.name"] for run in runs)
    for section in sections:
        for chart in section.charts:
            for suffix, data in render(chart, styles).items():
                yield f"figures/{chart.name}.{suffix}", data


def _table_files(sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
    tables = [table for section in sections for table in section.tables]
    for table in tables:
        for suffix, write in _TABLE_FORMATS.items():
            yield f"tables/{table.name}.{suffix}", write(table)
    yield "report.txt", "\n".join(map(as_text, tables))
    yield "report.tex", latex_document(sections)
    blocks = []
    for section in sections:
        blocks += [f"## {escape_markdown(section.title)}\n", *map(as_markdown, section.tables)]
    yield "report.md", "\n".join(blocks)


def _run_rows(runs: Sequence[Run]) -> Iterator[list[object]]:
    keys = sorted({key for run in runs for key in run.settings})
    yield ["run", "status", "split", *MEASURES, *keys]
    for run in runs:
        figures = [measure.read(run) if run.done else None for measure in MEASURES.values()]
        values = (run.settings.get(key) for key in keys)
        settings = [value if value is None or is_number(value) else show(value) for value in values]
        yield [run.origin, run.result["status"], run.result.get("split"), *figures, *settings]
