"""Write a report's files without ever replacing or deleting a user's file.

The file `.written` lists the name and digest of everything that a report wrote. A later report
touches a file only if its content still has that digest.
"""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from cl_runner.errors import UserError
from cl_runner.report.document import Section
from cl_runner.report.groups import Group
from cl_runner.report.measures import MEASURES
from cl_runner.report.naming import show
from cl_runner.report.render.markdown import markdown_document
from cl_runner.report.render.markup import as_latex, as_page, latex_document
from cl_runner.report.render.styles import method_styles
from cl_runner.report.render.text import as_csv, as_markdown, as_text, csv_text
from cl_runner.runs.identity import spelled_out
from cl_runner.runs.records import is_number

PAGE = "index.html"
_LISTING = ".written"
# These files are committed without the listing, so each ends in a digest of its own content.
_SIGNED = ("report.md", ".png")
_TABLE_FORMATS = {"md": as_markdown, "csv": as_csv, "tex": as_latex}
_MOST_FILES_NAMED = 5


def write_report(
    folder: Path,
    intro: Section,
    sections: Sequence[Section],
    current: Sequence[Group],
    outdated: Sequence[Group],
    figures: bool,
) -> None:
    """Write the report into `folder`. If `figures` is false, earlier figures stay in place."""
    shown = [section for section in sections if section.has_files]
    charts = [chart for section in shown for chart in section.charts]
    texts = {**dict(_table_files(shown)), "runs.csv": csv_text(_run_rows(current, outdated))}
    texts["report.md"] = markdown_document(intro, shown)
    drawn = [f"figures/{chart.name}.{suffix}" for chart in charts for suffix in ("png", "pdf")]
    _own_files(folder, [PAGE, *texts, *drawn])  # Refuse before the slow drawing, if at all.
    for name in ("tables", "figures"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    contents: dict[str, bytes] = {}
    pictures = {}
    styles = method_styles(group.method for group in current)
    for chart in charts:
        from cl_runner.report.render.drawing import render  # matplotlib is slow to load.

        files = render(chart, styles)
        contents |= {f"figures/{chart.name}.{suffix}": data for suffix, data in files.items()}
        pictures[chart.name] = files["png"]
    texts[PAGE] = as_page(intro, sections, pictures)
    contents |= {name: text.encode() for name, text in texts.items()}
    contents |= {name: _signed(data) for name, data in contents.items() if name.endswith(_SIGNED)}
    _replace(folder, contents, ("tables/", "figures/") if figures else ("tables/",))


def _replace(folder: Path, contents: dict[str, bytes], renewed: tuple[str, ...]) -> None:
    """Put the new files in place, and delete our stale files from the folders in `renewed`.

    All files are written before any is replaced. The listing goes first and holds both the old
    digests and the new, so that the next report knows every file if this one is interrupted.
    """
    own = _own_files(folder, contents)
    digests = {*own.items(), *((name, _digest(data)) for name, data in contents.items())}
    listing = "".join(f"{name} {digest}\n" for name, digest in sorted(digests))
    contents = {_LISTING: listing.encode(), **contents}
    with TemporaryDirectory(prefix=".writing-", dir=folder) as staging:
        for number, data in enumerate(contents.values()):
            Path(staging, str(number)).write_bytes(data)
        for number, name in enumerate(contents):
            Path(staging, str(number)).replace(folder / name)
    for name in own.keys() - contents.keys():
        if name.startswith(renewed):
            (folder / name).unlink()


def _own_files(folder: Path, wanted: Collection[str]) -> dict[str, str]:
    """Return the digest of each file that an earlier report wrote and nobody has edited.

    Raise an error if any other file has one of the `wanted` names.
    """
    listing = folder / _LISTING
    lines = set(listing.read_text("utf-8", "replace").splitlines() if listing.exists() else ())
    listed = {line.partition(" ")[0] for line in lines}
    present = {
        path.relative_to(folder).as_posix(): path
        for pattern in ("*", "tables/*", "figures/*")
        for path in folder.glob(pattern)
    }
    own = {}
    for name, path in present.items():
        if (name in listed or name in wanted) and path.is_file() and not path.is_symlink():
            data = path.read_bytes()
            if f"{name} {_digest(data)}" in lines or (name.endswith(_SIGNED) and _is_signed(data)):
                own[name] = _digest(data)
    if foreign := [name for name in wanted if name in present and name not in own]:
        names = ", ".join(foreign[:_MOST_FILES_NAMED])
        if len(foreign) > _MOST_FILES_NAMED:
            names += f" and {len(foreign) - _MOST_FILES_NAMED} more"
        raise UserError(
            f"nothing was written, since {folder} holds files that were edited, or that this "
            f"version of cl-report did not write: {names}. Move them, or name another --out."
        )
    return own


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _signed(data: bytes) -> bytes:
    return data + f"\n<!-- cl-report {_digest(data)} -->\n".encode()


def _is_signed(data: bytes) -> bool:
    content = data[: -len(_signed(b""))]
    return data == _signed(content)


def _table_files(sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each file that holds tables, apart from report.md."""
    tables = [table for section in sections for table in section.tables]
    for table in tables:
        for suffix, write in _TABLE_FORMATS.items():
            yield f"tables/{table.name}.{suffix}", write(table)
    yield "report.txt", "\n".join(map(as_text, tables))
    yield "report.tex", latex_document(sections)


def _run_rows(current: Sequence[Group], outdated: Sequence[Group]) -> Iterator[list[object]]:
    """Yield the header of runs.csv, and then a row for each run."""
    firsts = (group.runs[0] for group in (*current, *outdated))
    keys = sorted({key for run in firsts for key in spelled_out(run.settings)})
    yield ["run", "status", "split", *MEASURES, *keys, "current"]
    for groups in (current, outdated):
        for run in (run for group in groups for run in group.runs):
            figures = [measure.read(run) if run.done else None for measure in MEASURES.values()]
            values = map(spelled_out(run.settings).get, keys)
            settings = [each if each is None or is_number(each) else show(each) for each in values]
            state = [run.origin, run.result["status"], run.result.get("split")]
            yield [*state, *figures, *settings, show(groups is current)]
