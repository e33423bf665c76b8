"""The little of the CUDA driver that the TensorRT back end needs."""

import ctypes
import gc
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fewbytes.errors import UserError


def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise UserError(
            "TensorRT needs the package cuda-bindings; run pip install cuda-bindings."
        ) from None
    return driver


def _checked(result: tuple[Any, ...]) -> Any:
    """The bindings return a status and then any value."""
    if result[0]:
        raise UserError(
            f"The GPU reported {result[0].name}; check it with nvidia-smi, "
            "or use --backend onnxruntime."
        )
    return result[-1]


class Stream:
    """A stream on the first visible GPU. What it makes or keeps is freed with it, last first."""

    def __init__(self) -> None:
        self._driver = driver = _driver()
        _checked(driver.cuInit(0))
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)  # or at exit, while the driver still runs
        # TensorRT shares the primary context, which is kept for the life of the process.
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(0))))
        self._enter_context()
        flags = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._stream = self._own(driver.cuStreamCreate(flags), driver.cuStreamDestroy)
        self.handle = int(self._stream)

    def _enter_context(self) -> None:
        """A context is current for one thread, and a model may be loaded on another."""
        _checked(self._driver.cuCtxSetCurrent(self._context))

    def _own(self, result: tuple[Any, ...], free: Callable[[Any], object]) -> Any:
        resource = _checked(result)
        self._cleanup.callback(free, resource)
        self._cleanup.callback(self._driver.cuCtxSetCurrent, self._context)
        return resource

    def keep(self, thing: Any) -> Any:
        """Be the only holder of another library's object, until all that came later is freed."""
        self._own((0, [thing]), list.clear)
        return thing

    def reserve(self, size_bytes: int) -> int:
        """The address of room on the GPU."""
        driver = self._driver
        return int(self._own(driver.cuMemAlloc(max(1, size_bytes)), driver.cuMemFree))

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> tuple[NDArray[Any], int]:
        """Zeros in pinned memory, and as much room on the GPU."""
        driver, zeros = self._driver, np.zeros(shape, dtype)
        host = self._own(driver.cuMemAllocHost(zeros.nbytes), driver.cuMemFreeHost)
        memory = (ctypes.c_uint8 * zeros.nbytes).from_address(int(host))
        vars(memory)["stream"] = self  # so that no view outlives the memory
        pinned = np.ctypeslib.as_array(memory).view(dtype).reshape(shape)
        pinned[:] = zeros
        return pinned, self.reserve(zeros.nbytes)

    def upload(self, host: NDArray[Any], device: int) -> None:
        copy = self._driver.cuMemcpyHtoDAsync
        _checked(copy(device, host.ctypes.data, host.nbytes, self._stream))

    def download(self, host: NDArray[Any], device: int) -> None:
        copy = self._driver.cuMemcpyDtoHAsync
        _checked(copy(host.ctypes.data, device, host.nbytes, self._stream))

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """A CUDA graph of the work that enqueue puts on this stream."""
        driver = self._driver
        enqueue()  # the first call for a shape does set-up that cannot be captured
        _checked(driver.cuStreamSynchronize(self._stream))
        # Other threads may go on serving an older model meanwhile.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        with ExitStack() as restore:
            if gc.isenabled():  # freeing an older model on this thread would spoil the capture
                gc.disable()
                restore.callback(gc.enable)
            _checked(driver.cuStreamBeginCapture(self._stream, mode))
            try:
                enqueue()
            finally:
                graph = self._own(driver.cuStreamEndCapture(self._stream), driver.cuGraphDestroy)
        return self._own(driver.cuGraphInstantiate(graph, 0), driver.cuGraphExecDestroy)

    def launch(self, graph: Any) -> None:
        """Run a captured graph to its end."""
        self._enter_context()
        _checked(self._driver.cuGraphLaunch(graph, self._stream))
        _checked(self._driver.cuStreamSynchronize(self._stream))
