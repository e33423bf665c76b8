"""The classifier on TensorRT: a CUDA graph for each bucket of batch sizes, copies included."""

from bisect import bisect_left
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


def _context_options(engine: Any) -> tuple[Any, ...]:
    if not engines.is_rtx():
        return ()
    # By default it would run slower kernels while it compiles, and the graph would capture those.
    config = engine.create_runtime_config()
    eager = engines.tensorrt_module().DynamicShapesKernelSpecializationStrategy.EAGER
    config.dynamic_shapes_kernel_specialization_strategy = eager
    return (config,)


class TensorRTBackend:
    def __init__(self, name: str, graph: bytes, width: int, classes: int, folder: Path) -> None:
        engines.require_gpu()  # refuses where there is none
        self.name, self.buckets = name, engines.buckets(width)
        self._stream = stream = cuda.Stream()
        self._runtime = engines.start("Runtime")
        self._engine = _load_engine(self._runtime, graph, folder)
        rows = self.buckets[-1]
        buffers = [
            stream.allocate((rows, width), np.float32),
            stream.allocate((rows, classes), np.float32),
            stream.allocate((rows,), np.int32),
            stream.allocate((rows,), np.float32),
        ]
        self.features, self.logits, self.label, self.confidence = (host for host, _ in buffers)
        self._buffers = dict(zip((INPUT, *OUTPUTS), buffers, strict=True))
        self._contexts: list[Any] = []  # a graph is valid while its context lives, unchanged
        self._context_options = _context_options(self._engine)
        self._graphs = [self._capture(batch) for batch in self.buckets]

    def _capture(self, batch: int) -> Any:
        stream = self._stream
        context = self._engine.create_execution_context(*self._context_options)
        self._contexts.append(checked(context, "make a context"))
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
