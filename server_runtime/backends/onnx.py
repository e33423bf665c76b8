"""The classifier on ONNX Runtime, on one core of the CPU."""

import os
from pathlib import Path

import numpy as np

from fewbytes.errors import UserError
from fewbytes.server_model import INPUT, OUTPUTS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import

import onnxruntime

_MAX_BATCH = 256  # larger ones are no faster for each sample
_BATCH_VALUES = 1 << 17  # a CNN's maps take hundreds of bytes for each value of its input


class OnnxBackend:
    name = "onnxruntime"

    def __init__(self, graph: Path | bytes, width: int, classes: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower class
            raise UserError(
                f"ONNX Runtime cannot load the classifier ({' '.join(str(error).split())}); "
                "upgrade onnxruntime, or export again."
            ) from None
        self._bindings: dict[int, onnxruntime.IOBinding] = {}
        rows = min(_MAX_BATCH, max(1, _BATCH_VALUES // width))
        self.buckets: tuple[int, ...] = (1, rows)
        self.features = np.zeros((rows, width), np.float32)
        self.logits = np.zeros((rows, classes), np.float32)
        self.label = np.zeros(rows, np.int32)
        self.confidence = np.zeros(rows, np.float32)

    def run(self, batch: int) -> None:
        self._session.run_with_iobinding(self._bindings.get(batch) or self._bind(batch))

    def _bind(self, batch: int) -> onnxruntime.IOBinding:
        binding = self._bindings[batch] = self._session.io_binding()
        for name in (INPUT, *OUTPUTS):
            rows = getattr(self, name)[:batch]
            bind = binding.bind_input if name == INPUT else binding.bind_output
            bind(name, "cpu", 0, rows.dtype, rows.shape, rows.ctypes.data)
        return binding
