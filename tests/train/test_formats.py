"""Formats other than plain text, and what is stated about a file or promised by it."""

import gzip
import json
import struct
import subprocess
import sys

import numpy as np
import pytest

from fewbytes.errors import UserError
from fewbytes.files import listing
from fewbytes.files.samples import read_samples
from fewbytes.sample import SampleType
from fewbytes.schema import Schema
from tests.data_files import (
    assert_edge_agrees,
    edge_reader,
    impulse,
    names_of,
    text_of,
    written,
)
from tests.train.made_logs import RNG, SOUND, X
from train.data.datasets import from_arrays
from train.data.loading import load_dataset


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "arff"])
def test_tables_that_are_not_plain_text(tmp_path, suffix):
    import openpyxl
    import pyarrow.parquet

    header, path = ["a", "b", "c", "class"], tmp_path / f"t.{suffix}"
    rows = [[*x, ("low", "high")[at % 2]] for at, x in enumerate(X[0].tolist())]
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        book.active.append(["A cover"])
        sheet = book.create_sheet()
        for row in (["Trial 3"], header, *rows):
            sheet.append(row)
        book.save(path)
    elif suffix == "parquet":
        pyarrow.parquet.write_table(
            pyarrow.table([*map(list, zip(*rows, strict=True))], header), path
        )
    else:
        top = "".join(f"@attribute {name} numeric\n" for name in "abc")
        written(path, f"@relation t\n{top}@attribute class {{low,high}}\n@data\n{text_of(rows)}%\n")
    data = load_dataset(path, path)
    np.testing.assert_array_equal(data.train.x, np.float32(X[0]))
    assert names_of(data, data.train) == [row[3] for row in rows]
    assert_edge_agrees(data, data.train, path)
    with pytest.raises(UserError, match=f"t.{suffix}"):
        load_dataset(written(path, path.read_bytes()[:60]))


def test_parquet_of_many_batches_keeps_its_names_and_places_a_gap(tmp_path):
    import pyarrow.parquet

    x, path = RNG.normal(size=(700, 2000)).astype(np.float32), tmp_path / "t.parquet"
    columns = {str(400 + at): own for at, own in enumerate(x.T)} | {"y": np.arange(700) % 2}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    data = load_dataset(path, path)
    np.testing.assert_array_equal(data.train.x, x)
    np.testing.assert_array_equal(data.train.y, columns["y"])
    pyarrow.parquet.write_table(pyarrow.table(columns | {"401": [*x[:-1, 1], None]}), path)
    with pytest.raises(UserError, match=r"row 701, column 2 \('401'\): an empty cell"):
        load_dataset(path)


def test_series_of_the_uea_archive(tmp_path):
    def series(x):
        lines = (text_of(one.T).replace("\n", ":") + "ab"[at % 2] for at, one in enumerate(x))
        return "#About\n@problemName T\n@classLabel true a b\n@data\n" + "\n".join(lines)

    x = X.reshape(16, 10, 3)
    (
        written(tmp_path / "T_TRAIN.ts", series(x[:10])),
        written(tmp_path / "T_TEST.ts", series(x[10:])),
    )
    data = load_dataset(tmp_path)
    np.testing.assert_array_equal(np.concatenate([data.train.x, data.test.x]), np.float32(x))
    assert data.sample_type == SampleType("signal", 10, 1, 3)
    assert_edge_agrees(data, data.test, tmp_path / "T_TEST.ts")
    regression = "@targetLabel true\n@data\n" + "".join(f"1,2,{at}:{at / 7}\n" for at in range(30))
    with pytest.raises(UserError, match="is a measurement"):
        load_dataset(written(tmp_path / "r.ts", regression))
    with pytest.raises(UserError, match="series of 7 to 10 readings"):
        load_dataset(written(tmp_path / "u.ts", series([x[0], x[1, :7]])))


def test_a_large_edge_impulse_export_with_keyed_labels(tmp_path):
    lines = [{"__ndjson": True, "version": 1}]
    for at, category in enumerate(("training", "training", "testing", "post-processing")):
        written(tmp_path / f"{at}.json", json.dumps(impulse(X[at])))
        label = {"type": "keyvalue-labels", "labels": {"move": "ab"[at % 2], "room": "hall"}}
        lines.append(
            {
                "__key": "files",
                "__item": {"path": f"{at}.json", "category": category, "label": label},
            }
        )
    written(
        tmp_path / "info.labels",
        "\n".join(json.dumps(line, separators=(",", ":")) for line in lines),
    )
    with pytest.raises(UserError, match="labels move, room; choose one with --label"):
        load_dataset(tmp_path)
    data = load_dataset(tmp_path, label="move", window=40)
    np.testing.assert_array_equal(np.concatenate([data.train.x, data.test.x]), np.float32(X[:3]))
    assert data.classes == ("a", "b") and "1 of its files are for tuning" in data.summary()


def test_the_kind_of_sample_may_be_stated(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=SOUND.reshape(-1, 10, 10), y=np.arange(24) % 2)
    assert "judging by the values" in load_dataset(path).summary()
    for kind in ("picture", "signal", "features"):
        data = load_dataset(path, kind=kind)
        assert edge_reader(data).preparation.sample_type == data.sample_type
        assert (
            data.sample_type.kind
            == from_arrays(data.train.x, data.train.y, kind=kind).sample_type.kind
            == kind
        )


def test_a_device_of_the_first_release_reads_what_it_read_then(tmp_path):
    """That release took a first reading for part of the time stamp, and saw no captures."""
    lines = [f"2024-03-05 12:00:{at:02} {x},{y},{z}\n" for at, (x, y, z) in enumerate(X[0])]
    path = written(tmp_path / "a.log", "".join([*lines[:13], "\n", *lines[13:]]))
    schema = Schema((10, 2), window=10, width=3, unused=(0,), is_settled=True)
    (read,) = read_samples(listing.File(str(path)), schema)
    np.testing.assert_array_equal(read, X[0, :, 1:].reshape(4, 10, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_headers_that_promise_too_much_give_one_sentence_under_a_cap(tmp_path):
    matrix = struct.pack("<14I", 14, 2**32 - 16, 6, 8, 6, 0, 5, 8, 2**20, 500, 65537, 120, 9, 2**31)
    contents = {
        "a.npy": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
        "a.json": b"[" * 200_000,
        "a.cbor": b"\x81" * 200_000,
        "b.cbor": b"\x5b" + (1 << 40).to_bytes(8, "big"),
        "a.json.gz": gzip.compress(b" " * (1 << 24), 1) * 128,
        "a.mat": b"MATLAB 5.0".ljust(124) + b"\x00\x01IM" + matrix,
    }
    code = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1500 << 20,) * 2)
from fewbytes.files.samples import File, Schema, UserError, read_samples
for path in sys.argv[1:]:
    try: list(read_samples(File(path), Schema((8,), window=8, width=1)))
    except UserError as error: print(error)
"""
    paths = [written(tmp_path / name, content) for name, content in contents.items()]
    said = subprocess.check_output([sys.executable, "-c", code, *paths], text=True).splitlines()
    assert [line.split()[0] for line in said] == [*map(str, paths)]
