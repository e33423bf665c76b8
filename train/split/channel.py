"""Messages between two processes of a fit, counted. None is pickled."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from safetensors import numpy as safetensors
from torch import Tensor

Arrays = dict[str, NDArray[Any]]


class LostContact(Exception):
    """Another process of the fit died, or fell silent."""


class Channel:
    def __init__(self, rank: int, peer: str) -> None:
        self._rank, self._peer = rank, peer
        self.sent_bytes = self.received_bytes = 0

    def _move(self, operation: Callable[[Tensor, int], object], tensor: Tensor) -> None:
        try:
            operation(tensor, self._rank)
        except RuntimeError:
            raise LostContact(f"The connection to {self._peer} broke") from None

    def send(self, tensor: Tensor) -> None:
        self._move(dist.send, tensor.detach().cpu().contiguous())
        self.sent_bytes += tensor.nbytes

    def receive(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        tensor = torch.empty(shape, dtype=dtype)
        self._move(dist.recv, tensor)
        self.received_bytes += tensor.nbytes
        return tensor

    def send_document(self, fields: object, arrays: Arrays | None = None) -> None:
        parts = {name: np.asarray(array, order="C") for name, array in (arrays or {}).items()}
        parts["json"] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
        data = bytearray(safetensors.save(parts))
        self.send(torch.tensor([len(data)]))
        self.send(torch.frombuffer(data, dtype=torch.uint8))

    def receive_document(self) -> tuple[Any, Arrays]:
        size = int(self.receive(1, dtype=torch.int64))
        arrays = safetensors.load(self.receive(size, dtype=torch.uint8).numpy().tobytes())
        return json.loads(arrays.pop("json").tobytes()), arrays
