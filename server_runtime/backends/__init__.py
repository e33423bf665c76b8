"""What a back end is, and how one is opened. Each loads its library on demand."""

from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fewbytes import engines
from fewbytes.errors import UserError
from fewbytes.server_model import GRAPHS, ServerModel

PRECISIONS = {"onnxruntime": "fp32", "tensorrt": "fp32", "tensorrt-fp16": "fp16"}
BACKENDS = ("auto", *PRECISIONS)


class Backend(Protocol):
    """Runs the classifier on buffers of its own, each with a row for every sample of a batch."""

    name: str
    buckets: tuple[int, ...]  # rising batch sizes that between them reach all of its code
    features: NDArray[np.float32]  # [buckets[-1], width]
    logits: NDArray[np.float32]  # [buckets[-1], classes]
    label: NDArray[np.int32]  # [buckets[-1]]
    confidence: NDArray[np.float32]  # [buckets[-1]]

    def run(self, batch: int) -> None:
        """Fill the first rows of the three outputs from as many rows of features."""


def has_tensorrt() -> bool:
    try:
        engines.require_gpu()
        engines.tensorrt_module()
    except UserError:
        return False
    return True


def open_backend(name: str, model: ServerModel, folder: Path) -> Backend:
    """The named back end, on the model that was read from this folder."""
    precision, classes = PRECISIONS[name], len(model.classes)
    if name == "onnxruntime":
        from server_runtime.backends.onnx import OnnxBackend

        # Given the graph's bytes, it would keep them beside its own copy of the weights.
        return OnnxBackend(folder / GRAPHS[precision], model.width, classes)

    from server_runtime.backends.tensorrt import TensorRTBackend

    return TensorRTBackend(name, model.graphs[precision], model.width, classes, folder)
