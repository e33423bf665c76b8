"""Recordings in any format, brought to the training data's form and cut into windows."""

import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files import arrays
from fewbytes.files.clock import RATE_TOLERANCE, clock_step, pace_ratio
from fewbytes.files.column_roles import column_roles
from fewbytes.files.columns import Columns
from fewbytes.files.listing import File, InMemory, decoding, library
from fewbytes.files.matching import match_columns
from fewbytes.files.table_cells import Cells, Report
from fewbytes.files.table_layout import Table
from fewbytes.schema import Schema

STATED_RATE_TOLERANCE = 0.05  # boards that are timed by software differ by a few percent
_BLOCK_VALUES = 1 << 17
_SUBTYPES = {"PCM_S8": ("int16", 8), "PCM_U8": ("int16", 8), "PCM_16": ("int16", 16)}  # type, bits
_SUBTYPES |= {"PCM_24": ("int32", 24), "PCM_32": ("int32", 32)}
_SUBTYPES |= {"FLOAT": ("float32", 1), "DOUBLE": ("float64", 1)}  # whose full scale is 1
_UNKNOWN_SIZE = 0x7FFF0000  # and above: written to a pipe, which cannot go back to say
_MOST_HEADER_BYTES = 512  # which some recorders count among the readings
_OTHER_RATE = "{} was recorded at {}; resample it, or record it again at that rate."
_shortfall = re.compile(r"\ndata : (\d+) \(should be (\d+)").search  # in libsndfile's log
Blocks = Iterable[NDArray[Any] | None]  # each [time, channels], or None where a capture ends


class Stretch(NamedTuple):
    """Some of a recording as its file has it."""

    values: NDArray[Any]  # [time, channels]
    rate_hz: float | None = None
    full_scale: int | None = None  # of sound
    names: tuple[str, ...] = ()


def _sound(file: File) -> Iterator[Stretch]:
    """Whole numbers in the file's own depth. Compressed sound counts as 16 bits."""
    soundfile = library("soundfile", file)
    is_plain = type(file) is File and not file.member and not file.is_gzipped
    opened = nullcontext(file.path) if is_plain and file.path.isascii() else file.open()
    with decoding(file.path), opened as source, soundfile.SoundFile(source) as sound:
        if not sound.frames and b"data\0\0\0\0" in (content := file.read())[:1024]:  # never closed
            content = content.replace(b"data\0\0\0\0", b"data\xff\xff\xff\xff", 1)
            yield from _sound(InMemory(file.path, content=content))
            return
        sizes = _shortfall(sound.extra_info)
        if sizes and int(sizes[2]) + _MOST_HEADER_BYTES < int(sizes[1]) < _UNKNOWN_SIZE:
            raise ValueError("it is not as long as its header says")
        dtype, bits = _SUBTYPES.get(sound.subtype, ("float32", 16))
        channels, frames = sound.channels, max(1, _BLOCK_VALUES // sound.channels)
        while True:
            block = np.frombuffer(sound.buffer_read(frames, dtype), dtype).reshape(-1, channels)
            if bits in (8, 24):
                block = block >> 8
            elif (dtype, bits) == ("float32", 16):
                block = np.rint(block * 32768).clip(-32768, 32767).astype(np.int16)
            yield Stretch(block, sound.samplerate, 1 << (bits - 1))
            if len(block) < frames:
                return


def _impulse(file: File) -> Iterator[Stretch]:
    """Edge Impulse's data acquisition format."""
    is_json = file.name.lower().removesuffix(".gz").endswith(".json")
    with decoding(file.path):
        document = (json if is_json else library("cbor2", file)).load(io.BytesIO(file.read()))
    try:
        payload = document["payload"]
        sensors = tuple(str(sensor["name"]) for sensor in payload["sensors"])
        values = np.array(payload["values"], float).reshape(len(payload["values"]), len(sensors))
        interval_ms = float(payload.get("interval_ms") or 0)
    except (LookupError, TypeError, ValueError, OverflowError):
        raise UserError(
            f"{file.path} is not an Edge Impulse recording, with a number for each of its "
            "sensors in each row of payload.values; export it again, or move it away."
        ) from None
    yield Stretch(values, round(1000 / interval_ms, 6) if interval_ms > 0 else None, None, sensors)


def _npy(file: File) -> Iterator[Stretch]:
    array = arrays.open_array(file)
    if len(array.shape) not in (1, 2) or array.dtype.kind not in "biuf" or not all(array.shape):
        raise UserError(f"{file.path} is not a recording; save numbers as [time, channels].")
    return (Stretch(block.reshape(len(block), -1)) for block in array.blocks())


def read_stretches(file: File) -> Iterator[Stretch]:
    """Of a recording that is not a table. There is at least one."""
    first = 0
    for stretch in {"sound": _sound, "impulse": _impulse}.get(file.kind or "", _npy)(file):
        if (block := stretch.values).dtype.kind == "f" and not np.isfinite(block).all():
            moment, channel = np.argwhere(~np.isfinite(block))[0]
            raise UserError(
                f"{file.path}, reading {first + moment + 1}, channel {channel + 1}: "
                f"{block[moment, channel]} is not a reading; fill the gap or split the recording."
            )
        first += len(block)
        yield stretch


def conformed(stretch: Stretch, schema: Schema, path: str) -> NDArray[Any]:
    """In the channels and units of the training data."""
    block = stretch.values
    if own := stretch.full_scale:
        is_mixed, full_scale = block.shape[1] == 2 and schema.width == 1, schema.full_scale or own
        if is_mixed or full_scale != own:
            block = block * (full_scale / own)
            block = block.mean(axis=1, keepdims=True) if is_mixed else block
            if full_scale > 1:
                block = np.rint(block).clip(-full_scale, full_scale - 1)
                block = block.astype(np.int16 if full_scale <= 1 << 15 else np.int32)
    if block.shape[1] == schema.width == len(schema.used) and not stretch.names:
        return block
    used, _ = match_columns(schema, Columns.of(path, block.shape[1], stretch.names))
    return block.take(used, axis=1)


class OtherRate(UserError):
    """A device takes readings as they come, and does not resample them."""


def table_blocks(table: Table, schema: Schema, report: Report) -> Blocks:
    """In the channels of the training data."""
    cells = Cells(table, match_columns(schema, table)[0])
    if schema.clock_step and len(table.head) >= 32:
        roles = column_roles([table], is_log=True)
        clocks = [at for at in roles if roles[at] == "clock" and at not in cells.used]
        step, _ = clock_step(table, clocks, cells.first_text())
        ratio = pace_ratio(step or schema.clock_step, schema.clock_step)
        if max(ratio, 1 / ratio) > RATE_TOLERANCE:
            rates = f"{1 / ratio:.3g} times the rate of the training data"
            raise OtherRate(_OTHER_RATE.format(table.path, rates))
    for piece in cells.pieces(report):
        first, *others = np.split(piece.x, piece.breaks if schema.has_captures else [])
        yield first
        for block in others:
            yield from (None, block)


def read_recording(file: File, schema: Schema) -> Iterator[NDArray[Any]]:
    """The same, of a recording that is not a table."""
    for stretch in read_stretches(file):
        own, wanted = stretch.rate_hz, schema.rate_hz
        if own and wanted and not math.isclose(own, wanted, rel_tol=STATED_RATE_TOLERANCE):
            rates = f"{own:g} Hz but the training data at {wanted:g} Hz"
            raise OtherRate(_OTHER_RATE.format(file.path, rates))
        yield conformed(stretch, schema, file.path)


def cut(readings: NDArray[Any], window: int, stride: int) -> NDArray[Any]:
    """[time, channels] to a view [n, window, channels]. What fills no last window is left."""
    if len(readings) < window:
        return np.empty((0, window, readings.shape[1]), readings.dtype)
    if stride == window or len(readings) < window + stride:  # the same, in a tenth of the time
        count = len(readings) // window if stride == window else 1
        return readings[: count * window].reshape(count, window, readings.shape[1])
    return sliding_window_view(readings, window, axis=0)[::stride].swapaxes(1, 2)


def cut_blocks(
    blocks: Blocks, window: int, stride: int, report: Report = note, path: str = ""
) -> Iterator[NDArray[Any]]:
    """What cut would give for each capture's blocks joined, in views that are not empty."""
    held, to_skip, length = None, 0, 0
    for block in blocks:
        if block is None:
            if 0 < length < window:
                report(f"A capture of {length:,} rows in {path} fills no window, and is left out.")
            held, to_skip, length = None, 0, 0
            continue
        length += len(block)
        block, to_skip = block[to_skip:], max(0, to_skip - len(block))
        held = block if held is None else np.concatenate([held, block])
        if len(windows := cut(held, window, stride)):
            yield windows
            done = len(windows) * stride
            held, to_skip = held[done:], max(0, done - len(held))
