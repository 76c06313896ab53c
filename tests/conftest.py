from textwrap import dedent

import numpy as np
import pytest
import torch

from cl_runner.cli import main
from scripts import revisions
from tests.support import SAMPLE

torch.set_num_threads(1)


def pytest_terminal_summary(terminalreporter, exitstatus):
    if exitstatus and revisions.LIST.read_text() != revisions.current():
        terminalreporter.write_line(
            "A built-in file has changed, and run ids with it: make revisions"
        )


@pytest.fixture(autouse=True)
def _seeded_and_apart(monkeypatch, tmp_path_factory):
    torch.manual_seed(0)
    monkeypatch.setenv("CL_DATA_DIR", str(tmp_path_factory.getbasetemp() / "no data"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Gives the exit status and all that was printed."""
    monkeypatch.chdir(tmp_path)

    def run_command(*words):
        try:
            status = main([str(word) for word in words]) or 0
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capfd.readouterr())

    return run_command


@pytest.fixture
def mine(tmp_path):
    """Writes a user's config folder, as `mine({"method/a.yaml": "text"})`, and gives its path."""

    def write(files):
        for name, content in files.items():
            (path := tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return tmp_path / "mine"

    return write


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """Overrides for a small real data set: six digits at 14×14 pixels, 100 of each to train on."""
    arrays = {}
    with np.load(SAMPLE) as sample:
        for part, count in (("train", 100), ("test", 50)):
            x, y = sample[f"x_{part}"], sample[f"y_{part}"]
            rows = np.concatenate([np.flatnonzero(y == digit)[:count] for digit in range(6)])
            arrays[f"x_{part}"] = x[rows].reshape(-1, 14, 2, 14, 2).mean((2, 4)).astype(np.uint8)
            arrays[f"y_{part}"] = y[rows]
    path = tmp_path_factory.mktemp("digits") / "digits.npz"
    np.savez(path, **arrays)
    return ["dataset=arrays", f"dataset.path={path}"]
