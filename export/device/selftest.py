"""Synthetic inputs with which an export checks itself. None of them comes from a user's data."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.device_model import DeviceModel, trigger_checksum
from fewbytes.encoder import Encoder
from fewbytes.packet import build_packet
from fewbytes.packing import pack
from fewbytes.preparation import Preparation
from fewbytes.projection import Projection

_STEERED_INPUTS = 6
_STEERING_PASSES = 12
_NOISE_STEP = 0x9E3779B9
_LEVEL = 200
_READINGS = 8


def _noise(label: bytes, rows: int, columns: int) -> NDArray[np.uint8]:
    """The same bytes under every numpy, which its generators do not promise."""
    data = hashlib.shake_128(label).digest(rows * columns)
    return np.frombuffer(data, np.uint8).reshape(rows, columns)


def steered_noise(projection: Projection) -> NDArray[np.uint8]:
    """Noise, moved until its outputs lie inside 0..255: a clamped output would hide a fault."""
    weights = projection.weights.astype(np.float64)  # [d, m]
    inverse = np.linalg.pinv(weights @ weights.T, hermitian=True)
    wanted = (64 + _noise(b"z", _STEERED_INPUTS, projection.d) / 2) * projection.divisors
    x = _noise(b"x", _STEERED_INPUTS, projection.m).astype(np.float64)
    for _ in range(_STEERING_PASSES):
        x = (x + (wanted - projection.bias - x @ weights.T) @ inverse @ weights).clip(0, 255)
    return np.rint(x).astype(np.uint8)


def _eighths(preparation: Preparation) -> NDArray[Any]:
    """[channels, 8]: readings about the middle of each one's range."""
    ends = preparation.low, preparation.high
    low, high = (np.resize(end, preparation.channels).astype(float)[:, None] for end in ends)
    return np.asarray(low + (high - low) * np.linspace(0.37, 0.64, 8), preparation.kind)


def _chirp(preparation: Preparation) -> NDArray[Any]:
    """One raw sample, [1, raw_count], with something at every frequency."""
    places = np.arange(preparation.raw_count, dtype=np.uint32)
    noise = places * places * np.uint32(_NOISE_STEP)
    return np.asarray(_eighths(preparation)[places % preparation.channels, noise >> 29])[None]


def with_selftest(encoder: Encoder) -> DeviceModel:
    projection = encoder.projection
    extremes = np.repeat(np.array([[0], [255]], np.uint8), projection.m, axis=1)
    if isinstance(projection, Projection):
        noise = steered_noise(projection)
    else:
        noise = _noise(b"x", _STEERED_INPUTS, projection.m)
    inputs = np.concatenate([extremes, noise])
    raw = _chirp(encoder.preparation)
    prepared, checksum = encoder.preparation(raw), trigger_checksum(encoder, raw)
    return DeviceModel(encoder, inputs, projection(inputs), raw, prepared, checksum)


@dataclass(frozen=True, eq=False)
class FirmwareSelftest:
    """What templates/src/NAME_selftest.c.jinja expects; it explains each field."""

    sums: NDArray[np.int32]
    steps: NDArray[np.int32]
    packet: NDArray[np.uint8]
    readings: NDArray[Any]
    x: NDArray[np.uint8]
    eighths: NDArray[Any]
    chirp_sums: NDArray[np.int32]
    trigger_checksum: int
    noise_step: int = _NOISE_STEP
    level: int = _LEVEL


def firmware_selftest(encoder: Encoder) -> FirmwareSelftest:
    """Firmware has no room for whole inputs, so it computes one, and checks each stage apart."""
    preparation, projection = encoder.preparation, encoder.projection
    assert isinstance(projection, Projection)
    noise = np.arange(1, projection.m + 1, dtype=np.uint32) * np.uint32(_NOISE_STEP)
    x = (noise >> 24 | 1).astype(np.uint8)
    sums = projection.accumulate(x[None])
    packet = build_packet(encoder.tag, 0, pack(sums.astype(np.uint8), encoder.bits).tobytes())
    chirp = _chirp(preparation)
    ends = preparation.low, preparation.high
    low, high = (np.resize(end, preparation.raw_count).astype(float) for end in ends)
    readings = (low + (high - low) * np.resize(x, len(low)) / 256).astype(preparation.kind)
    return FirmwareSelftest(
        sums=sums[0],
        steps=_LEVEL * projection.divisors,
        packet=np.frombuffer(packet, np.uint8),
        readings=readings[:_READINGS],
        x=preparation(readings[None])[0, :_READINGS],
        eighths=_eighths(preparation).ravel(),
        chirp_sums=projection.accumulate(preparation(chirp))[0],
        trigger_checksum=trigger_checksum(encoder, chirp),
    )
