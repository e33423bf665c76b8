import gzip

import numpy as np
import pytest
from scipy import io, sparse

from fewbytes.errors import UserError
from tests.data_files import again, assert_edge_agrees, idx, on_the_edge
from train.data.loading import load_dataset

X = np.random.default_rng(0).integers(0, 256, (12, 4, 5), dtype=np.uint8)
Y = np.arange(12, dtype=np.uint8) % 3
NAMES = np.array(["walk", "läuft, schnell", "sit"])[Y]


def assert_holds(data, x, names):
    """Every sample is there once, with its label, wherever the split put it."""
    parts = (data.train, data.test)
    read = {row.tobytes(): data.classes[y] for p in parts for row, y in zip(p.x, p.y, strict=True)}
    assert read == {row.tobytes(): str(name) for row, name in zip(x, names, strict=True)}


@pytest.mark.parametrize(
    ("keys", "labels", "names"),
    [
        (("x", "y"), Y, Y),
        (("X", "Y"), Y.astype(float), Y),
        (("data", "labels"), Y[:, None], Y),
        (("x", "y"), np.eye(3)[Y], Y),
        (("x", "y"), NAMES, NAMES),
        (("windows", "who"), NAMES, NAMES),
        (("x", "y"), np.char.encode(NAMES, "utf-8"), NAMES),
    ],
)
def test_npz(tmp_path, keys, labels, names):
    np.savez(tmp_path / "a.npz", **dict(zip(keys, (X, labels), strict=True)))
    data = load_dataset((tmp_path / "a.npz").rename(tmp_path / "A.NPZ"))
    assert (len(data.train), len(data.test)) == (9, 3)
    assert_holds(data, X, names)


def test_a_given_test_part_is_kept_and_may_lack_a_class(tmp_path):
    np.savez(tmp_path / "a.npz", X_train=X[:10], y_train=Y[:10], X_test=X[10:], y_test=Y[10:])
    data = load_dataset(tmp_path / "a.npz")
    np.testing.assert_array_equal(data.test.x, X[10:])
    assert_holds(data, X, Y)


def test_a_separate_test_file(tmp_path):
    np.savez(tmp_path / "a.npz", x=X[:8], y=NAMES[:8])
    np.savez(tmp_path / "b.npz", x=X[8:].reshape(4, -1), y=NAMES[8:])
    data = load_dataset(tmp_path / "a.npz", tmp_path / "b.npz")
    assert len(data.train) == 8
    assert_holds(data, X, NAMES)


FLAT = X.reshape(12, -1).astype(float)


@pytest.mark.parametrize(
    ("fea", "gnd", "names"),
    [
        (FLAT, Y[:, None], Y),
        (FLAT.T, Y, Y),
        (sparse.csc_matrix(FLAT), Y, Y),
        (FLAT, NAMES, NAMES),
        (FLAT, NAMES.astype(object), NAMES),
    ],
)
def test_matlab(tmp_path, fea, gnd, names):
    io.savemat(tmp_path / "a.mat", {"fea": fea, "gnd": gnd})
    assert_holds(load_dataset(tmp_path / "a.mat"), FLAT, names)


@pytest.fixture
def idx_folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(X[:8])))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(Y[:8]))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(Y[:8])))
    (tmp_path / "T10K-images.idx3-ubyte").write_bytes(idx(X[8:]))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(Y[8:]))
    (tmp_path / "README").write_text("Digits")
    return tmp_path


def test_idx(idx_folder):
    data = load_dataset(idx_folder)
    assert len(data.test) == 4
    assert_edge_agrees(data, data.test, idx_folder / "T10K-images.idx3-ubyte")
    assert_edge_agrees(data, data.train, idx_folder / "train-images-idx3-ubyte.gz")
    assert_holds(data, X, Y)


def test_a_truncated_idx_file_is_named(idx_folder):
    (idx_folder / "t10k-labels.idx1-ubyte").write_bytes(idx(Y[8:])[:-1])
    with pytest.raises(UserError, match=r"t10k-labels\.idx1-ubyte is not as long"):
        load_dataset(idx_folder)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": Y, "c": Y}, "both b and c; name the labels with --label"),
        ({"a": X, "b": X, "c": Y}, "both a and b; .* --ignore"),
        ({"a": Y}, "holds a, and no samples"),
        ({"x": X, "data": X, "y": Y}, "both x and data"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "x_test but not its labels"),
        ({"x_test": X, "y_test": Y}, "only a test part"),
        ({"x": X, "y": NAMES.astype(object)}, "pickled"),
    ],
)
def test_an_unclear_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        load_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
@pytest.mark.parametrize("kept", [0, 10, 200])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    io.savemat(tmp_path / "a.mat", {"x": X, "y": Y})
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(UserError, match="cannot be read"):
        load_dataset(tmp_path / name)


@pytest.mark.parametrize(
    "keys",
    [
        ("arr_0", "arr_1", "arr_2", "arr_3"),
        ("Xtr", "Ytr", "Xte", "Yte"),
        ("trainSignals", "trainWho", "testSignals", "testWho"),
        ("train_images", "train_labels", "val_images", "val_labels"),
    ],
)
@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_parts_under_any_keys(tmp_path, keys, suffix):
    arrays = dict(zip(keys, (X[:8], Y[:8], X[8:], Y[8:]), strict=True), rate=100, names=NAMES[:3])
    path = tmp_path / f"a{suffix}"
    np.savez_compressed(path, **arrays) if suffix == ".npz" else io.savemat(path, arrays)
    data = load_dataset(path)
    np.testing.assert_array_equal(data.test.x, X[8:])
    assert_holds(data, X, Y)
    assert_edge_agrees(data, data.test, path)


def test_options_choose_among_keys(tmp_path):
    np.savez(path := tmp_path / "a.npz", raw=X, smooth=X // 2, who=Y, day=Y // 2)
    data = load_dataset(path, path, label="who", ignore=["smooth"])
    assert_holds(data, X, Y)
    assert_edge_agrees(data, data.test, path)
    with pytest.raises(UserError, match="no 'what'; give one of raw, smooth"):
        load_dataset(path, label="what")


def test_a_matlab_struct_with_samples_last(tmp_path):
    io.savemat(path := tmp_path / "a.mat", {"set": {"a": np.moveaxis(X, 0, -1), "b": Y}})
    data = load_dataset(path, path)
    assert_holds(data, X, Y)
    assert_edge_agrees(data, data.test, path)


def test_npy_files_side_by_side(tmp_path):
    arrays = {"X_train": X[:8], "y_train": Y[:8], "X_test": X[8:], "y_test": Y[8:]}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    for paths in ([tmp_path], [tmp_path / "X_train.npy", tmp_path / "X_test.npy"]):
        assert_holds(data := load_dataset(*paths), X, Y)
        assert len(data.test) == 4
    assert len(on_the_edge(data, tmp_path)) == 12


def test_an_npy_with_its_labels_elsewhere(tmp_path):
    np.save(path := tmp_path / "a.npy", X), np.save(tmp_path / "who.npy", NAMES)
    with pytest.raises(UserError, match="give --label"):
        load_dataset(path)
    assert_holds(data := load_dataset(path, label=tmp_path / "who.npy"), X, NAMES)
    np.testing.assert_array_equal(again(data, path, without=data.test).x, data.train.x)


@pytest.mark.parametrize("name", ["a.npy", "a.mat"])
def test_a_matrix_with_its_labels_in_a_column(tmp_path, name):
    matrix, path = np.column_stack((FLAT, Y)), tmp_path / name
    np.save(path, matrix) if name == "a.npy" else io.savemat(path, {"data": matrix})
    assert_holds(data := load_dataset(path, path, label="last"), FLAT, Y)
    assert_edge_agrees(data, data.test, path)
