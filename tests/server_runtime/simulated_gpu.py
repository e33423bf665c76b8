"""A stand-in for a GPU, to run the TensorRT back end's own logic where there is none.

It holds that code to NVIDIA's documented rules, keeps "device" memory apart from the host's, and
computes with ONNX Runtime. It shows nothing about how TensorRT itself behaves.
"""

import ctypes
import re
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import onnxruntime
import tensorrt_rtx
from cuda.bindings import driver

from fewbytes.server_model import INPUT, OUTPUTS

OK = driver.CUresult.CUDA_SUCCESS


class Driver:
    def __init__(self):
        self.memory, self.graphs, self.live = {}, {}, set()
        self.queued, self.captured, self.launches = [], None, 0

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
                return (OK,)
            value = getattr(self, f"_{name[2:]}")(*arguments)
            return (OK,) if value is None else (OK, value)

        return call

    def enqueue(self, work):
        (self.queued if self.captured is None else self.captured).append(work)

    def _new(self, kind, size=1):
        block = np.full(size, 0xFF, np.uint8)
        self.memory[block.ctypes.data] = block
        self.live.add(block.ctypes.data)
        return kind(block.ctypes.data)

    def _copy(self, target, source, size, stream):
        assert size <= min(len(self.memory[target]), len(self.memory[source]))  # so it is pinned
        self.enqueue(lambda: ctypes.memmove(target, source, size))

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
        assert self.captured is None
        while self.queued:
            self.queued.pop(0)()

    def _StreamBeginCapture(self, stream, mode):
        self.captured = []

    def _StreamEndCapture(self, stream):
        graph = self._new(driver.CUgraph)
        self.graphs[int(graph)], self.captured = self.captured, None
        return graph

    def _GraphInstantiate(self, graph, flags):
        instance = self._new(driver.CUgraphExec)
        self.graphs[int(instance)] = self.graphs[int(graph)]
        return instance

    def _GraphLaunch(self, instance, stream):
        self.launches += 1
        self.queued += self.graphs[int(instance)]


class Context:
    def __init__(self, gpu, session):
        self.gpu, self.session, self.addresses, self.is_warm = gpu, session, {}, False

    def set_input_shape(self, name, shape):
        self.shape = shape
        return name == INPUT

    def set_tensor_address(self, name, memory):
        self.addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        assert self.is_warm or self.gpu.driver.captured is None
        self.is_warm = True
        self.gpu.driver.enqueue(self._compute)
        return stream_handle in self.gpu.driver.live

    def _compute(self):
        tensors = {name: self.gpu.driver.memory[at] for name, at in self.addresses.items()}
        features = np.ndarray(self.shape, np.float32, tensors[INPUT])
        for name, value in zip(OUTPUTS, self.session.run(OUTPUTS, {INPUT: features}), strict=True):
            is_wrong = self.gpu.fault == (name, len(features))
            np.ndarray(value.shape, value.dtype, tensors[name])[:] = value + is_wrong


class Gpu:
    """tensorrt-rtx really builds its engines; loading one finds the graph that it came from."""

    def __init__(self, build_engine):
        self.driver, self.fault = Driver(), None
        self.name, self.capability = "Simulated", (8, 9)
        self.built, self._build_engine = {}, build_engine

    def build_engine(self, graph):
        plan = self._build_engine(graph) + bytes([len(self.built)])
        self.built[plan] = graph
        return plan

    def deserialize_cuda_engine(self, serialized_engine):
        if not self.built.get(serialized_engine):
            return None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.built[serialized_engine], options)
        return SimpleNamespace(
            create_runtime_config=lambda: SimpleNamespace(),
            create_execution_context=lambda *_: Context(self, session),
        )


def install(monkeypatch):
    from fewbytes import engines
    from server_runtime.backends import cuda

    gpu = Gpu(engines.build_engine)
    monkeypatch.setattr(cuda, "_driver", lambda: gpu.driver)
    monkeypatch.setattr(engines, "find_gpu", lambda: engines.Gpu(gpu.name, gpu.capability))
    monkeypatch.setattr(engines, "build_engine", gpu.build_engine)
    monkeypatch.setattr(tensorrt_rtx, "Runtime", lambda logger: gpu)
    return gpu
