import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from export.server import export_server
from fewbytes.calibration import Calibration
from fewbytes.errors import UserError
from fewbytes.front_ends.trigger import Trigger
from fewbytes.schema import Schema
from harness import measure as measure_module
from harness.__main__ import main
from harness.comparison import compare_profiles
from harness.measure import Disagreement, measure
from harness.samples import load_tests, parse_paths
from harness.table import describe
from tests.harness.made_up import front_ends, made_up_fleet
from train.fleet import Samples
from train.junk import junk_samples
from train.store import load_fleet, save_fleet


@pytest.fixture
def harness(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, from tmp_path, and returns its status and its output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        return main(), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


def test_needs_only_the_fleet_and_ignores_its_exports(digits_fleet_dir, digits_fleet, tmp_path):
    fleet = shutil.copytree(digits_fleet_dir, tmp_path / "fleet")
    for stale in ("server/server.json", "device/d6/device.json"):
        (fleet / stale).parent.mkdir(parents=True, exist_ok=True)
        (fleet / stale).write_text("stale")
    before = sorted(fleet.rglob("*"))
    command = [sys.executable, "-m", "harness", "--json", "--link", "ble", "--link-seconds", "3"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sorted(fleet.rglob("*")) == sorted([*before, fleet / "report.html"])
    result = json.loads(done.stdout)
    rows = result["profiles"]
    assert f"Profile {result['recommended']} gets" in (fleet / "report.html").read_text("utf-8")
    assert result["modelled_radios"]["us915-sf10"][1]["packet_bytes"] == 10
    assert [(r["name"], r["d"], r["bits"], r["payload_bytes"]) for r in rows] == [
        ("d4", 4, 8, 4),
        ("d6", 6, 8, 6),
        ("d16b3", 16, 3, 6),
    ]
    link, crossings = result["link"], result["link"]["crossings"]
    assert set(link) == {"name", "title", "round_trip_ms", "limit_s", "crossings"}
    assert [(c["profile"], c["packet_bytes"], c["arrived_bytes"]) for c in crossings[2:]] == [
        ("d16b3", 10, None),
        (None, 68, None),
    ]
    for row, profile in zip(rows, digits_fleet.profiles, strict=True):
        assert row["error_percent"] == pytest.approx(profile.metrics.error_percent, abs=0.01)
        assert row["unknown_percent"] == pytest.approx(profile.metrics.unknown_percent, abs=0.01)
        assert (row["test_samples"], row["raw_bytes"]) == (len(digits_fleet.test), 64)
        assert row["wire_bytes"] == 1 + 4 + row["payload_bytes"]  # length, header, payload
        assert row["reply_bytes"] == 1 + 2 + 3  # and not the timing frame
        assert row["payload_bytes"] < row["batched_wire_bytes"] < row["payload_bytes"] + 0.1
        latency = row["latency_ms"]
        for part in ("projection", "link", "server"):
            assert 0 < latency[part]["p50"] < latency["p50"] <= latency["p99"]
        assert row["multiply_adds"] == 64 * row["d"] < row["flash_bytes"]
        assert sum(row["wrong_by_class"]) == row["wrong"]

    # The page does not disturb the fleet, and does not outlive it.
    save_fleet(replace(load_fleet(fleet), test=None), fleet, overwrite=True)
    assert not (fleet / "report.html").exists() and (fleet / "earlier/1/report.html").exists()


def test_another_test_set_of_any_size(digits_fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(measure_module, "MAX_TIMED_SAMPLES", 10)
    monkeypatch.setattr(measure_module, "_CHUNK_VALUES", 16 * 256)
    x = digits_fleet.test.x[:40]
    y = digits_fleet.predict(x, "d6", nearest=True).astype(int)
    y[:10] = (y[:10] + 1) % 10
    np.savez(tmp_path / "test.npz", x=x, y=y)
    tests, profile = (
        load_tests(digits_fleet, tmp_path / "test.npz", ["d6"]),
        digits_fleet.profile("d6"),
    )
    scores = np.sort(digits_fleet.logits(profile, profile.encoder.levels(x)).max(axis=1))
    profile = replace(profile, calibration=Calibration(float(scores[5:7].mean())))
    fleet = replace(digits_fleet, profiles=(profile,))
    result = measure(fleet, tests, runtime="numpy")
    (d6,) = result.profiles
    junk = junk_samples(x[np.random.default_rng(0).permutation(40)], fleet.preparation)
    shares = {kind: 100 * np.mean(fleet.predict(each, "d6") == "?") for kind, each in junk.items()}
    assert {each.name: each.unknown_percent for each in d6.junk} == shares and any(shares.values())
    assert d6.unknown_percent == 15 and "15.00%" in describe(result)
    assert (d6.error_percent, d6.test_samples, d6.timed_samples) == (25, 40, 10)
    assert "25.00%" in describe(result) and "projected on numpy" in describe(result)


@pytest.mark.parametrize(
    ("reading", "least", "most"), [(Schema(), 60, 60), (Schema(window=8), 2, 6)]
)
def test_a_run_of_wrong_windows_widens_the_interval(reading, least, most, monkeypatch):
    monkeypatch.setattr(measure_module, "MAX_TIMED_SAMPLES", 10)
    fleet = made_up_fleet(d=(2, None), reading=reading)
    y = (fleet.predict(fleet.test.x, "raw").astype(int) + (np.arange(60) < 20)) % 3
    (raw,) = measure(fleet, {"raw": Samples(fleet.test.x, y)}, runtime="numpy").profiles
    assert (raw.wrong, raw.flash_bytes) == (20, None) and least <= raw.effective_samples <= most
    assert (raw.error_interval_percent[1] > 60) == bool(reading.window)


def test_signals_of_named_groups(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(measure_module, "MAX_TIMED_SAMPLES", 10)
    trigger = Trigger(128, 24, 2, 1, (0, 0), 20, 0, 1, 5, 4)
    fleet = made_up_fleet(d=(2, None), trigger=trigger, **front_ends("fixed_filters"))
    y = (fleet.predict(fleet.test.x, "d2").astype(int) + (np.arange(60) < 15)) % 3
    names = ("007", "untested", "<b>\x1b[31m", "Zoë")
    test = Samples(fleet.test.x, y, np.repeat([3, 2, 0], [10, 20, 30]), names)
    save_fleet(replace(fleet, test=test), tmp_path / "fleet")
    d2, raw = json.loads(harness("--json", "--runtime", "numpy")[1])["profiles"]
    assert [tuple(group.values()) for group in d2["groups"]] == [
        ("Zoë", 10, 10, 100),
        (names[2], 20, 5, 25),
        ("007", 30, 0, 0),
    ]
    assert d2["test_groups"] == 3 and d2["effective_samples"] < 3
    assert [c["name"] for c in raw["conditions"]] == ["unchanged", "late", "quieter", "noisy"]
    assert [stage["name"] for stage in d2["stages"]] == ["trigger", "fixed_filters"]
    assert sum(stage["flash_bytes"] for stage in d2["stages"]) == fleet.preparation.flash_bytes
    page = (tmp_path / "fleet/report.html").read_text("utf-8")
    for words in (
        "Zoë",
        "&lt;b&gt;",
        "26 instants late",
        "not triggered",
        "6 fixed filters",
        "Ramp *",
    ):
        assert words in page
    text = harness("--profile", "d2", "--runtime", "numpy", "--no-report")[1]
    assert "Worst for d2: 'Zoë' 100.0% (10 of 10), '<b>\\x1b[31m' 25.0% (5 of 20)\n" in text
    assert "12 dB quieter" in text


def test_fails_when_the_server_does_not_compute_the_fleet(digits_fleet, monkeypatch):
    def export_altered(fleet, out):
        profiles = [replace(p, transition_weight=-p.transition_weight) for p in fleet.profiles]
        export_server(replace(fleet, profiles=tuple(profiles)), out)

    monkeypatch.setattr(measure_module, "export_server", export_altered)
    with pytest.raises(Disagreement, match="not those of the fleet's integer path"):
        measure(digits_fleet, digits_fleet.test)


def test_unusable_test_sets(digits_fleet, tmp_path):
    with pytest.raises(UserError, match="no test part"):
        load_tests(replace(digits_fleet, test=None))
    x, y = digits_fleet.test.x, digits_fleet.test.y
    for cause, arrays in {
        "scaled unlike the training data": {"x": x / 16, "y": y},
        "the model takes 8x8": {"x": x[:, :7], "y": y},
        "not one that the classifier is trained on": {"x": x, "y": y + 1},
    }.items():
        np.savez(tmp_path / "test.npz", **arrays)
        with pytest.raises(UserError, match=cause):
            load_tests(digits_fleet, tmp_path / "test.npz")


def test_each_device_on_its_own_samples_and_a_gate(harness, tmp_path):
    fleet = made_up_fleet()
    x = fleet.test.x

    def with_errors(profile, samples, wrong):
        y = fleet.predict(x[:samples], profile.name, nearest=True).astype(int)
        return Samples(x[:samples], (y + (np.arange(samples) < wrong)) % 3)

    north = replace(fleet.profiles[0], test=with_errors(fleet.profiles[0], 10, 1))
    devices = [replace(p, training={"source": None}) for p in (north, fleet.profiles[1])]
    save_fleet(replace(fleet, profiles=tuple(devices), test=None), tmp_path / "fleet")
    south = with_errors(devices[1], 40, 12)
    np.savez(tmp_path / "south.npz", x=south.x, y=south.y)
    with pytest.raises(UserError, match=r"no test part for d6.*d6=PATH"):
        harness()

    status, out, err = harness("--test", "d6=south.npz", "--max-error", "10%", "--json")
    result = json.loads(out)
    assert [(p["test_samples"], p["wrong"]) for p in result["profiles"]] == [(10, 1), (40, 12)]
    assert (result["mean_error_percent"], result["recommended"]) == (20, None)
    assert (status, result["over_max_error"]) == (1, ["d6"]) and "d6 (12 of 40 wrong)" in err
    page = (tmp_path / "fleet" / "report.html").read_text("utf-8")
    assert "<h1>2 devices, with a mean error of 20.0%</h1>" in page
    assert harness("--profile", "d2", "--max-error", 10, "--report", "ci/d2.html")[0] == 0
    assert (tmp_path / "ci" / "d2.html").exists()


def test_compare(digits_fleet, tmp_path):
    tests = load_tests(digits_fleet, names=["d4", "d6"])
    found = compare_profiles(digits_fleet, tests, methods=["neighbours", "zlib"])
    assert [(b.method, b.profile) for b in found] == [
        ("neighbours", "d4"),
        ("zlib", None),
        ("neighbours", "d6"),
    ]
    assert all(b.test_samples == len(digits_fleet.test) and b.error_percent < 25 for b in found)

    # With no test part of its own, the fleet must still keep the test samples from the baselines.
    digits = load_digits()
    np.savez(tmp_path / "all.npz", x=digits.images.astype(np.uint8), y=digits.target)
    bare, tests = replace(digits_fleet, test=None), {"d4": tests["d4"]}
    assert compare_profiles(bare, tests, tmp_path / "all.npz", methods=["neighbours"]) == found[:1]


def test_paths_by_profile(digits_fleet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day=1.npz").touch()
    paths = parse_paths(digits_fleet, ["day=1.npz", "d4=a=b"], "--test")
    assert {name: str(path) for name, path in paths.items()} == {None: "day=1.npz", "d4": "a=b"}
    for words, cause in ((["a", "b"], "two paths for all"), (["d5=a"], "no profile d5")):
        with pytest.raises(UserError, match=cause):
            parse_paths(digits_fleet, words, "--test")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--max-error nan", "percentage from 0 to 100"),
        ("--link wifi", "no link 'wifi'"),
        ("--data digits.npz", "goes with --compare"),
        ("--report fleet.json", "no .html file"),
        ("--profile d5", "no profile d5"),
    ],
)
def test_mistakes(harness, digits_fleet_dir, arguments, cause):
    with pytest.raises(UserError, match=cause):
        harness("--fleet", digits_fleet_dir, *arguments.split())


def test_training_samples_never_count_as_test_samples(digits_fleet, tmp_path, capsys):
    digits = load_digits()
    np.savez(tmp_path / "same.npz", x=digits.images.astype(np.uint8), y=digits.target)
    np.savez(tmp_path / "new.npz", x=digits.images.astype(np.uint8)[:, ::-1], y=digits.target)
    for fleet in (digits_fleet, replace(digits_fleet, test=None)):  # as after split training
        tests = load_tests(fleet, tmp_path / "same.npz")
        assert tests["d4"] is tests["d6"] and np.array_equal(tests["d6"].x, digits_fleet.test.x)
        assert "only the part held out counts" in capsys.readouterr().err
        assert len(load_tests(fleet, tmp_path / "new.npz")["d6"]) == len(digits.target)
