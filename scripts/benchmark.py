"""Times cl_runner beside a bare PyTorch loop, the papers' plain equations and Avalanche.

Everything runs on one thread. Run it on an idle machine; docs/results.md has the figures.

A step is on the CF-OGD paper's 4×100 MLP at batch 32, unless its row says otherwise. It is timed
inside the runner's real loop, after compiling, as the median of five stretches. The bare loop is an
`nn.Module` with `torch.optim.SGD` on tensors in memory. The dense forms are the tests' oracles in
float32. Avalanche runs without metrics or loggers.
"""

import argparse
import os
import sys
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", THP_MEM_ALLOC_ENABLE="1")
sys.path.insert(0, str(Path(__file__).parents[1]))  # the equations are the tests' oracles

import torch

from scripts.timing.sections import SECTIONS, machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="sections")
    options = parser.parse_args()
    torch.set_flush_denormal(True)  # as in a run, and for the other contestants too
    print(machine())
    for name in options.only:
        print()
        for cells in SECTIONS[name]():
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
