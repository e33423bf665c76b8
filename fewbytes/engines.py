"""Building TensorRT engines and keeping them, alike for tensorrt 10, 11 and tensorrt-rtx.

The export and the server both build them. TensorRT is imported only when it is called for.
"""

import ctypes
import hashlib
import importlib
import json
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.server_model import INPUT
from fewbytes.storage import staged_file

ENGINES = "engines"  # in an export, but outside its checksums, so that a new export keeps it
BUCKETS = (1, 4, 16, 64, 256, 1024)
_TUNED_BATCH = 64
_BATCH_VALUES = 1 << 20  # a CNN's maps take hundreds of bytes for each value of its input
_DIGEST = ".sha256"
_TURING = (7, 5)
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]


def find_gpu() -> Gpu | None:
    """The first visible GPU."""
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    major, minor = parts = ctypes.c_int(), ctypes.c_int()
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        if not (
            driver.cuInit(0)
            or driver.cuDeviceGet(ctypes.byref(device), 0)
            or driver.cuDeviceGetName(name, len(name), device)
            or any(
                driver.cuDeviceGetAttribute(ctypes.byref(part), attribute, device)
                for part, attribute in zip(parts, _CAPABILITY_ATTRIBUTES, strict=True)
            )
        ):
            return Gpu(name.value.decode(), (major.value, minor.value))
    return None


def require_gpu() -> Gpu:
    """Call it first: with no driver, TensorRT can crash."""
    if gpu := find_gpu():
        return gpu
    raise UserError(
        "TensorRT needs an NVIDIA GPU and its driver, and this machine shows none; "
        "use a machine that has them, or leave TensorRT out and serve on onnxruntime."
    )


def tensorrt_module() -> Any:
    """The first of tensorrt and tensorrt_rtx that is installed."""
    for name in ("tensorrt", "tensorrt_rtx"):
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        if name != "tensorrt" or int(module.__version__.partition(".")[0]) >= 10:
            return module
    raise UserError(
        "Neither tensorrt (10 or later) nor tensorrt-rtx is installed; "
        "run pip install tensorrt cuda-bindings."
    )


def is_rtx() -> bool:
    return bool(tensorrt_module().__name__ == "tensorrt_rtx")


def _is_rtx_on_turing() -> bool:
    """The default engines of tensorrt-rtx run on Ampere and later, so Turing needs its own."""
    return is_rtx() and (gpu := find_gpu()) is not None and gpu.capability == _TURING


@cache
def logger() -> Any:
    """TensorRT keeps the first logger of a process for good. This one lists its complaints."""
    trt = tensorrt_module()

    class Logger(trt.ILogger):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.complaints: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                self.complaints[:] = [*self.complaints[-15:], " ".join(message.split())]

    return Logger()


def checked(result: Any, action: str) -> Any:
    """TensorRT reports a failure by returning None or False, and gives the reason to its logger."""
    if result is None or result is False:
        raise UserError(f"TensorRT could not {action} ({_reason()}); serve on onnxruntime.")
    return result


def _reason() -> str:
    return str(logger().complaints[-1]) if logger().complaints else "it gave no reason"


def start(kind: Literal["Builder", "Runtime"]) -> Any:
    trt = tensorrt_module()
    try:
        return getattr(trt, kind)(logger())
    except TypeError:  # how its bindings report that CUDA could not be initialised
        raise UserError(
            f"TensorRT {trt.__version__} could not start ({_reason()}), most often because the "
            "NVIDIA driver is older than its CUDA; update the driver, or install the TensorRT "
            "package for the CUDA version that nvidia-smi shows, such as tensorrt-cu12."
        ) from None


def buckets(width: int) -> tuple[int, ...]:
    """The batch sizes of an engine whose features have this width."""
    return tuple(batch for batch in BUCKETS if batch * width <= _BATCH_VALUES)


def build_engine(graph: bytes) -> bytes:
    """A strongly typed engine, whose precision is the graph's, for all of its buckets."""
    trt, complaints = tensorrt_module(), logger().complaints
    builder = start("Builder")
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger())
    complaints.clear()
    checked(parser.parse(graph), "parse the classifier")
    for warning in complaints:
        note(f"TensorRT's parser warns: {warning}")

    width, shapes = network.get_input(0).shape[1], builder.create_optimization_profile()
    largest = buckets(width)[-1]
    shapes.set_shape(INPUT, (1, width), (min(_TUNED_BATCH, largest), width), (largest, width))
    config = builder.create_builder_config()
    config.add_optimization_profile(shapes)
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default; its 10 bits would fail the self-test
    if is_rtx():
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or no stream can be captured
    if is_turing := _is_rtx_on_turing():
        config.num_compute_capabilities = 1
        checked(config.set_compute_capability(trt.ComputeCapability.SM75, 0), "build for Turing")
    engine = builder.build_serialized_network(network, config)
    if engine is None and is_turing:
        raise UserError(
            f"tensorrt-rtx could not build this engine for a Turing GPU ({_reason()}), where it "
            "needs half precision; use --backend tensorrt-fp16, or install tensorrt instead."
        )
    return bytes(checked(engine, "build an engine"))


def engine_path(folder: Path, graph: bytes) -> Path:
    """Where this export keeps the engine for this graph, TensorRT, GPU and kind of machine."""
    trt = tensorrt_module()
    # tensorrt-rtx compiles for the GPU when it loads an engine, so one file serves nearly all.
    gpu = ("Turing" if _is_rtx_on_turing() else None) if is_rtx() else require_gpu().name
    facts = json.dumps([gpu, platform.system(), platform.machine(), BUCKETS])
    key = hashlib.sha256(facts.encode() + graph).hexdigest()[:16]
    return folder / ENGINES / f"{trt.__name__}-{trt.__version__}-{key}.plan"


def read_engine(path: Path) -> bytes | None:
    """The engine, if it is there and whole: TensorRT trusts whatever it is given."""
    try:
        engine, digest = path.read_bytes(), path.with_suffix(_DIGEST).read_bytes()
    except OSError:
        return None
    return engine if hashlib.sha256(engine).hexdigest().encode() == digest else None


def write_engine(path: Path, engine: bytes) -> None:
    """In steps that are each whole, since replicas may share the folder."""
    digest = hashlib.sha256(engine).hexdigest().encode()
    for place, content in ((path, engine), (path.with_suffix(_DIGEST), digest)):
        with staged_file(place) as file:
            file.write(content)
