"""Choose a run's device, and make torch compute there exactly and repeatably.

A run turns off TF32, oneDNN's bfloat16 products and any autocast around it. On CUDA it also turns
on deterministic kernels. Attention then uses torch's plain kernel, whose memory grows with the
square of the sequence length. To keep the fused kernels, call
`torch.use_deterministic_algorithms(True)` before `cl_runner.run`, without a parallel launcher. An
operation that has no deterministic kernel is then an error.

The device is not part of a run's name, although its rounding and its random draws differ from the
CPU's. A checkpoint serves only its own kind of device: on another, the run starts again.
"""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from cl_runner.errors import UserError
from cl_runner.experiment.settings import Settings
from cl_runner.projection.precision import full_precision

log = logging.getLogger(__name__)

# Apple's MPS has no float64. A test in tests/devices checks this list against the methods.
NEED_FLOAT64 = {
    # These use it for their linear algebra.
    *("aop", "cf_ogd", "gpm", "kf_ogd", "ogd", "owm", "pca_ogd", "rls"),
    *("adam_nscl", "inflora", "sgp", "trgp"),
    # These use it for reservoir sampling.
    *("agem", "derpp", "er", "er_ace", "mir"),
}

_cuda_broke = threading.Event()


def device_of(settings: Settings) -> torch.device:
    """Return the device for a run, or raise a UserError if it cannot run on the one it names."""
    float64_setting = _setting_that_needs_float64(settings)
    # A user's code may need float64 too, so it goes to MPS only on request.
    is_built_in = settings.is_built_in("method") and settings.is_built_in("model")
    device = resolve_device(settings.device, auto_takes_mps=is_built_in and not float64_setting)
    if device.type == "mps" and float64_setting:
        raise UserError(f"{float64_setting} computes in float64, which MPS lacks. Use device=auto.")
    if settings.execution == "cuda_graph" and device.type != "cuda":
        raise UserError("execution=cuda_graph needs a CUDA device. Use execution=auto.")
    return device


def _setting_that_needs_float64(settings: Settings) -> str | None:
    if settings.higher_order_directions:
        return "higher_order_directions"
    method = settings.method["name"]
    return f"method={method}" if method in NEED_FLOAT64 else None


def resolve_device(name: str, auto_takes_mps: bool = False) -> torch.device:
    """Turn the setting `device`, such as "auto" or "cuda:1", into a device of this machine."""
    if name == "cpu":
        return torch.device("cpu")
    gpus = [f"cuda:{index}" for index in usable_gpus()]
    usable = ["cpu", *gpus]
    if torch.backends.mps.is_available():
        usable.append("mps")
    if name in ("auto", "cuda") and gpus:
        name = gpus[0]
    elif name == "auto":
        name = "mps" if auto_takes_mps and "mps" in usable else "cpu"
    if name not in usable:
        raise UserError(f"device={name} is not on this machine. It has auto, {', '.join(usable)}.")
    if name == "mps":
        _warn_once("Apple's MPS is untested, and may be slower than device=cpu on small networks.")
    return torch.device(name)


def usable_gpus() -> list[int]:
    """Return the indices of the GPUs for which the installed torch has kernels.

    This compares architectures and launches no kernel. A launch would create a CUDA context, which
    holds memory on that GPU until the process ends, in the launcher and in every worker.
    """
    usable = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        capability, builds = torch.cuda.get_device_capability(index), torch.cuda.get_arch_list()
        if torch.version.hip or any(_runs_on(capability, build) for build in builds):
            usable.append(index)
        else:
            _warn_once(
                f"cuda:{index} ({torch.cuda.get_device_name(index)}) is left out: it is "
                f"sm_{capability[0]}{capability[1]}, and this torch has kernels for "
                f"{', '.join(builds)}. pytorch.org has other builds."
            )
    return usable


def _runs_on(capability: tuple[int, int], build: str) -> bool:
    """Return whether a build such as "sm_80" or "compute_90" runs on a GPU of this capability.

    Machine code (sm_) also runs on later GPUs of its generation, and PTX (compute_) on all later
    GPUs.
    """
    kind, number, suffix = re.split(r"_(\d+)", build)
    oldest = divmod(int(number), 10)
    if suffix == "a":  # Such a build is for one architecture alone.
        return capability == oldest
    spans_generations = kind == "compute" and not suffix
    return capability >= oldest and (spans_generations or capability[0] == oldest[0])


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def device_name(device: torch.device) -> str:
    """Return the model of a CUDA GPU, or else "cpu" or "mps"."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


@contextmanager
def computing_on(device: torch.device) -> Iterator[None]:
    """Keep a run's result independent of the precision that its caller has set for torch."""
    if device.type != "cuda":
        with full_precision(device):
            yield
        return
    with torch.cuda.device(device), exact_and_repeatable():
        try:
            yield
        except Exception:
            try:  # If CUDA fails again, the error is one that lasts.
                torch.cuda.synchronize(device)
            except RuntimeError:
                _cuda_broke.set()
            raise


@contextmanager
def exact_and_repeatable() -> Iterator[None]:
    """Make CUDA compute in full float32 and in a fixed order, and restore the settings afterwards.

    An operation that has no deterministic kernel runs all the same, with torch's warning.
    """
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs this to repeat.
    cudnn, mode = torch.backends.cudnn, torch.get_deterministic_debug_mode()
    wanted = [
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
        (torch.utils.deterministic, "fill_uninitialized_memory", False),
    ]
    found = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
    # Fused attention has a deterministic backward pass only in the mode "error", which would stop
    # every model with an operation that has none. Plain attention is deterministic in any mode.
    is_strict = mode == 2  # This is the number of the mode "error".
    attention = nullcontext() if is_strict else sdpa_kernel(SDPBackend.MATH)
    try:
        for each in wanted:
            setattr(*each)
        torch.set_deterministic_debug_mode(mode or "warn")
        with _without_tf32(), attention:
            yield
    finally:
        for each in found:
            setattr(*each)
        torch.set_deterministic_debug_mode(mode)


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Add cuDNN's old flag, `allow_tf32`, to what `full_precision` turns off.

    A user's model may read it, as `torch.backends.cudnn.flags` does, and reading it raises an error
    while it disagrees with the new flags.
    """
    cudnn: Any = torch.backends.cudnn
    found = [(each, each.fp32_precision) for each in (cudnn.conv, cudnn.rnn)]
    was_allowed = False
    try:
        with full_precision(torch.device("cuda")):
            try:
                was_allowed = cudnn.allow_tf32
            except RuntimeError:  # The new flags are off by now, so the old one is on.
                was_allowed = True
            cudnn.allow_tf32 = False
            cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"  # They would inherit.
            yield
    finally:
        cudnn.allow_tf32 = was_allowed  # This overwrites the new flags too.
        for operation, precision in found:
            for setting in ("none", precision):  # "none" inherits, which may be what it did.
                if operation.fp32_precision != precision:
                    operation.fp32_precision = setting


def cuda_is_broken() -> bool:
    """Return whether a device-side assert has made CUDA unusable until this process ends."""
    return _cuda_broke.is_set()
