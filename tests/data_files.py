"""Users' files to test with, and both routes from them to samples."""

import struct
from dataclasses import replace

import numpy as np

from edge_runtime.inputs import Reader
from train.data.loading import read_again
from train.scaling import choose_preparation


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def text_of(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def wav(readings, rate=8000):
    from io import BytesIO

    from scipy.io import wavfile

    wavfile.write(file := BytesIO(), rate, readings)
    return file.getvalue()


def impulse(values, sensors="xyz", interval_ms=10):
    names = [{"name": name, "units": "g"} for name in sensors]
    payload = {"interval_ms": interval_ms, "sensors": names, "values": values.tolist()}
    return {"protected": {"ver": "v1", "alg": "none"}, "signature": "00", "payload": payload}


def cbor(value):
    """With lists of unstated length, as Edge Impulse's firmware writes its values."""
    if isinstance(value, dict):
        return bytes([0xA0 + len(value)]) + b"".join(cbor(k) + cbor(v) for k, v in value.items())
    if isinstance(value, list):
        return b"\x9f" + b"".join(map(cbor, value)) + b"\xff"
    if isinstance(value, str):
        return bytes([0x78, len(value)]) + value.encode()
    return b"\xfb" + struct.pack(">d", value)


def names_of(data, part):
    return [data.classes[y] for y in part.y]


def again(data, path, role="train", **options):
    return read_again(path, edge_reader(data).preparation, data.classes, role, **options)


def edge_reader(data):
    return Reader(replace(choose_preparation(data.train.x), reading=data.reading))


def on_the_edge(data, *paths):
    """The bytes that a device would project, for a fleet that was trained on data."""
    reader = edge_reader(data)
    blocks = reader.read(reader.expand(map(str, paths)))
    return reader.preparation(np.concatenate([block.samples for block in blocks]))


def assert_edge_agrees(data, part, *paths):
    np.testing.assert_array_equal(on_the_edge(data, *paths), edge_reader(data).preparation(part.x))


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
