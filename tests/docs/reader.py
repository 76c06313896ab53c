"""Follow a page of the manual as its reader would: save its files, and run its code in order."""

import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest.mock import patch

from cl_runner.cli import main as cl_runner
from cl_runner.report.cli import main as cl_report
from tests.support import ROOT

# A block is a file if the line before it ends in a name, as in "Save this as `mine/a.yaml`:".
BLOCK = re.compile(r"(?:`([\w/]+\.(?:py|yaml))`:\s+)?^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
# These commands download their data or start other processes. They are composed and checked only.
ONLY_PLANNED = re.compile(r"experiment=(?!narrow)|protocol=|hydra/launcher=")
SHORT = ["train.epochs=1", "seed=0", "execution=eager"]


def follow(page, *, as_typed=False, fresh_names=dict):
    """Run every block of the text `page` in the current folder, and fail on any other kind.

    The Python blocks share their variables. Before each, `fresh_names()` supplies those that a
    fragment leaves to its reader, such as `model`.
    """
    blocks, names = BLOCK.findall(page), {}
    assert 2 * len(blocks) == page.count("```") and "~~~" not in page, "a block was not recognised"
    for file, language, text in blocks:
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(text, encoding="utf-8")
        elif language == "python":
            names |= fresh_names()
            exec(text, names)
        elif language in ("sh", "bash"):
            for line in text.replace("\\\n", " ").splitlines():
                if words := shlex.split(line, comments=True):
                    assert run_command(words, as_typed) in (0, None), line
        else:
            assert language == "text", f"only output may go unrun, as a `text` block:\n{text}"


def run_command(words, as_typed):
    """Run a command in this process, and return its exit status."""
    try:
        match words:
            case ["cl-runner", *rest]:
                return cl_runner(rest if as_typed else shortened_command(rest))
            case ["cl-report", *rest]:
                return cl_report(rest if as_typed else [*rest, "--no-figures"])
            case ["python", script, *_] if script.startswith("scripts/examples/"):
                with patch.object(sys, "argv", words[1:]):
                    runpy.run_path(script, run_name="__main__")
            case ["mkdir", "-p", folder]:
                Path(folder).mkdir(parents=True, exist_ok=True)
            # The next two need a network, and so only what they name is checked.
            case ["make", target]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text(), words
            case ["pip", "install", package] if extras := re.fullmatch(r"\.\[(.*)]", package):
                for extra in extras[1].split(","):
                    assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text(), words
            case _:
                raise AssertionError(f"run_command must learn to run or check: {shlex.join(words)}")
    except SystemExit as stop:
        return stop.code
    return 0


def shortened_command(words):
    if "--help" in words or "--cfg" in words:
        return words
    if ONLY_PLANNED.search(" ".join(words)):
        # A launcher is checked as well on one run as on the whole preset.
        one_run = ["sweeps=null" for word in words if word.startswith("hydra/launcher=")]
        return [*with_overrides(words, ["seed=0", *one_run]), "--cfg"]
    if "start_from=outputs/runs/RUN" in words:  # It stands for the run that the page has just made.
        (state,) = Path("outputs/runs").glob("*/state.pt")
        return with_overrides(words, [f"start_from={state.parent}", "scenario.num_tasks=null"])
    return shortened(words)


def shortened(words):
    """Return the overrides with one epoch, one seed, little data and a small model."""
    keys, more = {word.partition("=")[0] for word in words}, [*SHORT]
    if "scenario=noisy" not in words:  # That example has neither setting.
        more += ["scenario.num_tasks=2", "scenario.train_per_class=10"]
    if not keys & {"model", "model.width"}:
        more.append("model.width=8")
    if "trials" in keys:
        more.append("trials=2")
    if "method=rls" in words:
        more.append("method.num_features=50")
    return with_overrides(words, more)


def with_overrides(words, overrides):
    keys = tuple(override.partition("=")[0] + "=" for override in overrides)
    return [word for word in words if not word.startswith(keys)] + overrides
