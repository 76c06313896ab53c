"""Which library multiplies float32 matrices on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@cache
def _stays_exact() -> bool:
    try:
        return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()
    except AttributeError:  # these are private, so another torch may lack them
        return False


@contextmanager
def fast_products() -> Iterator[None]:
    """oneDNN in place of MKL, which runs at less than half the speed on AMD's processors.

    torch takes oneDNN only when it is allowed to round to bfloat16, and oneDNN does round only
    where there are AMX units. So the permission is given only where it cannot be used. A call to
    oneDNN costs some 20 µs more, so this is for large products.
    """
    if not _stays_exact():
        yield
        return
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before
