"""Stopping a run anywhere and going on as if it had not stopped.

`learn` is ordinary Python, so its place cannot be saved. A checkpoint holds the state at the task's
start instead, and how far each long loop of the task has come. On resuming, `learn` runs again
from its first line, and each loop jumps to its recorded position and state.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from cl_runner.basics.files import replacing
from cl_runner.basics.seeds import global_random_state, set_global_random_state
from cl_runner.runs import FORMAT_VERSION
from cl_runner.training.state import clone, collect, restore

# A large basis takes seconds to write. The timer stretches so that this stays a small share.
MOST_OF_THE_TIME = 0.05


class Checkpoints:
    def __init__(
        self,
        path: Path,
        seconds: float,
        device: torch.device,
        timings: Callable[[], dict[str, float]],
    ) -> None:
        self._path, self._seconds, self._device, self._timings = path, seconds, device, timings
        self._task = -1
        self._start: dict[str, Any] = {}
        self._loops: dict[int, dict[str, Any]] = {}
        self.due = time.monotonic() + seconds

    def load(self) -> tuple[dict[str, Any], dict[str, float]]:
        """The state at the interrupted task's start, and the seconds spent so far."""
        gpus = {f"cuda:{index}": str(self._device) for index in range(64)}
        saved = torch.load(self._path, map_location=gpus, weights_only=True)
        if saved["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format is version {saved['format_version']}")
        if saved["device"] != self._device.type:
            raise ValueError(f"it was written on device={saved['device']}")
        self._task, self._loops = saved["task"], saved["loops"]
        return saved["start"], saved["timings"]

    def begin_task(self, task: int, state: dict[str, Any]) -> None:
        """`state` must not change afterwards."""
        if task != self._task:
            self._loops = {}
        self._task, self._start = task, state
        if time.monotonic() >= self.due:
            self.save()

    def rewind(self, loop: int, state: Any) -> int:
        """Put `state` where the task's loop of this number had come to, and give that position."""
        if loop not in self._loops:
            return 0
        record = self._loops[loop]
        restore(state, clone(record["state"]))
        set_global_random_state(record["random"], self._device)
        return record["position"]

    def record(self, loop: int, position: int, state: Any) -> None:
        self._loops[loop] = {
            "position": position,
            "state": clone(collect(state)),
            "random": global_random_state(self._device),
        }

    def save(self) -> None:
        began = time.monotonic()
        content = {
            "format_version": FORMAT_VERSION,
            "device": self._device.type,
            "task": self._task,
            "start": self._start,
            "loops": self._loops,
            "timings": self._timings(),
        }
        save_tensors(content, self._path)
        now = time.monotonic()
        self.due = now + (self._seconds and max(self._seconds, (now - began) / MOST_OF_THE_TIME))


def save_tensors(content: Any, path: Path) -> None:
    with replacing(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            # torch hides a full disk behind a complaint about its zip archive.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
