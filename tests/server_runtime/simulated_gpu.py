"""A stand-in for a GPU, to run the TensorRT back end's own logic where there is none.

It holds that code to NVIDIA's documented rules, keeps "device" memory apart from the host's, and
computes with ONNX Runtime. It shows nothing about how TensorRT itself behaves.
"""

import ctypes
import gc
import re
import weakref
from collections import defaultdict
from contextlib import suppress

import numpy as np
import onnxruntime
import tensorrt_rtx
from cuda.bindings import driver

from fewbytes.server_model import INPUT, OUTPUTS

OK = driver.CUresult.CUDA_SUCCESS
ACTIVATION_BYTES = 1000


class Driver:
    def __init__(self):
        self.memory, self.graphs, self.live = {}, {}, set()
        self.queued, self.captured = defaultdict(list), {}  # by stream
        self.launches, self.freed = 0, []

    def __getattr__(self, name):
        real = getattr(driver, name)
        if not name.startswith("cu"):
            return real

        def call(*arguments):
            # The real bindings convert the arguments, and only then find that there is no driver.
            with suppress(RuntimeError):
                real(*arguments)
            if re.search("Free|Destroy", name):
                self.live.remove(int(arguments[0]))
                self.freed.append((name, int(arguments[0])))
                return (OK,)
            value = getattr(self, f"_{name[2:]}")(*arguments)
            return (OK,) if value is None else (OK, value)

        return call

    def enqueue(self, stream, work):
        self.captured.get(int(stream), self.queued[int(stream)]).append(work)

    def _new(self, kind, size=1):
        block = np.full(size, 0xFF, np.uint8)
        self.memory[block.ctypes.data] = block
        self.live.add(block.ctypes.data)
        return kind(block.ctypes.data)

    def _copy(self, target, source, size, stream):
        assert size <= min(len(self.memory[target]), len(self.memory[source]))  # so it is pinned
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    _MemcpyHtoDAsync = _MemcpyDtoHAsync = _copy

    def _Init(self, _):
        pass

    _CtxSetCurrent = _Init

    def _DeviceGet(self, ordinal):
        return driver.CUdevice(ordinal)

    def _DevicePrimaryCtxRetain(self, device):
        return driver.CUcontext(1)

    def _StreamCreate(self, flags):
        return self._new(driver.CUstream)

    def _MemAllocHost(self, size):
        return self._new(int, size)

    def _MemAlloc(self, size):
        return self._new(driver.CUdeviceptr, size)

    def _StreamSynchronize(self, stream):
        assert int(stream) not in self.captured
        for work in self.queued.pop(int(stream), ()):
            work()

    def _StreamBeginCapture(self, stream, mode):
        assert not gc.isenabled()  # or it might free memory, which a capture forbids
        self.captured[int(stream)] = []

    def _StreamEndCapture(self, stream):
        graph = self._new(driver.CUgraph)
        self.graphs[int(graph)] = self.captured.pop(int(stream))
        return graph

    def _GraphInstantiate(self, graph, flags):
        instance = self._new(driver.CUgraphExec)
        self.graphs[int(instance)] = self.graphs[int(graph)]
        return instance

    def _GraphLaunch(self, instance, stream):
        self.launches += 1
        self.queued[int(stream)] += self.graphs[int(instance)]


class Owned:
    """One of TensorRT's objects. Unlike the real bindings, it keeps no other alive."""

    def __init__(self, gpu):
        self.gpu = gpu

    def __del__(self):
        self.gpu.driver.freed.append((type(self).__name__, None))


class Config(Owned):
    def set_execution_context_allocation_strategy(self, strategy):
        self.strategy = strategy


class Context(Owned):
    def __init__(self, gpu, session):
        self.gpu, self.session, self.addresses, self.is_warm = gpu, session, {}, False

    def set_device_memory(self, memory, size):
        assert ACTIVATION_BYTES <= size <= len(self.gpu.driver.memory[memory])
        self.device_memory = memory

    def set_input_shape(self, name, shape):
        self.shape = shape
        return name == INPUT

    def set_tensor_address(self, name, memory):
        self.addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        assert self.is_warm or stream_handle not in self.gpu.driver.captured
        self.is_warm, compute = True, weakref.WeakMethod(self._compute)
        self.gpu.activations.add(self.device_memory)
        self.gpu.driver.enqueue(stream_handle, lambda: compute()())
        return stream_handle in self.gpu.driver.live

    def _compute(self):
        tensors = {name: self.gpu.driver.memory[at] for name, at in self.addresses.items()}
        features = np.ndarray(self.shape, np.float32, tensors[INPUT])
        for name, value in zip(OUTPUTS, self.session.run(OUTPUTS, {INPUT: features}), strict=True):
            is_wrong = self.gpu.fault == (name, len(features))
            np.ndarray(value.shape, value.dtype, tensors[name])[:] = value + is_wrong


class Engine(Owned):
    device_memory_size_v2 = ACTIVATION_BYTES

    def __init__(self, gpu, graph):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.gpu, self.session = gpu, onnxruntime.InferenceSession(graph, options)

    def create_runtime_config(self):
        return Config(self.gpu)

    def create_execution_context(self, option):
        strategy = option.strategy if isinstance(option, Config) else option
        assert strategy == tensorrt_rtx.ExecutionContextAllocationStrategy.USER_MANAGED
        return Context(self.gpu, self.session)


class Runtime(Owned):
    def deserialize_cuda_engine(self, serialized_engine):
        graph = self.gpu.built.get(serialized_engine)
        return Engine(self.gpu, graph) if graph else None


class Gpu:
    """tensorrt-rtx really builds its engines; loading one finds the graph that it came from."""

    def __init__(self, build_engine):
        self.driver, self.fault, self.activations = Driver(), None, set()
        self.name, self.capability = "Simulated", (8, 9)
        self.built, self._build_engine = {}, build_engine

    def build_engine(self, graph):
        plan = self._build_engine(graph) + bytes([len(self.built)])
        self.built[plan] = graph
        return plan


def install(monkeypatch):
    from fewbytes import engines
    from server_runtime.backends import cuda

    gpu = Gpu(engines.build_engine)
    monkeypatch.setattr(cuda, "_driver", lambda: gpu.driver)
    monkeypatch.setattr(engines, "find_gpu", lambda: engines.Gpu(gpu.name, gpu.capability))
    monkeypatch.setattr(engines, "build_engine", gpu.build_engine)
    monkeypatch.setattr(tensorrt_rtx, "Runtime", lambda logger: Runtime(gpu))
    return gpu
