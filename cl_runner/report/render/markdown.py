"""Write report.md, which holds every table unless that would make it too long to read."""

import re
from collections.abc import Iterator, Sequence

from cl_runner.report.document import Section
from cl_runner.report.groups import partition
from cl_runner.report.render.text import as_markdown, escape_markdown

_MOST_BYTES = 100_000
_ABRIDGED = (
    "The full report is long, so this file keeps only its main tables. The rest, such as single "
    "tasks' figures, cells without a run and the tuning runs, is in index.html and tables/, which "
    "the command above writes beside this file."
)


def markdown_document(intro: Section, sections: Sequence[Section]) -> str:
    """Return the whole report, or each section's `abridged` tables if the whole exceeds 100 kB."""
    whole = "\n".join(_blocks(intro, sections, abridge=False))
    if len(whole.encode()) <= _MOST_BYTES or all(each.abridged is None for each in sections):
        return whole
    return "\n".join(_blocks(intro, sections, abridge=True))


def _blocks(intro: Section, sections: Sequence[Section], abridge: bool) -> Iterator[str]:
    tables = {
        id(each): each.abridged if abridge and each.abridged is not None else each.tables
        for each in sections
    }
    parts = partition((each for each in sections if tables[id(each)]), lambda each: each.part)
    yield f"# {intro.title}\n"
    yield f"{escape_markdown(' '.join(intro.notes))} This command made the report:\n"
    yield "".join(f"    {line}\n" for line in intro.commands[0].splitlines())
    if abridge:
        yield f"{_ABRIDGED}\n"
    if len(parts) > 1:
        yield "".join(f"- [{escape_markdown(part)}](#{_anchor(part)})\n" for part in parts)
    for part, members in parts.items():
        yield f"## {escape_markdown(part)}\n"
        for section in members:
            yield from (f"{escape_markdown(paragraph)}\n" for paragraph in section.summary)
            yield from (as_markdown(table, aligned=not abridge) for table in tables[id(section)])
            yield from (f"{escape_markdown(note)}\n" for note in section.notes)


def _anchor(heading: str) -> str:
    """Return the name that GitHub and most editors give to a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
