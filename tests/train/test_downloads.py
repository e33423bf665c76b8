import gzip
import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from fewbytes.errors import UserError
from tests.data_files import idx, names_of, written
from train.data import downloads
from train.data.loading import load_dataset

X = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
Y = np.arange(12, dtype=np.uint8) % 2


def contents(name):
    if name != "cifar10":
        arrays = (X[:10, ..., 0], Y[:10], X[10:, ..., 0], Y[10:])
        files = downloads.DATA_SETS[name].md5
        return {file: gzip.compress(idx(x)) for file, x in zip(files, arrays, strict=True)}
    rows = np.column_stack((Y, X.transpose(0, 3, 1, 2).reshape(12, -1))).reshape(6, -1)
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for at in (3, 5, 0, 2, 1, 4):
            batch = "test_batch" if at == 5 else f"data_batch_{at + 1}"
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{batch}.bin")
            member.size = rows[at].size
            archive.addfile(member, io.BytesIO(rows[at].tobytes()))
    return {"cifar-10-binary.tar.gz": file.getvalue()}


@pytest.fixture(autouse=True)
def requests(tmp_path, monkeypatch):
    """A mirror on loopback with small stand-ins, whose sums count as the published ones."""
    for name, published in downloads.DATA_SETS.items():
        sums = {}
        for file, content in contents(name).items():
            written(tmp_path / "mirror" / name / file, content)
            summed = gzip.decompress(content) if published.sums_unpacked else content
            sums[file] = hashlib.md5(summed).hexdigest()
        monkeypatch.setitem(downloads.DATA_SETS, name, replace(published, md5=sums))
    seen = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            seen.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "mirror")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("FEWBYTES_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.chdir(tmp_path)
        yield seen
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "x", "classes"),
    [
        ("mnist", X[..., 0], ["0", "1"]),
        ("Fashion_MNIST", X[..., 0], ["T-shirt/top", "Trouser"]),
        ("cifar10", X, ["airplane", "automobile"]),
    ],
)
def test_a_named_set_is_downloaded_once(requests, name, x, classes):
    data = load_dataset(name)
    np.testing.assert_array_equal(np.concatenate([data.train.x, data.test.x]), x)
    assert names_of(data, data.test) == classes
    asked = list(requests)
    assert len(load_dataset(name).train) == 10
    assert asked and requests == asked


def test_a_local_path_wins_and_other_names_fetch_nothing(requests, tmp_path):
    (tmp_path / "mirror" / "mnist").rename("mnist")
    assert len(load_dataset("mnist").train) == 10
    with pytest.raises(UserError, match="data/cifar10 does not exist"):
        load_dataset("data/cifar10")
    assert not requests


@pytest.mark.parametrize("name", downloads.DATA_SETS)
def test_a_wrong_or_missing_file_leaves_nothing(tmp_path, name):
    path = max((tmp_path / "mirror" / name).iterdir())
    for content in (gzip.compress(b"other"), path.read_bytes()[:-9]):
        written(path, content)
        with pytest.raises(UserError, match="published checksum"):
            load_dataset(name)
    path.unlink()
    with pytest.raises(UserError, match="cannot be downloaded"):
        load_dataset(name)
    assert not list((tmp_path / "cache" / "fewbytes").iterdir())
