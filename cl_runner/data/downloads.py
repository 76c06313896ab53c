"""Downloads the built-in data sets through torchvision, once, and reads their files.

torchvision takes no lock, sets no time-out, and accepts a truncated MNIST file. It therefore
downloads into a staging folder here, and only complete files are moved into place.

A damaged file is downloaded again, and a data_dir that already holds the files may be read-only.
If arrays are saved as data_dir/NAME.npz, loading.py reads those instead. cifar10_features then
reads cifar10.npz.
"""

import logging
import shutil
import socket
from http.client import HTTPException
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor
from torchvision import datasets
from torchvision.datasets.mnist import read_image_file, read_label_file
from torchvision.datasets.utils import check_integrity

from cl_runner.data.raw import Part, RawData, with_test_part
from cl_runner.errors import UserError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30.0


class _Unusable(Exception):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is {'damaged' if path.exists() else 'missing'}")


class _Mnist:
    """The files of a data set in MNIST's format. All paths are relative to data_dir."""

    stems = ("train", "t10k")

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.folder = Path(dataset.__name__, "raw")

    def archives(self) -> dict[Path, str]:
        mirror, resources = self.dataset.mirrors[0], self.dataset.resources
        return {self.folder / name: mirror + name for name, _ in resources}

    def files(self) -> list[Path]:
        return self._part_files(train=True) + self._part_files(train=False)

    def download(self, root: Path) -> None:
        self.dataset(root, download=True)

    def read(self, root: Path, train: bool) -> tuple[Tensor, Tensor]:
        tensors = []
        for file, reader in zip(
            self._part_files(train), (read_image_file, read_label_file), strict=True
        ):
            try:
                tensors.append(reader(str(root / file)))
            except (OSError, RuntimeError, ValueError, TypeError, AssertionError) as error:
                raise _Unusable(root / file) from error
        return tensors[0].unsqueeze(1), tensors[1]

    def _part_files(self, train: bool) -> list[Path]:
        stem = self.stems[0 if train else 1]
        return [self.folder / f"{stem}-{kind}-ubyte" for kind in ("images-idx3", "labels-idx1")]


class _Emnist(_Mnist):
    stems = ("emnist-balanced-train", "emnist-balanced-test")

    def archives(self) -> dict[Path, str]:
        return {self.folder / Path(self.dataset.url).name: self.dataset.url}

    def download(self, root: Path) -> None:
        self.dataset(root, split="balanced", download=True)

    def read(self, root: Path, train: bool) -> tuple[Tensor, Tensor]:
        x, y = super().read(root, train)
        return x.transpose(2, 3).contiguous(), y  # the files hold the images transposed


class _Cifar:
    """The files of a CIFAR data set, with the same methods as `_Mnist`."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def archives(self) -> dict[Path, str]:
        return {Path(self.dataset.filename): self.dataset.url}

    def files(self) -> list[Path]:
        return list(self._checksums())

    def download(self, root: Path) -> None:
        self.dataset(root, download=True)

    def read(self, root: Path, train: bool) -> tuple[Tensor, Tensor]:
        try:
            # The files are pickles. torchvision opens them only if their checksums are right.
            part = self.dataset(root, train=train)
        except RuntimeError as error:
            sums = self._checksums().items()
            faulty = (root / file for file, md5 in sums if not check_integrity(root / file, md5))
            raise _Unusable(next(faulty, root)) from error
        x = torch.from_numpy(part.data).permute(0, 3, 1, 2).contiguous()
        return x, torch.tensor(part.targets)

    def _checksums(self) -> dict[Path, str]:
        meta = self.dataset.meta["filename"], self.dataset.meta["md5"]
        entries = [*self.dataset.train_list, *self.dataset.test_list, meta]
        return {Path(self.dataset.base_folder, name): md5 for name, md5 in entries}


LAYOUTS: dict[str, _Mnist | _Cifar] = {
    "mnist": _Mnist(datasets.MNIST),
    "fashion_mnist": _Mnist(datasets.FashionMNIST),
    "emnist": _Emnist(datasets.EMNIST),
    "cifar10": _Cifar(datasets.CIFAR10),
    "cifar100": _Cifar(datasets.CIFAR100),
}


def read_downloaded(name: str, data_dir: Path) -> RawData:
    def read(train: bool) -> Part:
        x, y = _read_or_download(name, data_dir, train)
        return Part(x.numpy(), y.numpy())

    return with_test_part(data_dir, read(train=True), lambda: read(train=False))


def _read_or_download(name: str, data_dir: Path, train: bool) -> tuple[Tensor, Tensor]:
    layout = LAYOUTS[name]
    try:
        return layout.read(data_dir, train)  # with no lock, so that the folder may be read-only
    except _Unusable as error:
        fault = str(error)
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(data_dir / f"{name}.lock"):
            try:
                return layout.read(data_dir, train)  # another process may have been first
            except _Unusable:
                log.warning("%s. Downloading %s.", fault, name)
                _download(layout, data_dir, data_dir / f"{name}.partial")
                return layout.read(data_dir, train)
    except (OSError, RuntimeError, HTTPException, _Unusable) as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        archives = layout.archives()
        raise UserError(
            f"{fault}, and downloading {name} failed: {cause}\n"
            f"Save arrays as {data_dir / name}.npz, or put these in "
            f"{data_dir / next(iter(archives)).parent}:\n  " + "\n  ".join(archives.values())
        ) from error


def _download(layout: _Mnist | _Cifar, data_dir: Path, staging: Path) -> None:
    shutil.rmtree(staging, ignore_errors=True)  # a killed process may have left it
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torchvision has no argument for it
    try:
        # torchvision does not fetch an archive that is present and has the right checksum.
        for archive in layout.archives():
            if (data_dir / archive).exists():
                (staging / archive).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(data_dir / archive, staging / archive)
        layout.download(staging)
        for file in layout.files():
            (data_dir / file).parent.mkdir(parents=True, exist_ok=True)
            (staging / file).replace(data_dir / file)
    finally:
        socket.setdefaulttimeout(previous_timeout)
        shutil.rmtree(staging, ignore_errors=True)
