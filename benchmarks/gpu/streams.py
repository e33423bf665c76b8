"""The server's streams, pinned buffers and graphs, with copies in place of TensorRT's work."""

import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.gpu import require
from fewbytes.engines import BUCKETS
from server_runtime.backends import cuda

_WIDTH, _ROUNDS = 256, 20


class _Echo:
    """Like the back end, it has a graph for each bucket. Rows go to the GPU and come back."""

    def __init__(self) -> None:
        self.stream = stream = cuda.Stream()
        self._sent, device = stream.allocate((BUCKETS[-1], _WIDTH), np.float32)
        self._echoed, _ = stream.allocate(self._sent.shape, np.float32)
        require(not self._sent.any(), "A new pinned buffer does not hold zeros.")

        def enqueue(batch: int) -> None:
            stream.upload(self._sent[:batch], device)
            stream.download(self._echoed[:batch], device)

        self._graphs = {batch: stream.capture(partial(enqueue, batch)) for batch in BUCKETS}
        self._rng = np.random.default_rng(0)

    def check(self) -> None:
        for batch, graph in self._graphs.items():
            self._sent[:], self._echoed[:] = self._rng.random(self._sent.shape, np.float32), -1
            self.stream.launch(graph)
            is_whole = np.array_equal(self._echoed[:batch], self._sent[:batch])
            require(is_whole, f"The graph for {batch} rows did not bring back what it was given.")
            require((self._echoed[batch:] == -1).all(), f"The graph for {batch} rows wrote more.")


def check_streams(_: Path) -> Iterator[str]:
    start, serving = perf_counter(), _Echo()
    serving.check()
    yield f"The graphs of {len(BUCKETS)} batch sizes bring back their rows, and no others."
    with ThreadPoolExecutor(1) as loader:
        for _round in range(_ROUNDS):
            loading, old = loader.submit(_Echo), weakref.ref(serving.stream)
            serving.check()
            while not loading.done():
                serving.check()
            serving = loading.result()
            require(old() is None, "A stream that was replaced was not freed.")
    serving.check()
    yield (
        f"{_ROUNDS} times a stream was made on one thread while another served, and took its place "
        f"({perf_counter() - start:.1f} s)."
    )
