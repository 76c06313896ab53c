"""The command `cl-runner`, or `python -m cl_runner`. It passes the overrides to `run_sweep`.

Hydra's flags, callbacks and plug-ins work as usual, with these differences:

- A list of values makes a sweep even without `-m`.
- `--cfg` prints each run's final settings. `--cfg all`, `--info` and `hydra.compose()` show Hydra's
  own merge of the files, in which the values that `rules` fill in are still null.
- `hydra.run.dir` and `hydra.sweep.dir` take the place of `output_dir`. A run's folder there is
  always named by its hash, whatever `hydra.sweep.subdir` says.
- A finished run that is skipped is not a job, so the callbacks do not hear of it.
- A sweeper plug-in needs `tune=true`, since it gets validation accuracies and never a test score.
  hydra-optuna-sweeper 1.3 works, but it pins Optuna below 3, so no extra installs it.
"""

import argparse
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import metadata
from typing import Any

import hydra
import yaml

from cl_runner.config.composing import CONFIG_DIR, composing
from cl_runner.config.help import help_text
from cl_runner.config.isolation import VERSION_BASE, logging_through, own_hydra
from cl_runner.config.overrides import is_for_hydra, with_quoted_path
from cl_runner.errors import RunsFailed, UserError
from cl_runner.runs.rules import ABSENT, look_up

_INFO_FLAGS = ("--hydra-help", "--info", "-i", "--shell-completion", "-sc")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command with the given arguments, or with those of the process.

    It returns on success. Otherwise it exits with status 1 if a run failed, 2 for a mistake in
    the settings, and 130 if it was interrupted.
    """
    # Huge pages make large temporary tensors several times cheaper. torch reads this on import.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    with ExitStack() as stack:
        stack.enter_context(logging_through(logging.StreamHandler()))
        if threading.current_thread() is threading.main_thread():
            # SIGTERM is handled like Ctrl-C, since it would otherwise leave the workers running.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
        try:
            try:
                return _dispatch(sys.argv[1:] if argv is None else list(argv))
            finally:
                sys.stdout.flush()
        except RunsFailed as error:
            status, message = 1, str(error)
        except UserError as error:
            status, message = 2, f"cl-runner: {error}"
        except KeyboardInterrupt:
            status, message = 130, "\ncl-runner: stopped. The same command goes on from here."
        except BrokenPipeError:  # The reader has closed the pipe, as in `cl-runner | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
    print(message, file=sys.stderr)
    sys.exit(status)


def _dispatch(argv: list[str]) -> None:
    """Run or print the jobs, or print help. Other flags that only show information go to Hydra."""
    if any(word.partition("=")[0] in _INFO_FLAGS for word in argv):
        return _show_with_hydra(argv)
    options, words = _parse_flags(argv)
    flags = {key: value for key, value in vars(options).items() if key.startswith("config_")}
    if options.help:
        with composing(**flags) as composer:
            return print(help_text(composer, words))
    if options.cfg not in (None, "job"):
        return _show_with_hydra(argv)

    _import_torch()
    from cl_runner.config.planning import plan_jobs
    from cl_runner.sweep.launching import run_sweep
    from cl_runner.sweep.printing import print_costs, print_summary

    with composing(**flags) as composer:
        if options.cfg:
            configs = [job.config for job in plan_jobs(composer, words).jobs]
            return _print_configs(configs, options.package)
        if options.multirun:
            words.append("hydra.mode=MULTIRUN")
        outcome = run_sweep(composer, words)
    if outcome.costs is not None:
        return print_costs(outcome.jobs, outcome.costs)
    try:
        print_summary(outcome)
    finally:
        outcome.raise_failures()


def _parse_flags(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Separate Hydra's flags from the overrides."""
    parser = argparse.ArgumentParser("cl-runner", add_help=False, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=metadata.version("cl_runner"))
    for flag in ("--config-dir -cd", "--config-name -cn", "--config-path -cp", "--package -p"):
        parser.add_argument(*flag.split())
    for flag in ("--multirun -m", "--run -r", "--resolve"):  # --cfg always resolves the values.
        parser.add_argument(*flag.split(), action="store_true")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--cfg", "-c", nargs="?", const="job")
    options, words = parser.parse_known_args(argv)
    if "=" in (options.cfg or ""):  # In `--cfg seed=1`, argparse took the override as a value.
        options.cfg, words = "job", [options.cfg, *words]
    if unknown := [word for word in words if word.startswith("-")]:
        raise UserError(f"{unknown[0]} is not a flag. A setting is written KEY=VALUE. See --help.")
    return options, words


def _import_torch() -> None:
    """Import torch after `main` has set the environment, and hide it from the garbage collector.

    torch's objects last as long as the process. Scanning them during the import and at every later
    collection would take a tenth of a short command's time.
    """
    if "torch" not in sys.modules:
        gc.disable()
        import torch  # noqa: F401

        gc.freeze()
        gc.enable()


def _print_configs(configs: list[Any], package: str | None) -> None:
    if package not in (None, "_global_"):
        configs = [look_up(config, package) for config in configs]
        if ABSENT in configs:
            raise UserError(f"--package {package} is not in the config.")
    print(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=True), end="")


def _show_with_hydra(argv: list[str]) -> None:
    """Let Hydra answer --hydra-help, --info, --cfg hydra and the like, which train nothing."""
    words = [word for word in argv if word not in ("--multirun", "-m")]
    if "--shell-completion" not in words and "-sc" not in words:
        words = [_as_hydra_override(word) for word in words]
    root = logging.getLogger()
    old_argv, old_handlers, old_level = sys.argv, root.handlers[:], root.level
    sys.argv = ["cl-runner", *words]
    try:
        with own_hydra():
            hydra.main(str(CONFIG_DIR), "config", VERSION_BASE)(lambda _: None)()
    finally:
        sys.argv, root.handlers = old_argv, old_handlers
        root.setLevel(old_level)


def _as_hydra_override(word: str) -> str:
    """Put ++ before a dotted key, since Hydra refuses keys that no file has, such as owm.alpha."""
    key, equals, _ = word.partition("=")
    if equals and "." in key and word[0] not in "+~-" and not is_for_hydra(key):
        return f"++{with_quoted_path(word)}"
    return with_quoted_path(word)
