"""The processes that a sweep starts on its own machine."""

import logging
import os
import threading
import time
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import BaseFileLock, FileLock, Timeout
from joblib.externals import loky

from cl_runner.config.isolation import logging_through

Result = TypeVar("Result")


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """A process keeps what CUDA gave it, be it memory or a fatal error, until it ends."""
    executor = loky.ProcessPoolExecutor(1, initializer=die_with_parent, initargs=(os.getpid(),))
    try:
        return executor.submit(_with_log, partial(function, *arguments)).result()
    finally:
        executor.shutdown(kill_workers=True)


def _with_log(work: Callable[[], Result]) -> Result:
    with logging_through(logging.StreamHandler()):
        return work()


@lru_cache(maxsize=1)
def slot_in(folder: Path) -> tuple[int, BaseFileLock]:
    """The lowest number that no other process holds. This one keeps it, and with it one GPU."""
    slot = 0
    while True:
        try:
            (lock := FileLock(folder / f"slot-{slot}.lock")).acquire(blocking=False)
            return slot, lock
        except Timeout:
            slot += 1


def end_idle_workers() -> None:
    """joblib keeps them for five minutes, and they their GPU memory."""
    loky.get_reusable_executor().shutdown()


def die_with_parent(parent: int) -> None:
    """An idle worker waits for jobs for minutes, so this watch outlives the job."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(130)

    if not any(thread.name == "parent watch" for thread in threading.enumerate()):
        threading.Thread(target=watch, name="parent watch", daemon=True).start()
