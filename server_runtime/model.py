"""A server export, loaded: payloads of any mix of profiles in, answers out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from struct import pack
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.packet import ANSWER
from fewbytes.packing import unpack
from fewbytes.server_model import (
    TOLERANCE,
    ServedProfile,
    ServerModel,
    load_server_model,
    logit_error,
)
from server_runtime.backends import BACKENDS, PRECISIONS, Backend, has_tensorrt, open_backend

Groups = Sequence[tuple[ServedProfile, bytes]]  # each group's bytes are whole payloads
_CERTAIN, _HALF, _UP = (np.array(x, np.float32) for x in (255, 0.5, 0.999))  # quicker than scalars
_MANY_CLASSES = 500
# OpenBLAS spreads a larger product over threads, which is five times slower on a busy machine.
_ONE_THREAD_MULTIPLIES = 1 << 18


class _Transition(NamedTuple):
    table: NDArray[np.float32] | None  # [256, k]: the values in a byte, unless it is one value
    weight: NDArray[np.float32]  # with a row for each of those in a payload
    bias: NDArray[np.float32]
    step: int  # how many samples to multiply at a time

    @classmethod
    def of(cls, profile: ServedProfile) -> "_Transition":
        """Levels that straddle bytes are taken bit by bit."""
        bits, weight = (
            (1, profile.payload_weight()) if 8 % profile.bits else (profile.bits, profile.weight)
        )
        table = None
        if bits < 8:
            table = unpack(np.arange(256, dtype=np.uint8)[:, None], 8 // bits, bits).astype(
                np.float32
            )
            weight = np.pad(weight, ((0, -len(weight) % (8 // bits)), (0, 0)))
        return cls(table, weight, profile.bias[None], max(1, _ONE_THREAD_MULTIPLIES // weight.size))


def _batches(groups: Groups, max_batch: int) -> Iterator[Groups]:
    """The same payloads in the same order, max_batch at a time."""
    batch: list[tuple[ServedProfile, bytes]] = []
    room = max_batch
    for profile, payloads in groups:
        size, start = profile.payload_bytes, 0
        while len(payloads) - start >= room * size:
            yield [*batch, (profile, payloads[start : start + room * size])]
            batch, room, start = [], max_batch, start + room * size
        if start < len(payloads):
            batch.append((profile, payloads[start:]))
            room -= (len(payloads) - start) // size
    if batch:
        yield batch


class Model:
    """Its back end's buffers are reused, so only one thread may call it at a time."""

    def __init__(self, stored: ServerModel, backend: Backend) -> None:
        self.classes, self.profiles, self.backend = stored.classes, stored.profiles, backend
        self.classifier_id, self.max_batch = stored.classifier_id, len(backend.features)
        self._transitions = {profile: _Transition.of(profile) for profile in self.profiles}
        # A graph of version 1 has no least confidence, so among many classes it could round to 0.
        self._rounding = _HALF if len(self.classes) < _MANY_CLASSES else _UP

    def classify(self, groups: Groups) -> NDArray[np.void]:
        """One packet.ANSWER for each payload, in order. Unknown input has the confidence 0."""
        if len(groups) == 1 and len(groups[0][1]) == groups[0][0].payload_bytes:
            self._run(groups)  # for one sample, numpy's calls would cost more than its arithmetic
            level = int(self.backend.confidence.item(0) * 255 + self._rounding.item())
            return np.frombuffer(pack(">HB", self.backend.label.item(0), level), ANSWER)
        total = sum([len(payloads) // profile.payload_bytes for profile, payloads in groups])
        answers = np.empty(total, ANSWER)
        label, confidence, end = answers["label"], answers["confidence"], 0
        for batch in (groups,) if 0 < total <= self.max_batch else _batches(groups, self.max_batch):
            samples = self._run(batch)
            start, end = end, end + samples
            label[start:end] = self.backend.label[:samples]
            confidence[start:end] = self.backend.confidence[:samples] * _CERTAIN + self._rounding
        return answers

    def logits(self, groups: Groups) -> NDArray[np.float32]:
        """[payloads, classes], for comparing with a reference."""
        batches = _batches(groups, self.max_batch)
        return np.concatenate([self.backend.logits[: self._run(b)].copy() for b in batches])

    def _run(self, batch: Groups) -> int:
        """Put one batch through its transitions and the back end, and return its size."""
        features, transitions = self.backend.features, self._transitions
        row = 0
        for profile, payloads in batch:
            table, weight, bias, step = transitions[profile]
            samples, sent = (
                len(payloads) // profile.payload_bytes,
                np.frombuffer(payloads, np.uint8),
            )
            values = sent.astype(np.float32) if table is None else table.take(sent, axis=0)
            rows = features[row : row + samples]
            values = values.reshape(samples, len(weight))
            if weight.ndim == 1:
                np.multiply(values, weight, rows[:, : profile.d])
                rows[:, profile.d :] = 0
            elif samples <= step:
                values.dot(weight, rows)
            else:
                for start in range(0, samples, step):
                    values[start : start + step].dot(weight, rows[start : start + step])
            rows += bias
            row += samples
        self.backend.run(row)
        return row

    def passes_selftest(self, tolerance: float) -> bool:
        """Whether all profiles, mixed, give PyTorch's logits in each of the back end's shapes."""
        groups = [(p, p.selftest_payloads.tobytes()) for p in self.profiles]
        expected = np.concatenate([p.selftest_logits for p in self.profiles])
        if logit_error(self.logits(groups), expected) > tolerance:
            return False
        first, backend = self.profiles[0], self.backend
        for batch in backend.buckets:
            picks = (np.arange(batch) + batch) % len(first.selftest_payloads)
            logits = self.logits([(first, first.selftest_payloads[picks].tobytes())])
            if logit_error(logits, first.selftest_logits[picks]) > tolerance:
                return False
            nearest, confidence = first.calibration.answers(logits, first.selftest_distances[picks])
            if not np.array_equal(backend.label[:batch], nearest):
                return False
            if not np.allclose(backend.confidence[:batch], confidence, atol=1 / 255):
                return False
        return True


def _load(folder: Path, backend: str) -> Model:
    precision = PRECISIONS[backend]
    stored = load_server_model(folder, precision)
    model = Model(stored, open_backend(backend, stored, folder))
    if not model.passes_selftest(TOLERANCE[precision]):
        cure = "export it again" if backend == "onnxruntime" else "use --backend onnxruntime"
        raise UserError(f"{folder} failed its self-test on {backend}; {cure}.")
    return model


def load_model(folder: Path, backend: str = "auto") -> Model:
    """The export in this folder, on a back end that has passed its self-test.

    Only auto ever falls back: it takes TensorRT where that works, and else ONNX Runtime.
    """
    if backend not in BACKENDS:
        raise UserError(f"There is no back end {backend}; give one of {', '.join(BACKENDS)}.")
    if backend != "auto":
        return _load(folder, backend)
    model = _load(folder, "onnxruntime")
    try:
        if has_tensorrt():
            return _load(folder, "tensorrt")
    except Exception as error:  # NVIDIA's packages meet a driver that does not suit in many ways
        note(f"Taking onnxruntime, because TensorRT failed: {error}")
    return model
