import io
import struct
import wave

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from fewbytes.errors import UserError
from fewbytes.files.arrays import KEYED
from fewbytes.files.listing import File, InMemory, role_of
from fewbytes.files.recordings import cut, cut_blocks, read_recording, read_stretches
from fewbytes.files.samples import read_samples
from fewbytes.schema import Schema
from tests import data_files

RNG = np.random.default_rng(0)


def read_wav(content):
    return np.concatenate([s.values for s in read_stretches(InMemory("a.wav", content=content))])


def test_wav_of_24_bits_in_every_wrapping():
    x = RNG.integers(-(2**23), 2**23, (50_000, 3), np.int32)
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((3, 3, 8000, 0, "NONE", ""))
        writer.writeframes(x.view(np.uint8).reshape(-1, 4)[:, :3].tobytes())
    plain = file.getvalue()
    start, form, data = plain[:12], plain[20:36], plain[36:]
    extensible = b"\xfe\xff" + form[2:] + struct.pack("<HHIH", 22, 24, 0, 1)
    extensible += bytes.fromhex("000000001000800000aa00389b71")
    for content in (
        plain,
        start + b"JUNK\x03\0\0\0abc\0" + plain[12:] + b"LIST\x04\0\0\0INFO",
        start + b"fmt \x28\0\0\0" + extensible + data,
        plain[:40] + b"\xff" * 4 + plain[44:],  # from a pipe
        plain[:40] + bytes(4) + plain[44:],  # never closed
        plain[:40] + struct.pack("<I", len(plain)) + plain[44:],  # its header counted too
    ):
        np.testing.assert_array_equal(read_wav(content), x)
    with pytest.raises(UserError, match="not as long as its header says"):
        read_wav(plain[:-900])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["wav", "cbor", "mat", "csv"])
def test_a_damaged_file_is_read_or_named(tmp_path, suffix):
    x, path = RNG.integers(0, 99, (9, 3), np.int16), tmp_path / f"a.{suffix}"
    savemat(matlab := io.BytesIO(), {"s": {"x": x}})
    whole = {
        "wav": data_files.wav(x),
        "cbor": data_files.cbor(data_files.impulse(x)),
        "mat": matlab.getvalue(),
        "csv": data_files.text_of(["xyz", *x]).encode(),
    }[suffix]
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(0, len(whole), 2)] = rng.integers(0, 256, 2)
        damaged[: rng.integers(1, 5 * len(whole))].tofile(path)
        try:
            if suffix == "mat":
                [np.asarray(array) for array in KEYED["mat"](File(str(path))).values()]
            elif suffix == "csv":
                list(read_samples(File(str(path)), Schema((3,), window=1, width=3)))
            else:
                list(read_recording(File(str(path)), Schema(width=3)))
        except UserError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused


@given(st.lists(st.integers(0, 30), max_size=8), st.integers(1, 12), st.integers(1, 40))
def test_windows_do_not_depend_on_the_blocks(sizes, window, stride):
    x = np.arange(2 * sum(sizes)).reshape(-1, 2)
    views = cut_blocks(np.split(x, np.cumsum(sizes, dtype=int)), window, stride)
    wanted = [x[at : at + window].tolist() for at in range(0, len(x) - window + 1, stride)]
    assert [w.tolist() for view in views for w in view] == wanted == cut(x, window, stride).tolist()


def test_names_say_their_part():
    names = ("Xtrain", "trainData", "a_TEST.tsv", "T10K-images", "a.tra", "contest", "train_test")
    assert [*map(role_of, names)] == ["train", "train", "test", "test", "train", None, None]


def test_a_reading_survives_json():
    reading = Schema((4, 2), label="a", ignore=("b",), header=("a", "b"), label_at=0, rate_hz=0.5)
    assert Schema.from_json(reading.to_json()) == reading
