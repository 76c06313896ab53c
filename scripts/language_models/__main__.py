"""Measure how much a language model forgets under eight ways of fine-tuning it.

  python -m scripts.language_models status             what is left, and its estimated cost
  python -m scripts.language_models run --texts DIR    make the runs that are left
  python -m scripts.language_models report             the charts and tables of the runs so far

The whole study takes about 12 hours on one core, and uses a GPU if there is one. It can be
stopped at any time, and loses only the run in progress. Several `run` commands on one machine
share the work; give each its own cores, as with OMP_NUM_THREADS=1. To go on elsewhere, copy the
results folder. Machines that work at the same time should take different --problems.
"""

import argparse
import math
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from transformers.utils import logging

from scripts.language_models import report, running
from scripts.language_models.original import Original
from scripts.language_models.problems import PROBLEMS
from scripts.language_models.texts import SOURCES, WrongInput

OUTPUTS = Path(__file__).parents[2] / "outputs"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m scripts.language_models",
        description=__doc__,
        epilog=SOURCES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [problem.name for problem in PROBLEMS]
    parser.add_argument("command", choices=["status", "run", "report"])
    parser.add_argument("--texts", type=Path, help="the folder of the public texts; see below")
    parser.add_argument(
        "--python-source",
        type=Path,
        default=Path(sysconfig.get_path("stdlib")),
        help="the Lib folder of CPython 3.11.7 (default: that of the running Python)",
    )
    parser.add_argument(
        "--problems", nargs="+", choices=names, default=names, help="the problems to run or count"
    )
    parser.add_argument(
        "--minutes",
        type=float,
        default=math.inf,
        help="start no run that is expected to end later than this",
    )
    parser.add_argument(
        "--results",
        type=Path,
        default=OUTPUTS / "reference" / "language_models",
        help="the folder of records and charts (default: outputs/reference/language_models)",
    )
    parser.add_argument(
        "--cache",
        type=Path,
        default=OUTPUTS / "language_models_cache",
        help="the folder of own samples, guard states and locks (default: in outputs/)",
    )
    options = parser.parse_args(arguments)
    if options.command == "run" and options.texts is None:
        parser.error("run needs --texts. --help says what that folder holds.")
    problems = [problem for problem in PROBLEMS if problem.name in options.problems]
    try:
        if options.command == "report":
            files = report.write(PROBLEMS, options.results)
            print("\n".join(map(str, files)) or "No run has finished.")
            return
        if options.command == "run":
            logging.disable_progress_bar()
            folders = options.texts, options.python_source, options.cache
            originals = [Original(problem, *folders) for problem in problems]
            running.work(originals, options.results, options.cache, 60 * options.minutes)
        print(running.what_is_left(problems, options.results))
    except (WrongInput, FileNotFoundError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
