"""The classifier on TensorRT: a CUDA graph for each bucket of batch sizes, copies included."""

from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fewbytes import engines
from fewbytes.cli import note
from fewbytes.engines import checked
from fewbytes.server_model import INPUT, OUTPUTS
from server_runtime.backends import cuda


def _load_engine(runtime: Any, graph: bytes, folder: Path) -> Any:
    """The cached engine or, where there is none that TensorRT accepts, a new one."""
    path = engines.engine_path(folder, graph)
    plan = engines.read_engine(path)
    if plan and (engine := runtime.deserialize_cuda_engine(plan)) is not None:
        return engine
    note(f"Building the TensorRT engine {path}")
    plan = engines.build_engine(graph)
    try:
        engines.write_engine(path, plan)
    except OSError as error:
        note(f"The engine cannot be kept ({error.strerror}), so each start will build it again.")
    return checked(runtime.deserialize_cuda_engine(plan), "load its engine on this GPU")


def _context_option(engine: Any) -> Any:
    """For contexts that are given their device memory."""
    trt = engines.tensorrt_module()
    strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
    if not engines.is_rtx():
        return strategy
    config = checked(engine.create_runtime_config(), "configure its contexts")
    config.set_execution_context_allocation_strategy(strategy)
    # By default it would run slower kernels while it compiles, and the graph would capture those.
    eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
    config.dynamic_shapes_kernel_specialization_strategy = eager
    return config


def _contexts(stream: cuda.Stream, engine: Any) -> Iterator[Any]:
    """As many as are wanted. Only one runs at a time, so they share the room for activations."""
    is_10_0 = not hasattr(engine, "device_memory_size_v2")
    size_bytes = engine.device_memory_size if is_10_0 else engine.device_memory_size_v2
    memory, option = stream.reserve(size_bytes), stream.keep(_context_option(engine))
    while True:
        context = stream.keep(checked(engine.create_execution_context(option), "make a context"))
        if is_10_0:
            context.device_memory = memory
        else:
            context.set_device_memory(memory, size_bytes)
        yield context


class TensorRTBackend:
    """A graph needs its context, a context its memory and its engine, and that the runtime.

    The stream alone holds them all, so each is freed before what it needs.
    """

    def __init__(self, name: str, graph: bytes, width: int, classes: int, folder: Path) -> None:
        engines.require_gpu()  # refuses where there is none
        self.name, self.buckets = name, engines.buckets(width)
        self._stream = stream = cuda.Stream()
        engine = stream.keep(_load_engine(stream.keep(engines.start("Runtime")), graph, folder))
        rows = self.buckets[-1]
        buffers = [
            stream.allocate((rows, width), np.float32),
            stream.allocate((rows, classes), np.float32),
            stream.allocate((rows,), np.int32),
            stream.allocate((rows,), np.float32),
        ]
        self.features, self.logits, self.label, self.confidence = (host for host, _ in buffers)
        self._buffers = dict(zip((INPUT, *OUTPUTS), buffers, strict=True))
        self._graphs = list(map(self._capture, self.buckets, _contexts(stream, engine)))

    def _capture(self, batch: int, context: Any) -> Any:
        """The graph is valid only while the context stays unchanged, so each has its own."""
        stream = self._stream
        checked(context.set_input_shape(INPUT, self.features[:batch].shape), "take the batch")
        for name, (_, device) in self._buffers.items():
            checked(context.set_tensor_address(name, device), f"bind {name}")

        def enqueue() -> None:
            stream.upload(self.features[:batch], self._buffers[INPUT][1])
            checked(context.execute_async_v3(stream.handle), "run the classifier")
            for host, device in map(self._buffers.__getitem__, OUTPUTS):
                stream.download(host[:batch], device)

        return stream.capture(enqueue)

    def run(self, batch: int) -> None:
        # Rows past the batch hold old features, and no row's answer depends on another's.
        self._stream.launch(self._graphs[bisect_left(self.buckets, batch)])
