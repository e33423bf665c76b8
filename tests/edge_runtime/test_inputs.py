import io
import os
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge_runtime.inputs import Reader
from fewbytes.errors import UserError
from fewbytes.files import arrays
from fewbytes.files.listing import File
from fewbytes.files.pictures import fit_frame
from fewbytes.files.samples import read_samples
from fewbytes.preparation import Preparation

READER = Reader(Preparation.of_bytes((3, 4)))
X = np.random.default_rng(0).integers(0, 256, (50, 3, 4), np.uint8)


def joined(blocks):
    blocks = list(blocks)
    sizes = [len(block.samples) for block in blocks]
    assert np.diff([block.first for block in blocks]).tolist() == sizes[:-1]
    return np.concatenate([block.samples for block in blocks])


def saved(folder, array):
    np.save(folder / "x.npy", array)
    return str(folder / "x.npy")


class Trickle(io.RawIOBase):
    """A pipe that hands over no more than so many bytes at a time."""

    def __init__(self, data, size):
        self.data, self.size = io.BytesIO(data), size

    def read(self, limit):
        return self.data.read(min(limit, self.size))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", ">i2", "<i8", "f2", ">f4", "f8"])
@pytest.mark.parametrize("shape", [(3, 4), (12,), (3, 4, 1)])
def test_every_way_of_saving_gives_the_same_samples(tmp_path, monkeypatch, order, dtype, shape):
    monkeypatch.setattr(arrays, "_BLOCK_SAMPLES", 7)
    monkeypatch.setattr(arrays, "_COLUMN_BLOCK_BYTES", 240)
    path = saved(tmp_path, np.array(X.reshape(50, *shape), dtype, order=order))
    for skip in (0, 13):
        arrays_read = read_samples(File(path), READER.schema)
        samples = joined(READER.blocks(path, arrays_read, sent=skip))
        assert np.array_equal(READER.preparation(samples), X[skip:].reshape(-1, 12))


@pytest.mark.parametrize("one", [X[0], X[0].ravel(), np.asfortranarray(X[0]), X[:1]])
def test_one_sample_needs_no_first_axis(tmp_path, one):
    assert np.array_equal(joined(READER.file(saved(tmp_path, one))), X[:1].reshape(1, 12))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((5, 13)), "has 13 values but the model takes 3x4"),
        (np.zeros((5, 4, 3)), "has 4x3 values"),
        (np.zeros(()), "has 1 values"),
        (np.zeros((5, 12), complex), "real numbers"),
        (np.zeros((5, 12), object), "real numbers"),
        (np.full((5, 12), np.inf), "Sample 0 holds inf"),
    ],
)
def test_bad_arrays(tmp_path, array, cause):
    with pytest.raises(UserError, match=f"x.npy.*{cause}"):
        list(READER.file(saved(tmp_path, array)))


def test_a_file_cut_anywhere_gives_no_sample(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, X[:3])
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(UserError, match=r"not an \.npy|not as long as its header"):
            next(READER.file(str(path)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".npy", ".png", ".jpg", ".tif", ".bmp", ".gif"])
def test_a_damaged_file_is_read_or_named(tmp_path, suffix):
    path, rng, refused = tmp_path / f"x{suffix}", np.random.default_rng(0), 0
    np.save(path, X) if suffix == ".npy" else Image.fromarray(X[0]).save(path)
    whole = np.fromfile(path, np.uint8)
    for _ in range(300):
        damaged = whole.copy()
        damaged[rng.integers(0, min(len(whole), 128), 2)] = rng.integers(0, 128, 2)
        damaged.tofile(path)
        try:
            assert all(block.samples.shape[1] == 12 for block in READER.file(str(path)))
        except UserError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused


def test_a_nan_far_into_a_file_is_counted_from_its_start(tmp_path):
    x = np.zeros((10_000, 12), np.float32)
    x[9_876, 5] = np.nan
    with pytest.raises(UserError, match="Sample 9876 holds nan at position 5"):
        list(READER.file(saved(tmp_path, x)))


def test_a_large_file_is_never_in_memory(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (4_000_000, 12))
    tracemalloc.start()
    count = sum(len(block.samples) for block in READER.file(str(tmp_path / "x.npy")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 4_000_000 and peak < 2e6


def test_folders_give_their_inputs_by_name(tmp_path):
    with pytest.raises(UserError, match="holds no file of a kind"):
        READER.expand([str(tmp_path)])
    for name in ("b.JPG", "a.npy", "._a.npy", "Thumbs.db"):
        (tmp_path / name).touch()
    paths = [file.path for file in READER.expand([str(tmp_path), "-"])]
    assert paths == [str(tmp_path / "a.npy"), str(tmp_path / "b.JPG"), "-"]
    with pytest.raises(UserError, match=r"Thumbs\.db has no rows of numbers"):
        next(READER.file(str(tmp_path / "Thumbs.db")))


@given(st.integers(1, 700), st.sampled_from(["uint8", "int16", "float32"]))
def test_frames_do_not_depend_on_how_the_pipe_cuts_them(size, dtype):
    reader = Reader(READER.preparation, frame_dtype=dtype)
    stream = Trickle(X.astype(dtype).tobytes(), size)
    assert np.array_equal(joined(reader.pipe(stream)), X.reshape(50, 12))


def test_a_pause_on_a_non_blocking_pipe_is_not_its_end():
    source, sink = os.pipe()
    os.set_blocking(source, False)
    threading.Timer(0.05, lambda: (os.write(sink, X.tobytes()), os.close(sink))).start()
    with io.FileIO(source) as stream:
        assert len(joined(READER.pipe(stream))) == len(X)


def test_a_camera_of_another_size():
    frames = np.random.default_rng(0).integers(0, 256, (3, 30, 40, 3), np.uint8)
    reader = Reader(READER.preparation, frame_shape=(30, 40, 3))
    wanted = [fit_frame(frame, (3, 4)).ravel() for frame in frames]
    assert np.array_equal(joined(reader.pipe(Trickle(frames.tobytes(), 1000))), wanted)


def test_a_pipe_that_ends_inside_a_frame():
    with pytest.raises(UserError, match="ends 5 bytes into frame 2"):
        list(READER.pipe(Trickle(X.tobytes()[:29], 100)))


def test_a_file_on_the_pipe_is_not_taken_for_frames():
    np.save(file := io.BytesIO(), X)
    with pytest.raises(UserError, match=r"an \.npy file, not raw frames"):
        next(READER.pipe(Trickle(file.getvalue(), 4096)))


def test_a_pipes_units_are_judged_on_its_first_frame_with_contrast():
    reader = Reader(READER.preparation, frame_dtype="float64")
    blank, right, shrunk = np.zeros((3, 4)), X[0] * 1.0, X[0] / 255
    with pytest.raises(UserError, match="scaled unlike"):
        list(reader.pipe(Trickle(np.stack([blank, shrunk]).tobytes(), 96)))
    assert len(joined(reader.pipe(Trickle(np.stack([right, shrunk]).tobytes(), 96)))) == 2
