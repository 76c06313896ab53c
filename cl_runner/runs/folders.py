"""A run's files, written and read. docs/runs.md describes the format."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from filelock import BaseFileLock, FileLock

from cl_runner.basics.files import replacing
from cl_runner.runs.identity import id_of

FORMAT_VERSION = 1

CONFIG = "config.yaml"
MATRIX = "accuracy_matrix.csv"
RESULT = "result.json"
LOSSES = "losses.csv"
WEIGHTS = "weights.pt"
PREDICTOR = "predictor.pt"
CHECKPOINT = "checkpoint.pt"
LOG = "run.log"
ASKED = ".asked"

Matrix = Sequence[Sequence[float]]


@dataclass(frozen=True)
class RunFolder:
    """One run on disk. The readers raise OSError or ValueError on a missing or damaged file."""

    path: Path

    def lock(self) -> BaseFileLock:
        """Held by the process that works here. The system releases it when that process dies."""
        return FileLock(self.path / ".lock")

    def status(self) -> str | None:
        """`done` or `diverged`; None where the run is still to do, or a file of it is damaged."""
        from cl_runner.runs.reading import read_run  # which reads through this class

        try:
            result = self.read_result()
            if result.get("format_version") in range(FORMAT_VERSION + 1, 1000):
                return str(result["status"])  # not ours to judge, or to overwrite
            settings = read_run(self.path).settings
            is_named = re.fullmatch("[0-9a-f]{16}", self.path.name)
            if is_named and id_of(settings) != self.path.name:
                return None
            # These may have been deleted for their space.
            for file in (self.path / WEIGHTS, self.path / PREDICTOR):
                if file.exists() and not zipfile.is_zipfile(file):
                    return None
            if (self.path / LOSSES).exists() and not self._read(LOSSES).endswith("\n"):
                return None
            return str(result["status"])
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def write_config(self, config: Mapping[str, Any]) -> None:
        self._write(CONFIG, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))

    def read_config(self) -> dict[str, Any]:
        # The C parser is ten times faster, which a report over thousands of runs needs.
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        try:
            config = yaml.load(self._read(CONFIG), loader)
        except yaml.YAMLError as error:
            raise ValueError(f"{CONFIG} is not valid YAML") from error
        if not isinstance(config, dict) or not isinstance(config.get("method"), dict):
            raise ValueError(f"{CONFIG} is not a run's config")
        return config

    def write_matrix(self, matrix: Matrix, num_tasks: int) -> None:
        """Row i holds the accuracies on tasks 1 to i; the cells of later tasks stay empty."""
        header = ["after_task", *(f"task_{task + 1}" for task in range(num_tasks))]
        rows = [[len(row), *row, *[""] * (num_tasks - len(row))] for row in matrix]
        self._write_csv(MATRIX, [header, *rows])

    def read_matrix(self) -> list[list[float]]:
        rows = [row for row in csv.reader(io.StringIO(self._read(MATRIX))) if row]
        if not rows or rows[0][0] != "after_task":
            raise ValueError(f"{MATRIX} does not start with the header after_task,task_1,...")
        if any(len(row) != len(rows[0]) for row in rows):
            raise ValueError(f"{MATRIX} has a row that is cut short")
        matrix = [[float(cell) for cell in row[1 : task + 2]] for task, row in enumerate(rows[1:])]
        if not all(0 <= accuracy <= 100 for row in matrix for accuracy in row):
            raise ValueError(f"{MATRIX} holds a value that is not a percentage")
        return matrix

    def write_losses(self, curves: Iterable[tuple[int, str, Sequence[float]]]) -> None:
        """Each curve is a task's number, a name and a value for each epoch or iteration."""
        rows = [
            [task, name, position + 1, f"{value:.6g}"]
            for task, name, values in curves
            for position, value in enumerate(values)
        ]
        self._write_csv(LOSSES, [["task", "curve", "position", "loss"], *rows])

    def write_result(self, result: Mapping[str, Any]) -> None:
        """Marks the run as finished, so it comes last."""
        self._write(RESULT, json.dumps({"format_version": FORMAT_VERSION, **result}, indent=2))

    def read_result(self) -> dict[str, Any]:
        result = json.loads(self._read(RESULT))
        if not isinstance(result, dict) or result.get("status") not in ("done", "diverged"):
            raise ValueError(f"{RESULT} is not a run's result")
        return result

    def remove_result(self) -> None:
        """A damaged run must not count as finished while it is being redone."""
        (self.path / RESULT).unlink(missing_ok=True)

    def mark_asked(self) -> None:
        """Note that a command asks for this run now, which makes its version the current one."""
        with suppress(OSError):  # finished runs may lie in a read-only folder
            (self.path / ASKED).write_text(datetime.now(UTC).isoformat(timespec="microseconds"))

    def read_asked(self) -> str:
        """The last such time, as text that sorts in order. Empty if there is none."""
        return self._read(ASKED) if (self.path / ASKED).exists() else ""

    def remove_checkpoint(self) -> None:
        for path in self.path.glob(f"{CHECKPOINT}*"):  # with any part that a killed process left
            path.unlink(missing_ok=True)

    def _read(self, name: str) -> str:
        return (self.path / name).read_text(encoding="utf-8-sig")

    def _write(self, name: str, text: str) -> None:
        with replacing(self.path / name) as file:
            file.write(text.encode())

    def _write_csv(self, name: str, rows: Iterable[Sequence[object]]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        self._write(name, text.getvalue())
