"""python -m export.device, and the folder that it writes."""

import json
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import interpreter, schema_py_generated

from benchmarks.synthetic import random_encoder
from export.device import export_device
from export.device.__main__ import _summary
from export.device.folder import write_device_folder
from fewbytes import storage
from fewbytes.device_model import load_device_model
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from fewbytes.schema import Schema
from tests.parity import run_litert
from tests.toolchains import fleet_of

ROOT = Path(__file__).parents[2]


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_command_prints_the_costs_and_imports_no_torch(
    digits_fleet_dir, digits_fleet, tmp_path
):
    options = ["--d", 6, "--fleet", digits_fleet_dir, "--out", tmp_path / "out"]
    done = python("-X", "importtime", "-m", "export.device", *options)
    assert done.returncode == 0, done.stderr
    assert "torch" not in done.stderr and "Next: python -m export.server" in done.stderr
    profile = digits_fleet.profile("d6")
    assert "432 bytes of constants" in done.stdout and "384 a sample" in done.stdout
    assert f"{profile.metrics.error_percent:.2f}% after" in done.stdout
    assert load_device_model(tmp_path / "out").encoder.tag == profile.encoder.tag
    storage.verify(tmp_path / "out", "model.tflite", "src/fewbytes_d6.c")


@pytest.mark.parametrize(
    "choice", [["--bytes", 6], ["--d", 16, "--bits", 3], ["--profile", "d16b3"]], ids=str
)
def test_the_ways_to_choose_a_profile(choice, digits_fleet_dir, tmp_path):
    options = ["--fleet", digits_fleet_dir, "--out", tmp_path / "out", "--json"]
    report = json.loads(python("-m", "export.device", *choice, *options).stdout)
    assert (report["profile"], report["payload_bytes"]) == ("d16b3", 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--d", 7], "no profile d7, only d4 (4 bytes), d6"),
        ([], "say which one"),
        (["--bytes", 6, "--bits", 3], "--bits goes with --d"),
        (["--d", 6, "--target", "z80"], "cortex-m4"),
        (["--d", 6, "--name", "x(){} /*"], "cannot start a C identifier"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(options, message, digits_fleet_dir, tmp_path):
    options = [*options, "--fleet", digits_fleet_dir, "--out", tmp_path / "out"]
    done = python("-m", "export.device", *options)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_fleet_with_no_test_part_says_so(digits_fleet, tmp_path):
    report = export_device(digits_fleet, replace(digits_fleet.profiles[0], metrics=None), tmp_path)
    assert "no test part" in _summary(report | {"profile": "d4", "out": "here"})


def test_exports_are_reproducible(digits_fleet_dir, digits_fleet, tmp_path):
    options = ["--d", 6, "--fleet", digits_fleet_dir, "--target", "cortex-m4"]
    python("-m", "export.device", *options, "--out", tmp_path / "a")
    export_device(digits_fleet, "d6", tmp_path / "b", target="cortex-m4")
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != {}


def test_exporting_again_keeps_the_users_files_and_drops_stale_ones(tmp_path):
    write_device_folder(random_encoder(8, 2), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    write_device_folder(random_encoder(8, 3), tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not list(tmp_path.glob("src/fewbytes_d2*"))


def test_an_edited_example_is_not_written_over(tmp_path):
    write_device_folder(random_encoder(8, 2), tmp_path)
    (tmp_path / "examples/SerialSensor/SerialSensor.ino").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"SerialSensor\.ino has been edited"):
        write_device_folder(random_encoder(8, 3), tmp_path)
    assert contents(tmp_path) == before


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    with pytest.raises(UserError, match="other files"):
        write_device_folder(random_encoder(8, 2), tmp_path)
    assert contents(tmp_path) == {Path("CMakeLists.txt"): b"mine"}


KILLED_EXPORT = """
import os, signal, sys
from pathlib import Path
from benchmarks.synthetic import random_encoder
from export.device.folder import write_device_folder

def kill(event, arguments):
    if event == "open" and ".partial" in str(arguments[0]) and sys.argv[2] in str(arguments[0]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
write_device_folder(random_encoder(8, 2, seed=1), Path(sys.argv[1]))
"""


@pytest.mark.parametrize("while_writing", ["fewbytes_d2.c", "model.npz", "SHA256SUMS"])
def test_a_killed_export_leaves_the_earlier_files_whole(while_writing, tmp_path):
    out = tmp_path / "out"
    write_device_folder(random_encoder(8, 2), out)
    before = contents(out)
    assert python("-c", KILLED_EXPORT, out, while_writing).returncode == -signal.SIGKILL
    assert contents(out) == before


def test_the_selftest_is_not_clamped_and_refuses_other_weights(digits_fleet, tmp_path):
    export_device(digits_fleet, "d6", tmp_path)
    model = load_device_model(tmp_path)
    steered = model.selftest_outputs[2:]
    assert ((steered > 0) & (steered < 255)).all()
    model.selftest(model.encoder.projection, "numpy")
    with pytest.raises(UserError, match="failed its self-test on other"):
        model.selftest(random_encoder(64, 6).projection, "other")


@pytest.mark.parametrize("name", ["model.npz", "device.json"])
def test_a_truncated_export_is_refused(name, tmp_path):
    write_device_folder(random_encoder(8, 2), tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:100])
    with pytest.raises(UserError, match="truncated"):
        load_device_model(tmp_path)


def test_class_names_never_reach_the_c_source(tmp_path):
    write_device_folder(replace(random_encoder(8, 2), classes=("*/ evil", "{{ 7 }}")), tmp_path)
    holders = {path.name for path, data in contents(tmp_path).items() if b"evil" in data}
    assert holders == {"device.json"}


def test_the_export_says_what_firmware_must_feed(tmp_path):
    reading = Schema(window=4, width=3, header=("t", "*/ x", "{y}"), unused=(0,), rate_hz=62.5)
    preparation = replace(Preparation.of_bytes((4, 2)), reading=reading)
    report = write_device_folder(replace(random_encoder(8, 2), preparation=preparation), tmp_path)
    summary = _summary(report | {"profile": "d2", "out": "here"})
    assert "4x2 uint8 readings at 62.5 Hz, in the order */ x, {y}" in summary
    header = (tmp_path / "src/fewbytes_d2.h").read_text()
    assert "_RATE_HZ 62.5 " in header and "*/ x" not in header


def test_a_divisor_that_tflite_cannot_match_is_refused(tmp_path):
    encoder = random_encoder(8, 2)
    projection = replace(encoder.projection, divisors=np.array([2, 7], np.int32))
    with pytest.raises(UserError, match="divide by 7"):
        write_device_folder(replace(encoder, projection=projection), tmp_path / "out")


def test_a_profile_named_after_a_device_gets_a_valid_c_name(tmp_path):
    report = write_device_folder(replace(random_encoder(8, 2), name="3rd-floor"), tmp_path)
    assert report["c_name"] == "fewbytes_3rd_floor"
    assert "FEWBYTES_3RD_FLOOR_TAG" in (tmp_path / "src/fewbytes_3rd_floor.h").read_text()


def test_no_two_devices_share_a_c_prefix_and_one_without_a_twin_keeps_its_own(tmp_path):
    names = ["a-b", "a_b", "X-y_z", "x_y-z", "x-y-z", "a-b-c"]
    fleet = fleet_of(*(replace(random_encoder(8, 2), name=name) for name in names))
    prefixes = [export_device(fleet, name, tmp_path / name)["c_name"] for name in names]
    assert len({prefix.upper() for prefix in prefixes}) == len(names)
    assert prefixes[-1] == "fewbytes_a_b_c"
    assert "fewbytes_a_b" not in prefixes  # an export from before the twin came may have that


def test_the_tflite_header_names_the_operators_and_has_a_known_answer(tmp_path):
    write_device_folder(random_encoder(100, 6), tmp_path)
    header = (tmp_path / "src/fewbytes_d6_tflite.h").read_text()
    model = (tmp_path / "model.tflite").read_bytes()
    names = {code: name for name, code in vars(schema_py_generated.BuiltinOperator).items()}
    codes = schema_py_generated.ModelT.InitFromPackedBuf(model).operatorCodes
    used = [names[code.builtinCode].replace("_", "") for code in codes]
    assert [name.upper() for name in re.findall(r"Add(\w+)\(\)", header)] == used
    assert f"MicroMutableOpResolver<{len(used)}>" in header
    arrays = re.findall(r"_known_\w+\[\d+\] = \{(.*?)\}", header, re.DOTALL)
    x, z = (np.array([int(n, 16) for n in re.findall(r"\w+", text)], np.uint8) for text in arrays)
    assert ((z > 0) & (z < 255)).all()  # a clamped output would hide a wrong divisor
    np.testing.assert_array_equal(run_litert.run(interpreter, "BUILTIN_REF", model, x[None])[0], z)
