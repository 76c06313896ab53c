"""Write and read the files in a run's folder.

config.yaml          The resolved settings.
accuracy_matrix.csv  The header `after_task,task_1,...,task_T`, and a row of percentages after each
                     task. The cells of later tasks are empty, and so are unmeasured ones.
losses.csv           The columns `task,curve,position,loss`. It has each epoch's mean loss, any
                     validation loss, and CF-OGD's loss at each iteration of a basis.
weights.pt           The final model's `state_dict`.
predictor.pt         What else `load_model` needs: how inputs are prepared, the labels, and what the
                     method predicts with.
state.pt             All that `start_from` needs, if the run kept it. A replay method's state holds
                     raw examples.
run.log              The log, with the traceback of a failure.
checkpoint.pt*       These exist only while the run is unfinished.
result.json          It is written last. experiment/summary.py explains its fields.
"""

import csv
import hashlib
import io
import json
import math
import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from filelock import BaseFileLock, FileLock

from cl_runner.basics.files import replacing
from cl_runner.runs.identity import deciding_settings, id_of
from cl_runner.runs.metrics import Matrix
from cl_runner.runs.records import FORMAT_VERSION, NewerFormat, Run, check_version

CONFIG = "config.yaml"
MATRIX = "accuracy_matrix.csv"
RESULT = "result.json"
LOSSES = "losses.csv"
WEIGHTS = "weights.pt"
PREDICTOR = "predictor.pt"
STATE = "state.pt"
CHECKPOINT = "checkpoint.pt"
LOG = "run.log"
ASKED = ".asked"


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, finished or not.

    The `read_` methods raise OSError or ValueError if a file is missing or damaged.

    Args:
        path: The folder, which need not exist yet.
        needs_state: If true, a run that kept no state counts as unfinished.

    Example:
        >>> import cl_runner
        >>> folder = RunFolder(cl_runner.run("method=sgd").folder[0])
        >>> folder.status()
        'done'
    """

    path: Path
    needs_state: bool = field(default=False, compare=False)

    def lock(self) -> BaseFileLock:
        """Return the lock that a process holds while it computes this run, or until it dies."""
        return FileLock(self.path / ".lock")

    def status(self) -> str | None:
        """Return "done" or "diverged", or None if the run is unfinished or a file is damaged."""
        try:
            run = self.read_run()
            is_named_by_hash = re.fullmatch("[0-9a-f]{16}", self.path.name)
            if is_named_by_hash and id_of(run.settings) != self.path.name:
                return None  # The config is not the one that the run was computed from.
            if self.needs_state and run.done and not zipfile.is_zipfile(self.path / STATE):
                return None
            return None if self._has_damaged_extras() else run.result["status"]
        except NewerFormat:  # This release cannot check the run, and must not overwrite it.
            result = self.read_result()
            # No release has so high a number, so such a file is damaged.
            return result["status"] if result["format_version"] < 1000 else None
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def read_run(self) -> Run:
        """Read and check the config, the accuracies and the result of a finished run."""
        result = self.read_result()
        check_version(result)
        config = self.read_config()
        data_file = data_place = None
        match config:
            case {"dataset": {"path": str(data_path)}}:
                data_file = Path(data_path).name
                data_place = hashlib.sha256(os.fsencode(data_path)).hexdigest()[:16]
        return Run(
            origin=str(self.path),
            settings=deciding_settings(config),
            matrix=self.read_matrix(),
            result=result,
            data_file=data_file,
            data_place=data_place,
            asked=self.read_asked(),
            folder=self.path,
        )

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
        """Write a row for each task learned. Unmeasured cells and later tasks' cells are empty."""
        header = ["after_task", *(f"task_{task + 1}" for task in range(num_tasks))]
        cells = [["" if math.isnan(cell) else cell for cell in row] for row in matrix]
        rows = [[len(row), *row, *[""] * (num_tasks - len(row))] for row in cells]
        self._write_csv(MATRIX, [header, *rows])

    def read_matrix(self) -> list[list[float]]:
        rows = [row for row in csv.reader(io.StringIO(self._read(MATRIX))) if row]
        if not rows or rows[0][0] != "after_task":
            raise ValueError(f"{MATRIX} does not start with the header after_task,task_1,...")
        if any(len(row) != len(rows[0]) for row in rows):
            raise ValueError(f"{MATRIX} has a row that is cut short")
        cells = [row[1 : task + 2] for task, row in enumerate(rows[1:])]
        if not all(0 <= float(cell) <= 100 for row in cells for cell in row if cell):
            raise ValueError(f"{MATRIX} holds a value that is not a percentage")
        return [[float(cell) if cell else math.nan for cell in row] for row in cells]

    def write_losses(self, curves: Iterable[tuple[int, str, Sequence[float]]]) -> None:
        """Write the curves. Each has a task's number, a name, and a loss for each epoch or step."""
        rows = [
            [task, name, position + 1, f"{value:.6g}"]
            for task, name, values in curves
            for position, value in enumerate(values)
        ]
        self._write_csv(LOSSES, [["task", "curve", "position", "loss"], *rows])

    def write_result(self, result: Mapping[str, Any]) -> None:
        """Write result.json. Call this last, since it marks the run as finished."""
        self._write(RESULT, json.dumps({"format_version": FORMAT_VERSION, **result}, indent=2))

    def read_result(self) -> dict[str, Any]:
        result = json.loads(self._read(RESULT))
        if not isinstance(result, dict) or result.get("status") not in ("done", "diverged"):
            raise ValueError(f"{RESULT} is not a run's result")
        return result

    def remove_result(self) -> None:
        """Mark the run as unfinished, as a damaged run must be while it is computed again."""
        (self.path / RESULT).unlink(missing_ok=True)
        (self.path / STATE).unlink(missing_ok=True)

    def mark_asked(self) -> None:
        """Record that a command asks for this run now, which makes its version the current one."""
        with suppress(OSError):  # Finished runs may lie in a read-only folder.
            (self.path / ASKED).write_text(datetime.now(UTC).isoformat(timespec="microseconds"))

    def read_asked(self) -> str:
        """Return the time of the last `mark_asked` as text that sorts by time, or else ""."""
        return self._read(ASKED) if (self.path / ASKED).exists() else ""

    def remove_checkpoint(self) -> None:
        """Delete the checkpoint, and any part of one that a killed process has left."""
        for path in self.path.glob(f"{CHECKPOINT}*"):
            path.unlink(missing_ok=True)

    def _has_damaged_extras(self) -> bool:
        """Check the weights and the losses, which a user may also have deleted to save space."""
        for file in (self.path / WEIGHTS, self.path / PREDICTOR):
            if file.exists() and not zipfile.is_zipfile(file):
                return True
        return (self.path / LOSSES).exists() and not self._read(LOSSES).endswith("\n")

    def _read(self, name: str) -> str:
        return (self.path / name).read_text(encoding="utf-8-sig")

    def _write(self, name: str, text: str) -> None:
        with replacing(self.path / name) as file:
            file.write(text.encode())

    def _write_csv(self, name: str, rows: Iterable[Sequence[object]]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        self._write(name, text.getvalue())
