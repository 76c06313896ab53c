"""Declares that the built-in files, as they are now, compute what their revisions stand for.

`make revisions` runs this, and keeps the new list only if the golden tests pass.
"""

import json

from cl_runner.experiment import sources

LIST = sources.PACKAGE / "experiment" / "revisions.json"


def current() -> str:
    listed = json.loads(LIST.read_text())
    by_digest = dict(listed.values())  # a moved file keeps its revision
    lines = []
    for file in sources.built_in_files():
        name = file.module.removeprefix("cl_runner.")
        if not name.startswith(("report", "config", "sweep", "cli", "__main__")):
            revision = listed[name][1] if name in listed else by_digest.get(file.digest, 1)
            lines.append(f'  "{name}": ["{file.digest}", {revision}]')
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    LIST.write_text(current())
