"""Recordings in any format, brought to the training data's form and cut into windows."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files import arrays, cbor, wav
from fewbytes.files.columns import match_columns, read_layout
from fewbytes.files.listing import File
from fewbytes.files.table_cells import Cells
from fewbytes.schema import Schema

MAX_IMPULSE_BYTES = 1 << 28  # such a file is decoded whole
_RATE_TOLERANCE = 0.05  # boards that are timed by software differ by a few percent


@dataclass(frozen=True, eq=False)
class Impulse:
    """A recording in Edge Impulse's data acquisition format."""

    sensors: tuple[str, ...]
    rate_hz: float | None
    values: NDArray[np.float64]  # [time, sensors]


def read_impulse(file: File) -> Impulse:
    if (file.size or 0) > MAX_IMPULSE_BYTES:
        raise UserError(f"{file.path} has over {MAX_IMPULSE_BYTES:,} bytes; split the recording.")
    with file.open() as stream:
        is_json = file.name.lower().removesuffix(".gz").endswith(".json")
        document = json.load(stream) if is_json else cbor.decode(stream)
    try:
        payload = document["payload"]
        sensors = tuple(str(sensor["name"]) for sensor in payload["sensors"])
        values = np.array(payload["values"], float).reshape(len(payload["values"]), len(sensors))
        interval_ms = float(payload.get("interval_ms") or 0)
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"{file.path} is not an Edge Impulse recording, with a number for each of its "
            "sensors in each row of payload.values; export it again, or move it away."
        ) from None
    return Impulse(sensors, round(1000 / interval_ms, 6) if interval_ms > 0 else None, values)


def _require_rate(rate_hz: float | None, reading: Schema, file: File) -> None:
    wanted = reading.rate_hz
    if rate_hz and wanted and not math.isclose(rate_hz, wanted, rel_tol=_RATE_TOLERANCE):
        raise UserError(
            f"{file.path} was recorded at {rate_hz:g} Hz but the training data at {wanted:g} Hz; "
            "resample it, or record it again at that rate."
        )


def _wav_blocks(file: File, reading: Schema) -> Iterator[NDArray[Any]]:
    with file.open() as stream:
        header = wav.read_header(stream, file.path)
        _require_rate(header.rate_hz, reading, file)
        is_mixed = header.channels == 2 and reading.width == 1
        used, _ = match_columns(reading, (), 1 if is_mixed else header.channels, file.path)
        full_scale = reading.full_scale or header.full_scale
        for block in wav.read_blocks(stream, header):
            if is_mixed or full_scale != header.full_scale:
                block = block * (full_scale / header.full_scale)
                block = block.mean(axis=1, keepdims=True) if is_mixed else block
                if full_scale > 1 and np.isfinite(block).all():
                    block = np.rint(block).clip(-full_scale, full_scale - 1)
                    block = block.astype(np.int16 if full_scale <= 1 << 15 else np.int32)
            yield block.take(used, axis=1)


def _npy_blocks(file: File, reading: Schema) -> Iterator[NDArray[Any]]:
    array = arrays.open_array(file)
    if len(array.shape) not in (1, 2) or array.dtype.kind not in "biuf":
        raise UserError(f"{file.path} is not a recording; save numbers as [time, channels].")
    used, _ = match_columns(reading, (), math.prod(array.shape[1:]), file.path)
    for block in array.blocks():
        yield block.reshape(len(block), -1).take(used, axis=1)


def _blocks(file: File, reading: Schema) -> Iterator[NDArray[Any]]:
    if file.kind == "wav":
        yield from _wav_blocks(file, reading)
    elif file.kind == "npy":
        yield from _npy_blocks(file, reading)
    elif file.kind == "impulse":
        impulse = read_impulse(file)
        _require_rate(impulse.rate_hz, reading, file)
        used, _ = match_columns(reading, impulse.sensors, len(impulse.sensors), file.path)
        yield impulse.values.take(used, axis=1)
    else:
        table = read_layout(file, reading)
        used, _ = match_columns(reading, table.header, table.width, file.path, table)
        yield from (x for x, _, _ in Cells(table, used).pieces())


def read_recording(file: File, reading: Schema) -> Iterator[NDArray[Any]]:
    """Blocks [time, channels], in the channels and units of the training data."""
    first = 0
    for block in _blocks(file, reading):
        if block.dtype.kind == "f" and not np.isfinite(block).all():
            moment, channel = np.argwhere(~np.isfinite(block))[0]
            raise UserError(
                f"{file.path}, reading {first + moment + 1}, channel {channel + 1}: "
                f"{block[moment, channel]} is not a reading; fill the gap or split the recording."
            )
        first += len(block)
        yield block


def cut(readings: NDArray[Any], window: int, stride: int) -> NDArray[Any]:
    """[time, channels] to a view [n, window, channels]. What fills no last window is left."""
    if len(readings) < window:
        return np.empty((0, window, readings.shape[1]), readings.dtype)
    return sliding_window_view(readings, window, axis=0)[::stride].swapaxes(1, 2)


def cut_blocks(blocks: Iterable[NDArray[Any]], window: int, stride: int) -> Iterator[NDArray[Any]]:
    """What cut would give for the blocks joined, in views that are not empty."""
    held, to_skip = None, 0
    for block in blocks:
        block, to_skip = block[to_skip:], max(0, to_skip - len(block))
        held = block if held is None else np.concatenate([held, block])
        if len(windows := cut(held, window, stride)):
            yield windows
            done = len(windows) * stride
            held, to_skip = held[done:], max(0, done - len(held))
