"""Finding the runs of a user's code that release 0.1.0 stored, under a hash of its text."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from cl_runner.runs.folders import CONFIG, RunFolder


def released_fingerprint(output_dir: Path, section: str, text: str, code: str) -> str | None:
    """The hash of the text, if runs bear it. It is noted, so that it outlasts a new comment."""
    note = output_dir / f".{section}-{code}"
    if note.exists():
        return note.read_text()
    if (section, text) not in _stored(output_dir):
        return None
    with suppress(OSError):
        note.write_text(text)
    return text


@cache  # no new ones are ever written
def _stored(output_dir: Path) -> set[tuple[str, str]]:
    found, traced = set(), set()
    for file in output_dir.glob(f"*/{CONFIG}"):
        with suppress(OSError, ValueError):
            config = RunFolder(file.parent).read_config()
            prints = set((config.get("fingerprints") or {}).items())
            found |= prints
            if config.get("execution") not in ("auto", "eager"):
                traced |= {each for each in prints if each[0] == "model"}
    return found - traced
