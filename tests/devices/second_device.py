"""A device that computes on the CPU, and refuses the mixing of devices that CUDA refuses.

Importing this makes it the process's accelerator for good, so only a process of its own does.
"""

import copy

import torch
from torch import Tensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("second")
DEVICE, CPU, aten = torch.device("second", 0), torch.device("cpu"), torch.ops.aten

# Their indices may lie on the CPU.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
TAKE_A_CPU_SCALAR = {*INDEXING, aten.fill_, aten.masked_fill, aten.masked_fill_}
FACTORIES = [
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step),
    *(aten.randperm.default, aten.randperm.generator),
]

dtypes_met = set()


class Misplaced(BaseException):
    """Not an Exception, so that no fallback in the code under test can hide it."""


class OnDevice(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        with torch.inference_mode(held.is_inference()):
            self = Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)
        self.held = held
        dtypes_met.add(held.dtype)
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return compute(op, *args, **kwargs or {})

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __reduce_ex__(self, protocol):
        return OnDevice, (self.held,)

    def __deepcopy__(self, memo):
        twin = OnDevice(self.held.clone()).requires_grad_(self.requires_grad)
        vars(twin).update({k: copy.deepcopy(v) for k, v in vars(self).items() if k != "held"})
        return twin

    def tolist(self):
        return self.held.tolist()

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def follow_layout(self):
        """After an operation in place, such as t_ or resize_, has changed that of `held`."""
        held = self.held
        if (self.shape, self.stride()) != (held.shape, held.stride()):
            with no_dispatch(), torch._C._PreserveDispatchKeyGuard():
                torch._C._set_meta_in_tls_dispatch_include(True)
                storage = Tensor.untyped_storage(self)
                self.set_(storage, held.storage_offset(), held.shape, held.stride())


def compute(op, *args, **kwargs):
    refuse_mixing(op, args, kwargs)
    given = {}

    def unwrap(value):
        if isinstance(value, Tensor):
            held = value.held if isinstance(value, OnDevice) else value
            given[id(held)] = value
            return held
        return CPU if isinstance(value, torch.device) else value

    def wrap(value):
        if not isinstance(value, Tensor) or kwargs.get("device") == CPU:
            return value
        if id(value) not in given:
            return OnDevice(value)
        if isinstance(same := given[id(value)], OnDevice):
            same.follow_layout()
        return same

    plain_args, plain_kwargs = tree_map(unwrap, (args, kwargs))
    return tree_map(wrap, op(*plain_args, **plain_kwargs))


def refuse_mixing(op, args, kwargs):
    if kwargs.get("generator") is not None:
        raise Misplaced(f"{op} got a CPU generator for a tensor on the device")
    if op.overloadpacket in (aten.copy_, aten._to_copy):
        return
    if op.overloadpacket in INDEXING and isinstance(args[0], OnDevice):
        args = (args[0], *args[2:])
    written = [kwargs.get("out"), args[0] if op._schema.is_mutable and args else None]
    for value in tree_leaves((args, kwargs)):
        if isinstance(value, Tensor) and not isinstance(value, OnDevice):
            takes_scalars = torch.Tag.pointwise in op.tags or op.overloadpacket in TAKE_A_CPU_SCALAR
            if value.ndim or not takes_scalars or any(value is each for each in written):
                raise Misplaced(f"{op} got a tensor of shape {tuple(value.shape)} on the CPU")


def _copy_from(source, target, non_blocking=False):
    return compute(aten.copy_.default, target, source)


_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
for factory in FACTORIES:
    _kernels.impl(factory, lambda *a, op=factory, **k: compute(op, *a, **k), "PrivateUse1")

# It draws from the CPU's generator, so a run on it can be held to one on the CPU.
torch.second.get_rng_state = lambda device: torch.get_rng_state()
torch.second.set_rng_state = lambda state, device: torch.set_rng_state(state)
torch.second.get_amp_supported_dtype = lambda: [torch.bfloat16]
torch.accelerator.synchronize = lambda device: None
torch.serialization.add_safe_globals([OnDevice])
torch.autograd.set_multithreading_enabled(False)
