"""The command `cl-runner`. Only this package imports Hydra, and none of its names is public."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from cl_runner.errors import UserError

EXAMPLES = """\
examples:
  cl-runner                                             CF-OGD on the embedded sample of MNIST
  cl-runner method=sgd,cf_ogd model.width=20 seed=0,1   a sweep; repeat it to resume
  cl-runner experiment=cfogd_table2 dry_run=true        what a paper's table would cost
  cl-runner hydra/launcher=parallel ...                 a job on every core
  cl-runner method=owm scenario=online --cfg            every setting of a run
  cl-report outputs/runs                                tables and figures
"""
GROUPS = ("method", "dataset", "scenario", "model", "experiment", "protocol")


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    # Huge pages make large temporary tensors several times cheaper. torch reads this on import.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # A plain SIGTERM would leave the workers running.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    log = logging.getLogger("cl_runner")
    handlers, log.handlers = log.handlers, [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    try:
        status = _dispatch(parser, options)
    except UserError as error:
        print(f"cl-runner: {error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        print("\ncl-runner: stopped. The same command goes on from here.", file=sys.stderr)
        status = 130
    finally:
        signal.signal(signal.SIGTERM, previous)
        log.handlers = handlers
    if status:
        sys.exit(status)


def _dispatch(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    # Imported here, so that the environment above is set before torch starts.
    import yaml

    from cl_runner.config.composing import Composer
    from cl_runner.config.planning import plan
    from cl_runner.sweep.launching import run_sweep

    composer = Composer(options.config_dir)
    if options.help:
        parser.print_help()
        print("\nchoices:", *(f"  {g}={','.join(composer.options(g))}" for g in GROUPS), sep="\n")
        return 0
    jobs, hydra_overrides = plan(composer, options.overrides)
    if options.cfg:
        configs = [job.config for job in jobs]
        print(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=True), end="")
        return 0
    return run_sweep(composer, jobs, hydra_overrides)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "cl-runner",
        description="Continual learning by orthogonal projection.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides; a,b or range(8) sweeps")
    add("-h", "--help", action="store_true", help="show this text")
    add("--version", action="version", version=metadata.version("cl_runner"))
    add("-m", "--multirun", action="store_true", help="optional: any command may sweep")
    add("-cd", "--config-dir", type=Path, metavar="DIR", help="your own configs and their code")
    add("-c", "--cfg", nargs="?", const="job", choices=["job"], help="print the settings and stop")
    add("--resolve", action="store_true", help=argparse.SUPPRESS)  # --cfg always resolves
    return parser
