"""Finished runs as a DataFrame."""

import os
import warnings
from pathlib import Path

import pandas as pd

from cl_runner.runs.identity import spelled_out
from cl_runner.runs.reading import read_runs
from cl_runner.runs.versions import successors


def load_runs(*sources: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each finished run in these folders and packs, in the order met.

    The columns are the fields of result.json, `folder` (None for a packed run), `current` (False
    where a later version of the setting is among the runs), `accuracy_matrix`, and the settings
    under dotted keys. Unfinished runs are left out, and damaged ones too, with a warning.
    """
    runs, problems = read_runs([Path(source).expanduser() for source in sources])
    for problem in problems:
        if problem.kind != "unfinished":
            warnings.warn(f"Left out {problem.origin}: {problem.reason}", stacklevel=2)
    outdated = successors(runs)
    rows = [
        {
            **run.result,
            "folder": run.folder,
            "current": run.group_key not in outdated,
            "accuracy_matrix": run.matrix,
            **spelled_out(run.settings),
        }
        for run in runs
    ]
    return pd.DataFrame(rows, columns=None if rows else ["status", "folder", "current"])
