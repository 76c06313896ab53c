"""Data sets: the built-in ones, users' arrays, images and functions, and frozen features."""

from cl_runner.data.config import DatasetConfig
from cl_runner.data.dataset import Dataset, Split
from cl_runner.data.loading import load_dataset
from cl_runner.data.outline import fingerprint
from cl_runner.data.raw import Label
from cl_runner.data.splits import stratified_split

__all__ = [
    "Dataset",
    "DatasetConfig",
    "Label",
    "Split",
    "fingerprint",
    "load_dataset",
    "stratified_split",
]
