"""Many runs in one text file, a run a line, fit to be kept under version control."""

import json
from collections.abc import Collection
from pathlib import Path

from cl_runner.basics.files import replacing
from cl_runner.errors import UserError
from cl_runner.report.commands import portable
from cl_runner.report.records import Run

SUFFIX = ".runs.jsonl"


def write_pack(path: Path, runs: Collection[Run]) -> None:
    """Lines are sorted, so that a new run shows in a diff as one added line."""
    if not path.name.endswith(SUFFIX):
        raise UserError(f"{path} would not be found again: a pack's name ends in {SUFFIX}.")
    if not runs:
        raise UserError("there is no finished run to pack.")
    ordered = sorted(runs, key=lambda run: (run.group_key, run.seed))
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.writelines(f"{_pack_line(run)}\n".encode() for run in ordered)


def _pack_line(run: Run) -> str:
    record = {
        "settings": run.settings,
        "matrix": run.matrix,
        "result": {**run.result, "overrides": portable(run.overrides)},
        **({"data_file": run.data_file} if run.data_file else {}),
    }
    return json.dumps(record, sort_keys=True, separators=(",", ":"))


def unpack_line(line: bytes, origin: str) -> Run:
    """Raises ValueError on a damaged line."""
    try:
        record = json.loads(line)
    except ValueError as error:
        raise ValueError("the line is not valid JSON") from error
    match record:
        case {"settings": dict(settings), "matrix": list(matrix), "result": dict(result)}:
            return Run(origin, settings, matrix, result, str(record.get("data_file", "")) or None)
    raise ValueError("the line is not a run")
