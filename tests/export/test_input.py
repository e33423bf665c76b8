"""What an export says of its input."""

from dataclasses import replace

import pytest

from benchmarks.synthetic import random_encoder
from export.device.folder import write_device_folder
from fewbytes.preparation import Preparation
from fewbytes.schema import Schema


@pytest.mark.parametrize(
    ("shape", "schema", "needed"),
    [
        ((4, 4, 3), Schema(format="picture", kind="picture"), ["pillow"]),
        ((16, 3), Schema(format="table", window=16), []),
        ((16, 3), Schema(format="sound", window=16), ["soundfile"]),
    ],
)
def test_it_names_the_colours_order_and_only_the_libraries_needed(tmp_path, shape, schema, needed):
    preparation = replace(Preparation.of_bytes(shape), reading=schema)
    encoder = replace(random_encoder(48, 2), preparation=preparation)
    report = write_device_folder(encoder, out := tmp_path / "d2", c_name="eye")
    for text in (report["input"], (out / "src/eye.h").read_text()):
        assert ("R, G, B" in text) == (schema.kind == "picture")
    lines = (out / "requirements.txt").read_text().splitlines()
    assert [line for line in lines if not line.startswith("#")] == ["numpy>=1.24", *needed]
