"""Stopping a run anywhere and going on as if it had not stopped.

`learn` is ordinary Python, so its place cannot be saved. A checkpoint holds the state at the task's
start instead, and how far each long loop of the task has come. On resuming, `learn` runs again
from its first line, and each loop jumps to its recorded position and state.

A user's `learn` may make optimizers, copies and hooks that no file can hold. So a run with a user's
code keeps the records of every task, a file each. Where the state at a task's start cannot be
restored exactly, it replays the earlier tasks in the same way, and its own code makes those objects
again. A loop whose record cannot be restored exactly is computed again.
"""

import logging
import pickle
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from cl_runner.basics.files import replacing
from cl_runner.basics.seeds import global_random_state, set_global_random_state
from cl_runner.errors import UserError
from cl_runner.runs import FORMAT_VERSION
from cl_runner.training.object_graph import Capture, reinstate
from cl_runner.training.state import Unrestorable, clone, collect, restore
from cl_runner.training.stopwatch import Stopwatch

log = logging.getLogger(__name__)

# A large basis takes seconds to write. The timer stretches so that this stays a small share.
MOST_OF_THE_TIME = 0.05


class Checkpoints:
    def __init__(
        self,
        path: Path,
        seconds: float,
        device: torch.device,
        stopwatch: Stopwatch,
        replays: bool,
        unrestorable: set[tuple[int, int]],
    ) -> None:
        """`unrestorable` gathers the tasks and loops whose records failed, over all tries."""
        self._path, self._seconds, self._device, self._stopwatch = path, seconds, device, stopwatch
        self.replays, self._unrestorable = replays, unrestorable
        self._task = -1
        self._start: dict[str, Any] | None = None
        self._loops: dict[int, dict[str, Any]] = {}
        self._has_unsaved_loops = self._has_warned = False
        self.due = self._start_due = time.monotonic() + seconds

    def load(self) -> dict[str, Any] | None:
        """The checkpoint, if there is a sound one. Its `start` may be None."""
        saved = self._read(self._path)
        if saved and saved["device"] != self._device.type:
            log.warning("The checkpoint of device=%s is kept for that device.", saved["device"])
            self._path = self._path.with_name(f"{self._path.name}.{self._device.type}")
            saved = self._read(self._path)
        return saved

    def resume(self, saved: dict[str, Any]) -> None:
        # Release 0.1.0 recorded less of a user's objects than their steps can change.
        self._task, self._loops = saved["task"], {} if self.replays else saved["loops"]

    def begin_task(self, task: int, state: Callable[[], dict[str, Any] | None]) -> None:
        """What `state` gives must not change afterwards."""
        if self._has_unsaved_loops:
            self.save()
        if task != self._task:
            self._task, self._loops = task, {}
        if not self.replays:
            self._start = state()
            if time.monotonic() >= self.due:
                self.save()
        elif saved := self._read(self._task_path):
            self._loops = saved["loops"]
        elif time.monotonic() >= self._start_due or not self._path.exists():
            self._start_due = self._write(self._path, state() if task else None, {})

    def rewind(self, loop: int, state: Any, outside: tuple[type, ...] = ()) -> int:
        """Put `state` where the task's loop of this number had come to, and give that position."""
        if loop not in self._loops or (self._task, loop) in self._unrestorable:
            return 0
        record = self._loops[loop]
        try:
            if "graph" in record:
                reinstate(state, record["graph"], outside)
            else:
                restore(state, clone(record["state"]))
        except Unrestorable:
            self._unrestorable.add((self._task, loop))
            raise
        set_global_random_state(record["random"], self._device)
        return record["position"]

    def record(self, loop: int, position: int, state: Any, outside: tuple[type, ...] = ()) -> None:
        record = {"position": position, "random": global_random_state(self._device)}
        if not self.replays:
            self._loops[loop] = record | {"state": clone(collect(state))}
        elif not (capture := Capture(state, outside)).opaque:
            self._loops[loop] = record | {"graph": capture.record}
            self._has_unsaved_loops = True
        elif not self._has_warned:
            self._has_warned, kind = True, capture.opaque[0]
            log.warning("A checkpoint cannot hold a %s, so a resumed run repeats its fits.", kind)

    def save(self) -> None:
        path = self._task_path if self.replays else self._path
        self.due, self._has_unsaved_loops = self._write(path, self._start, self._loops), False

    def _write(self, path: Path, start: dict[str, Any] | None, loops: dict[int, Any]) -> float:
        """Gives the time when the next is due."""
        began = time.monotonic()
        content = {
            "format_version": FORMAT_VERSION,
            "device": self._device.type,
            "task": self._task,
            "start": start,
            "loops": loops,
            "timings": self._stopwatch.read(),
        }
        save_tensors(content, path)
        now = time.monotonic()
        return now + (self._seconds and max(self._seconds, (now - began) / MOST_OF_THE_TIME))

    @property
    def _task_path(self) -> Path:
        return self._path.with_name(f"{self._path.name}.task{self._task + 1}")

    def _read(self, path: Path) -> dict[str, Any] | None:
        """Only damage gives None. Any other error ends the job, and leaves the file alone."""
        if not path.exists():
            return None
        if not _is_intact(path):
            log.warning("Starting again, as %s is damaged.", path.name)
            return None
        gpus = dict.fromkeys(["mps", "mps:0", *map("cuda:{}".format, range(64))], str(self._device))
        try:
            saved = torch.load(path, map_location=gpus, weights_only=True)
        except pickle.UnpicklingError as error:
            raise UserError(f"{path} holds more than tensors. Delete it to start again.") from error
        if saved["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} is from a newer cl_runner. Upgrade, or delete the file.")
        if saved["device"] == self._device.type:
            for phase, seconds in saved["timings"].items():
                self._stopwatch.spent[phase] = max(seconds, self._stopwatch.spent[phase])
        return saved


def _is_intact(path: Path) -> bool:
    """torch writes checksums, but does not read them."""
    with path.open("rb") as file:
        try:
            return zipfile.ZipFile(file).testzip() is None
        except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
            return False


def save_tensors(content: Any, path: Path) -> None:
    with replacing(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            # torch hides a full disk behind a complaint about its zip archive.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
