"""Well-known data sets by name: downloaded once, checked, and kept as an .npz."""

import hashlib
import os
import sys
import tarfile
import tempfile
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files.arrays import open_array
from fewbytes.files.listing import File
from fewbytes.storage import staged_file

MIRROR = "FEWBYTES_MIRROR"  # a URL under which each data set has a folder of its name
_MAX_BYTES, _TIMEOUT_S = 200_000_000, 30
_IDX_FILES = {
    "x_train": "train-images-idx3-ubyte.gz",
    "y_train": "train-labels-idx1-ubyte.gz",
    "x_test": "t10k-images-idx3-ubyte.gz",
    "y_test": "t10k-labels-idx1-ubyte.gz",
}
_CIFAR_FILE = "cifar-10-binary.tar.gz"


@dataclass(frozen=True)
class Published:
    url: str
    md5: dict[str, str]  # of each file, as published
    classes: str  # in the order of their numbers
    sums_unpacked: bool = False  # since mirrors of MNIST differ in their compression


def _idx_sums(*sums: str) -> dict[str, str]:
    return dict(zip(_IDX_FILES.values(), sums, strict=True))


DATA_SETS = {
    "mnist": Published(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        _idx_sums(
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
        "0,1,2,3,4,5,6,7,8,9",
        sums_unpacked=True,
    ),
    "fashion-mnist": Published(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        _idx_sums(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot",
    ),
    "cifar10": Published(
        "https://www.cs.toronto.edu/~kriz",
        {_CIFAR_FILE: "c32a1d4ab5d03f1284b67883e8d87530"},
        "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck",
    ),
}


def _download(url: str, target: Path) -> None:
    note(f"Downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as reply, target.open("wb") as file:
            size = int(reply.headers.get("Content-Length") or 0)
            while file.tell() < _MAX_BYTES and file.write(reply.read(1 << 20)):
                if size and sys.stderr.isatty():
                    print(f"{file.tell() / size:.0%}", end="\r", file=sys.stderr, flush=True)
    except (OSError, ValueError, HTTPException) as error:
        raise UserError(
            f"{url} cannot be downloaded ({getattr(error, 'reason', error)}); "
            f"check the network, or set {MIRROR} to a mirror."
        ) from None


def _md5(path: Path, is_unpacked: bool) -> str | None:
    digest, size = hashlib.md5(usedforsecurity=False), 0
    try:
        with File(str(path)).open() if is_unpacked else path.open("rb") as stream:
            while size < _MAX_BYTES and (data := stream.read(1 << 20)):
                digest.update(data)
                size += len(data)
    except UserError:
        return None
    return digest.hexdigest()


def _read_cifar(path: Path) -> dict[str, NDArray[Any]]:
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(".bin") and (stream := archive.extractfile(member)):
                batches[member.name] = np.frombuffer(stream.read(), np.uint8).reshape(-1, 3073)
    arrays = {}
    for part, word in (("train", "data_batch"), ("test", "test_batch")):
        rows = np.concatenate([batches[name] for name in sorted(batches) if word in name])
        planes = rows[:, 1:].reshape(-1, 3, 32, 32)  # after the label: red, green, blue
        arrays[f"x_{part}"], arrays[f"y_{part}"] = planes.transpose(0, 2, 3, 1).copy(), rows[:, 0]
    return arrays


def fetch(name: str) -> Path:
    """The .npz of one of DATA_SETS, in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fewbytes"
    if (kept := cache / f"{name}.npz").exists():
        return kept
    published, mirror = DATA_SETS[name], os.environ.get(MIRROR)
    url = f"{mirror.rstrip('/')}/{name}" if mirror else published.url
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as staging:
        folder = Path(staging)
        for file, md5 in published.md5.items():
            _download(f"{url}/{file}", folder / file)
            if _md5(folder / file, published.sums_unpacked) != md5:
                raise UserError(
                    f"{url}/{file} does not have the published checksum; "
                    f"try again, or set {MIRROR} to another mirror."
                )
        if _CIFAR_FILE in published.md5:
            arrays = _read_cifar(folder / _CIFAR_FILE)
        else:
            files = {key: File(str(folder / name)) for key, name in _IDX_FILES.items()}
            arrays = {key: np.asarray(open_array(file)) for key, file in files.items()}
        for key in ("y_train", "y_test"):
            arrays[key] = np.array(published.classes.split(","))[arrays[key]]
    with staged_file(kept) as archive:
        np.savez(archive, **arrays)  # type: ignore[arg-type]
    return kept


def locate(given: str | Path) -> Path:
    """The path or, only if nothing is there, the well-known data set of that name."""
    if (path := Path(given)).exists():
        return path
    if (name := str(given).lower().replace("_", "-").replace("-10", "10")) in DATA_SETS:
        return fetch(name)
    raise UserError(f"{given} does not exist; check the path.")
