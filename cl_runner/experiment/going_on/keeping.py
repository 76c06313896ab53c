"""Decide whether a finished run keeps its state, and write it to state.pt.

The file holds only tensors and plain values, so reading it runs no code. A finished run without one
is computed again, under the same name, if its command is repeated with keep_state=true.
"""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cl_runner import runs
from cl_runner.errors import Diverged, UserError
from cl_runner.experiment.building import Sizes, untrained
from cl_runner.experiment.going_on.chain import Chain
from cl_runner.experiment.identity import sources
from cl_runner.experiment.progress import Progress, record_run, restore_run
from cl_runner.experiment.settings import Settings
from cl_runner.methods.base import Method
from cl_runner.projection.capacity import bytes_in, show_bytes
from cl_runner.scenarios import Task
from cl_runner.training.checkpoints import save_tensors
from cl_runner.training.state import Unrestorable

log = logging.getLogger(__name__)

# Without keep_state=true, these two limits keep a command from filling the disk.
MOST_BYTES = 10**9
MOST_RUNS = 10

_NO_STATE = "The run keeps no state for start_from, since %s."


def wants_state(settings: Settings) -> bool:
    """Tell whether the run is to keep its state. By default, it is if its data may go away."""
    if settings.keep_state is not None:
        return settings.keep_state
    is_on_own_data = settings.dataset["path"] or settings.dataset["_target_"]
    return bool(is_on_own_data or settings.start_from) and not settings.tune


class StateKeeper:
    """Keeps a run's state as it would be if another task followed.

    A method saves itself the work of protecting the last task. That work needs the task's data, so
    it cannot wait for the next run. It is done here, after the results, and so changes none.

    Args:
        settings: The run's settings.
        chain: The run's tasks.
        method: The run's method.
        learn_again: Has a method learn the last task with `is_last` false. This serves a user's
            method, as only its own `learn` knows what it leaves out in the last task.
    """

    def __init__(
        self, settings: Settings, chain: Chain, method: Method, learn_again: Callable[[Method], Any]
    ) -> None:
        self._settings, self._chain, self._method = settings, chain, method
        self._learn_again = learn_again
        self._why_not = _why_keep_no_state(settings, method)
        self._repeats_last_task = self._why_not is None and _reads_is_last(method)
        self._before_last_task: dict[str, Any] | None = None

    def begin_task(self, index: int, progress: Progress) -> None:
        if self._repeats_last_task and index + 1 == self._chain.num_tasks:
            self._before_last_task = record_run(self._method, progress)

    def keep(self, path: Path, task: Task, progress: Progress, test_sizes: list[int]) -> str | None:
        """Write the state once the last `task` is scored, or else return the reason not to."""
        if self._why_not:
            log.info(_NO_STATE, self._why_not)
            return self._why_not
        try:
            record = self._record_with_last_task(task, progress)
        except (Unrestorable, Diverged, UserError) as error:
            log.warning(_NO_STATE, reason := str(error).rstrip("."))
            return reason
        setup = self._method.setup
        state = {
            "format_version": runs.FORMAT_VERSION,
            "device": setup.device.type,
            "has_user_code": setup.loop.has_user_code,
            "sizes": asdict(Sizes.of_setup(setup)),
            "past": self._chain.scenario.as_past.state_dict(),
            "links": self._chain.links(test_sizes),
            "record": record,
        }
        save_tensors(state, path)
        return None

    def _record_with_last_task(self, task: Task, progress: Progress) -> dict[str, Any] | None:
        method = self._method
        self._require_small(bytes_in(method.model.state_dict()) + method.state_bytes())
        if self._repeats_last_task:
            log.info("Learning the last task again, as one that another task follows.")
            method = self._restored_copy(self._before_last_task)
            self._learn_again(method)
            method.eval()
        else:
            method.consolidate_last(replace(task, is_last=False))
        record = record_run(method, progress)
        self._require_small(bytes_in(record))
        if method.setup.loop.has_user_code:
            self._restored_copy(record)  # If this fails, it must fail while the data are there.
        return record

    def _restored_copy(self, record: dict[str, Any] | None) -> Method:
        """Build the method again, and load a record into it as a later run would."""
        if record is None:
            raise Unrestorable("its code holds an object that no file can, such as an iterator")
        method = untrained(self._settings, self._chain.scenario, Sizes.of_setup(self._method.setup))
        try:
            restore_run(method, record, may_copy_model=True)
        except Unrestorable as error:
            raise Unrestorable(f"{error} (make it there, or list it in `transient`)") from error
        return method

    def _require_small(self, size: int) -> None:
        if size > MOST_BYTES and not self._settings.keep_state:
            raise Unrestorable(
                f"it takes {show_bytes(size)} or more, and over {show_bytes(MOST_BYTES)} is kept "
                "only with keep_state=true"
            )


def _why_keep_no_state(settings: Settings, method: Method) -> str | None:
    if reason := method.refuses.get("start_from"):
        return f"method={settings.method['name']} cannot go on: {reason}"
    if wants_state(settings):
        return None
    if settings.keep_state is False:
        return f"keep_state was false, which is the default in a sweep of over {MOST_RUNS} runs"
    return "it was a tuning run" if settings.tune else "it ran on built-in data"


def _reads_is_last(method: Method) -> bool:
    """Tell whether a user's code may leave out work in the last task, as it mentions `is_last`."""
    for module in {each.__module__ for each in type(method).__mro__}:
        if sources.is_users(module):
            files = [file for file in sources.imported_files(module) if not file.is_built_in]
            # A notebook has no file to search.
            if not files or any(b"is_last" in file.path.read_bytes() for file in files):
                return True
    return False
