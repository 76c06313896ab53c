"""Checks and times the runner on a GPU, offline and within eight minutes, and writes one file.

It runs the CUDA tests, compares each method with a run on the CPU and resumes it, times eager,
traced and graphed steps, and times sweeps of 1, 4 and 16 jobs at once. MPS has no CUDA tests or
graphs. The exit status is 1 if a section failed or ran out of time.

Each section has a process and a time of its own, so one that crashes or hangs costs only its rest.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

# Shares of the time. What a section leaves goes to the later ones; the first imports from cold.
SHARES = {"machine": 6, "cuda_tests": 6, "methods": 7, "steps": 4, "sweeps": 6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="or cuda:1, mps; cpu tries the check out")
    parser.add_argument("--output", type=Path, default=ROOT / "outputs" / "gpu-check.md")
    parser.add_argument("--seconds", type=float, default=470)
    parser.add_argument("--only", nargs="+", choices=SHARES, default=list(SHARES))
    parser.add_argument("--jobs", nargs="+", type=int, default=[1, 4, 16], help="run at once")
    parser.add_argument("--section", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.section:
        from scripts import gpu_sections

        sys.exit(gpu_sections.print_section(options.section, options.device, options.jobs))

    deadline, faults, text = time.monotonic() + options.seconds, [], "# GPU check\n"
    for place, name in enumerate(options.only):
        share = SHARES[name] / sum(SHARES[each] for each in options.only[place:])
        status, printed = run_section(name, share * (deadline - time.monotonic()))
        if status == 2:  # the device is not there
            sys.exit(printed.strip())
        if status != 0:
            faults.append(f"{name} {'ran out of time' if status is None else 'failed'}")
        part = f"\n## {name.replace('_', ' ').capitalize()}\n\n{printed}"
        print(part, end="", flush=True)
        text += part
    verdict = f"\n## Verdict\n\n{'; '.join(faults) or 'All sections passed'}.\n"
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(text + verdict, encoding="utf-8")
    print(f"{verdict}\nWritten to {options.output}")
    sys.exit(bool(faults))


def run_section(name: str, seconds: float) -> tuple[int | None, str]:
    """Its exit status, or None if it was cut off, and what it printed."""
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w+") as log:
        settings = {"HF_HUB_OFFLINE": "1", "TMPDIR": scratch, "PYTHONPATH": str(ROOT)}
        process = subprocess.Popen(
            [sys.executable, "-u", __file__, *sys.argv[1:], "--section", name],
            env=os.environ | settings,
            cwd=ROOT,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return status, log.read()


if __name__ == "__main__":
    main()
