"""Features of images under a frozen pretrained network, computed once and kept on the disk."""

import logging
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from cl_runner.basics.files import replacing
from cl_runner.data.digests import file_digest, tensor_digest, text_digest
from cl_runner.data.image_files import Shape
from cl_runner.data.source import Examples
from cl_runner.errors import UserError

log = logging.getLogger(__name__)

# Raise this with any change that alters the features, so that older caches are not used.
FORMAT_VERSION = 1
# On a CPU a small batch keeps the activations in the cache.
CPU_BATCH_SIZE, GPU_BATCH_SIZE = 32, 256


@dataclass(frozen=True)
class Backbone:
    """A timm model without its classifier. It is loaded only if a cache file is missing."""

    name: str
    image_size: int | None  # None: the size that the model was trained on
    data_dir: Path
    device: torch.device

    def features(self, images: Examples) -> Tensor:
        """(N, features) float32 on the CPU."""
        if isinstance(images, Tensor):
            _require_pixels(images)
        path = self._cache_path(images)
        # A finished cache needs no lock, so that it can lie in a read-only folder.
        if not path.exists():
            self._fill_cache(path, images)
        try:
            return torch.from_numpy(np.load(path))
        except (ValueError, EOFError) as error:
            raise UserError(f"{path} is damaged. Delete it to extract it again.") from error

    @property
    def _timm_name(self) -> str:
        return self.name.removeprefix("timm/")

    @cached_property
    def _dtype(self) -> torch.dtype:
        if self.device.type == "cuda":
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_native = self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if is_native else torch.float32

    def _cache_path(self, images: Examples) -> Path:
        content = tensor_digest(images) if isinstance(images, Tensor) else images.digest()
        key = f"{FORMAT_VERSION} {content} {self._timm_name} {self.image_size} {self._dtype}"
        if self.name.startswith("local-dir:"):  # weights in a folder can change under one name
            files = sorted(Path(self.name.removeprefix("local-dir:")).glob("*"))
            key += "".join(file_digest(file) for file in files if file.is_file())
        label = re.sub(r"[^\w.]+", "_", self._timm_name)[-60:]
        return self.data_dir / "features" / f"{label}-{text_digest(key)[:16]}.npy"

    def _fill_cache(self, path: Path, images: Examples) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            log.info("Features are extracted once, by the first run to ask, into %s.", path)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    with replacing(path) as file:
                        np.save(file, self._extract(images).numpy())
        except OSError as error:
            raise UserError(
                f"Features cannot be saved in {path.parent}: {error.strerror}. "
                "Choose another data_dir."
            ) from error

    def _load_model(self) -> Any:
        try:
            import timm
        except ModuleNotFoundError as error:
            raise UserError(
                "dataset.backbone needs timm, the extra `features`: pip install timm"
            ) from error
        try:
            # Building a model draws numbers. A run must not depend on whether the cache was there.
            with torch.random.fork_rng(devices=[]):
                model: Any = timm.create_model(self._timm_name, pretrained=True, num_classes=0)
        except Exception as error:  # timm and the hub's client share no narrower class
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise UserError(f"dataset.backbone={self.name} could not be loaded: {cause}") from error
        own_size = model.pretrained_cfg["input_size"][-1]
        if model.pretrained_cfg.get("fixed_input_size") and self.image_size not in (None, own_size):
            raise UserError(
                f"dataset.backbone={self.name} takes only images of side {own_size}. "
                "Set dataset.image_size=null."
            )
        return model.eval().to(self.device, self._dtype, memory_format=torch.channels_last)

    @torch.no_grad()
    def _extract(self, images: Examples) -> Tensor:
        model = self._load_model()
        side = self.image_size or model.pretrained_cfg["input_size"][-1]
        mean, std = (
            torch.tensor(model.pretrained_cfg[key], device=self.device).view(-1, 1, 1)
            for key in ("mean", "std")
        )
        batch_size = CPU_BATCH_SIZE if self.device.type == "cpu" else GPU_BATCH_SIZE
        features = []
        with tqdm(total=len(images), desc="Features", unit="image", mininterval=1) as bar:
            for start in range(0, len(images), batch_size):
                batch = images[start : start + batch_size]
                x = batch if isinstance(batch, Tensor) else batch.read(Shape(3, side, side))
                x = x.to(self.device)
                x = x if x.is_floating_point() else x / 255
                # Broadcasting against the three means also turns grey into colour.
                x = F.interpolate((x - mean) / std, side, mode="bicubic", antialias=True)
                x = x.to(self._dtype, memory_format=torch.channels_last)
                features.append(model(x).float().cpu())
                bar.update(len(x))
        return torch.cat(features)


def _require_pixels(x: Tensor) -> None:
    if x.ndim != 4 or x.shape[1] not in (1, 3):
        raise UserError(
            "dataset.backbone needs images with 1 or 3 channels, "
            f"but an example has shape {tuple(x.shape[1:])}."
        )
    # The margin lets through the overshoot of resampled images.
    if x.is_floating_point() and (x.min() < -0.25 or x.max() > 1.25):
        raise UserError(
            "dataset.backbone needs pixels from 0 to 1 or from 0 to 255, but these run from "
            f"{x.min():.3g} to {x.max():.3g}. Save the images without normalising them."
        )
