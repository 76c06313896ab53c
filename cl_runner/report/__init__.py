"""Turn finished runs into tables and figures. docs/sweeps.md shows how to use it.

Only the command line, `cl-report`, is public. Nothing here imports torch or Hydra.

`cli.py` reads the runs, and `groups.py` gathers those that differ only in their seed. `sections.py`
then asks `sweeps/` and `papers/` for tables and charts, which `render/` writes to files.
"""
