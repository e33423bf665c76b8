import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import io

from fewbytes.errors import UserError
from tests.data_files import assert_edge_agrees, names_of, written
from train.data.loading import load_dataset

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 256, (8, 6, 9, 3), np.uint8)
CLASSES = ["007", "Käse & Brot"]


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, **options)
    return path


def fill(folder, pictures, suffix=".png", classes=CLASSES):
    for at, pixels in enumerate(pictures):
        save(folder / classes[at * len(classes) // len(pictures)] / f"{at}{suffix}", pixels)
    return folder


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("Training_set", "val")])
def test_train_and_test_folders_among_stray_files(tmp_path, train, test, is_zipped):
    root = tmp_path / "outer" / "set"
    fill(root / train, COLOUR[:6], ".PNG"), fill(root / test, COLOUR[6:], ".bmp")
    for stray in (".DS_Store", "README.md", "007/Thumbs.db", "007/._0.png", "007/notes.txt"):
        written(root / train / stray, "no picture")
    save(root / "preview.png", COLOUR[0])
    path = shutil.make_archive(tmp_path / "set", "zip", root.parent) if is_zipped else root
    data = load_dataset(path)
    assert data.classes == tuple(CLASSES) and data.train.y.tolist() == [0, 0, 0, 1, 1, 1]
    np.testing.assert_array_equal(np.concatenate([data.train.x, data.test.x]), COLOUR)
    assert "preview.png" in data.summary()
    assert_edge_agrees(data, data.test, root / test)


def test_a_class_may_be_called_train(tmp_path):
    data = load_dataset(fill(tmp_path, COLOUR, classes=["car", "train"]))
    assert data.classes == ("car", "train") and (len(data.train), len(data.test)) == (6, 2)


def test_parts_inside_classes_and_a_validation_part(tmp_path):
    places = [f"{name}/{part}" for name in "ab" for part in ("train", "train", "valid", "test")]
    data = load_dataset(fill(tmp_path, COLOUR, classes=places))
    np.testing.assert_array_equal(data.test.x, COLOUR[[3, 7]])
    assert len(data.train) == 6


def test_a_test_folder_may_have_one_class(tmp_path):
    test = fill(tmp_path / "b", COLOUR[:2], classes=["007"])
    data = load_dataset(fill(tmp_path / "a", COLOUR), test)
    assert names_of(data, data.test) == ["007"] * 2


def test_mixed_sizes_and_grey_with_colour(tmp_path):
    for at, (suffix, size) in enumerate(((".jpg", 300), (".pgm", 200), (".png", 100)) * 2):
        pixels = RNG.integers(0, 256, (size, 2 * size, 3), np.uint8)
        save(tmp_path / "ab"[at // 3] / f"{at}{suffix}", pixels[..., 0] if at % 3 else pixels)
    for shape, found in ((None, (45, 91, 3)), ((8, 8), (8, 8))):
        data = load_dataset(tmp_path, tmp_path, shape=shape)
        assert data.train.x.shape == (6, *found)
        assert_edge_agrees(data, data.train, tmp_path)


def test_grey_that_is_saved_as_colour_is_grey(tmp_path):
    assert load_dataset(fill(tmp_path, COLOUR[..., [0, 0, 0]])).reading.shape == (6, 9)


@pytest.mark.parametrize("gain", [1, 200])
def test_sixteen_bits_are_kept(tmp_path, gain):
    deep = COLOUR[..., 0].astype(np.uint16) * gain
    data = load_dataset(fill(tmp_path, deep), tmp_path)
    np.testing.assert_array_equal(data.train.x, deep)
    assert_edge_agrees(data, data.train, tmp_path)


def test_a_picture_is_the_same_sample_by_every_route(tmp_path):
    data = load_dataset(fill(tmp_path / "set", COLOUR), tmp_path / "set")
    one, exif = COLOUR[:1], Image.Exif()
    exif[0x0112] = 6
    np.save(tmp_path / "a.npy", one)
    np.savez(tmp_path / "a.npz", pictures=one)
    io.savemat(tmp_path / "a.mat", {"picture": one[0]})
    np.savetxt(tmp_path / "a.csv", one.reshape(1, -1), "%d", ",")
    save(tmp_path / "a.bmp", one[0]), save(tmp_path / "a.png", np.rot90(one[0]), exif=exif)
    for suffix in ("npy", "npz", "mat", "csv", "bmp", "png"):
        assert_edge_agrees(data, data.train.take([0]), tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(("order", "stored"), [(None, (0, 2, 1)), ("rows", (0, 1, 2))])
def test_flat_matlab_rows_become_upright_pictures(tmp_path, order, stored):
    grey = COLOUR[..., 0]
    flat = grey.transpose(stored).reshape(8, -1)
    io.savemat(path := tmp_path / "a.mat", {"fea": flat, "gnd": np.arange(8) % 2})
    np.save(tmp_path / "flat.npy", flat), np.save(tmp_path / "upright.npy", grey)
    data = load_dataset(path, path, shape=(6, 9), order=order)
    np.testing.assert_array_equal([data.train.x, data.test.x], [grey, grey])
    for source in (
        path,
        tmp_path / "flat.npy",
        tmp_path / "upright.npy",
        fill(tmp_path / "p", grey),
    ):
        assert_edge_agrees(data, data.train, source)


def test_bad_folders(tmp_path):
    with pytest.raises(UserError, match="holds no data"):
        load_dataset(tmp_path)
    save(tmp_path / "loose.png", COLOUR[0])
    with pytest.raises(UserError, match="a folder of its name"):
        load_dataset(tmp_path)
    with pytest.raises(UserError, match="take no --window"):
        load_dataset(fill(tmp_path, COLOUR), window=4)
    (tmp_path / "007" / "up").symlink_to(tmp_path / "007")
    written(tmp_path / "007" / "1.png", b"\x89PNG")
    with pytest.raises(UserError, match=r"007/1\.png cannot be read as a picture"):
        load_dataset(tmp_path)
