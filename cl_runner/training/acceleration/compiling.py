"""A traced step as machine code, for the CPU.

Calling torch costs more than the arithmetic of a small layer. Here every intermediate result keeps
the memory that it had in the trace, so views cost nothing, and each stretch of operations that
c_source.py knows becomes one C function. torch runs the operations in between.
"""

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cl_runner.training.acceleration.c_source import Translator
from cl_runner.training.acceleration.tracing import Trace, TracedCall, binding, concrete, storage

FLAGS = "-O2 -march=native -fopenmp-simd -fno-math-errno -fno-trapping-math -shared -fPIC"
KERNELS = Path(__file__).with_suffix(".h")
# What torch computes is copied into place. A saved call pays for copying about this much.
BYTES_FOR_A_CALL = 50_000


class NoCompiler(Exception):
    pass


def compiled(trace: Trace, only_if_faster: bool) -> Callable[..., None] | None:
    translator = Translator()
    calls = [call for call in trace.calls if not _is_view(call)]
    pieces = [_translated(translator, call) or call for call in calls]
    left = [piece for piece in pieces if isinstance(piece, TracedCall)]
    copied = sum(value.sample.nbytes for call in left for value in call.results if value)
    if only_if_faster and copied > BYTES_FOR_A_CALL * (len(trace.calls) - len(left)):
        return None

    stretches: list[list[Any]] = [list(run) for _, run in groupby(pieces, type)]
    functions = [
        f"int stretch_{number}(void **p) {{\n{''.join(stretch)}return 0;\n}}\n"
        for number, stretch in enumerate(stretches)
        if isinstance(stretch[0], str)
    ]
    library = _library(KERNELS.read_text() + "".join(functions), os.environ.get("CC", "cc"))
    addresses = [tensor.data_ptr() for tensor in translator.tensors]
    pointers = (ctypes.c_void_p * len(addresses))(*addresses)
    actions: list[Callable[[], Any]] = []
    for number, stretch in enumerate(stretches):
        if isinstance(stretch[0], str):
            actions.append(partial(library[f"stretch_{number}"], pointers))
        else:
            actions += map(_by_torch, stretch)
    places = [value.sample for value in trace.inputs]

    def step(*inputs: Tensor, _keep_alive: object = translator.tensors) -> None:
        for place, tensor in zip(places, inputs, strict=True):
            place.copy_(tensor)
        for action in actions:
            if action():
                raise IndexError("A label or an index in the step is out of range.")

    return step


def _is_view(call: TracedCall) -> bool:
    if torch.Tag.inplace_view in call.op.tags:
        return True
    source = concrete(call.args[0]) if call.args else None
    shares = [storage(value.sample) for value in call.results if value]
    return isinstance(source, Tensor) and not call.written and set(shares) == {storage(source)}


def _translated(translator: Translator, call: TracedCall) -> str | None:
    parameters = call.op._schema.arguments
    arguments = {each.name: each.default_value for each in parameters}
    arguments |= zip(arguments.copy(), concrete(call.args), strict=False)
    arguments |= {name: concrete(value) for name, value in call.kwargs.items()}
    results: list[Any] = [value.sample for value in call.results if value]
    results = results or [arguments.get("out", arguments.get("self"))]
    if call.op.namespace != "aten" or not isinstance(results[0], Tensor):
        return None
    return translator.translate(call.op.overloadpacket.__name__.rstrip("_"), arguments, results)


def _by_torch(call: TracedCall) -> Callable[[], None]:
    kwargs = {name: concrete(value) for name, value in call.kwargs.items()}
    compute = partial(binding(call), *concrete(call.args), **kwargs)
    places = [(index, value.sample) for index, value in enumerate(call.results) if value]

    def action() -> None:
        results = compute()
        for index, place in places:
            place.copy_(results if isinstance(results, Tensor) else results[index])

    return action


@lru_cache(maxsize=64)  # tasks and seeds mostly have the same source
def _library(source: str, compiler: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = str(Path(folder, "step.so"))
        command = [*shlex.split(compiler), *FLAGS.split(), "-xc", "-", "-o", file, "-lm"]
        try:
            subprocess.run(command, input=source, text=True, capture_output=True, check=True)
            return ctypes.CDLL(file)
        except OSError as error:
            raise NoCompiler(str(error)) from error
        except subprocess.CalledProcessError as error:
            raise NoCompiler(f"{compiler} says: {' '.join(error.stderr.split())[:200]}") from error
