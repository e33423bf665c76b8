"""A stand-in for torch's CUDA, to find tensors on the wrong device where there is no GPU.

All is computed on the CPU, but memory that was asked for on "cuda" is marked, and is held to
CUDA's rules: it mixes with no other, and numpy cannot read it. It shows nothing about CUDA's
kernels, precision or speed.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda", 0)
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "backward"}


def _tensors(value):
    if isinstance(value, Tensor):
        return [value]
    return [t for each in value for t in _tensors(each)] if isinstance(value, list | tuple) else []


def _is_marked(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def _marked(value):
    for tensor in _tensors(value):
        tensor.untyped_storage().on_gpu = True
    return value


class Placement(TorchFunctionMode):
    calls_on_gpu = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        tensors = _tensors([*args, *kwargs.values()])
        on_gpu = [*map(_is_marked, tensors)]
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._moved(function, on_gpu[0], *args, **kwargs)
        kwargs.pop("pin_memory", None)
        if (device := kwargs.get("device")) and torch.device(device).type == "cuda":
            return _marked(function(*args, **kwargs | {"device": "cpu"}))
        if not any(on_gpu):
            return function(*args, **kwargs)
        self.calls_on_gpu += 1
        if name == "__get__" and function.__self__.__name__ in _PROPERTIES:
            return _PROPERTIES[function.__self__.__name__]
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy")
        if name == "register_hook":
            return function(args[0], lambda gradient: args[1](_marked(gradient)))
        if name in ("__getitem__", "__setitem__") and on_gpu[0]:
            return _marked(function(*args, **kwargs))  # indices and values may be anywhere
        if name in _MAY_MIX:
            return function(*args, **kwargs)
        if any(t.ndim and not marked for t, marked in zip(tensors, on_gpu, strict=True)):
            raise RuntimeError(f"{name} was given tensors on both devices")
        return _marked(function(*args, **kwargs))

    def _moved(self, function, is_on_gpu, tensor, *args, **kwargs):
        if function.__name__ == "cpu":
            return tensor.clone() if is_on_gpu else tensor
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        wanted = is_on_gpu if device is None else device.type == "cuda"
        if args and isinstance(args[0], Tensor):
            wanted = _is_marked(args[0])
        moved = tensor.to(dtype or tensor.dtype, copy=wanted != is_on_gpu)
        return _marked(moved) if wanted else moved


@contextmanager
def simulated_cuda():
    import torch._dynamo  # optimisers import it, and it asks about the real devices

    placement, autocast = Placement(), torch.autocast
    stand_ins = {
        "cuda.is_available": lambda: True,
        "cuda.is_bf16_supported": lambda **_: False,
        "cuda.is_current_stream_capturing": lambda: False,
        "cuda.get_rng_state": lambda _: None,
        "cuda.set_rng_state": lambda *_: None,
        "cuda.manual_seed": lambda _: None,
        "cuda.manual_seed_all": lambda _: None,
        "cuda.synchronize": lambda: None,
        "cuda.max_memory_allocated": lambda: placement.calls_on_gpu,
        "autocast": lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs),
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(f"torch.{name}", stand_in))
        stack.enter_context(mock.patch.dict("os.environ"))
        yield stack.enter_context(placement)
