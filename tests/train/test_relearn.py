"""A fleet that was trained without the digits 4 and 6 meets them later."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.relearning import only
from export.device import export_device
from export.server import export_server
from fewbytes.errors import UserError
from server_runtime.process import server_process
from tests.servers import wait_until
from train import (
    Recipe,
    add_profile,
    fit,
    from_arrays,
    load_dataset,
    load_fleet,
    relearn_fleet,
    retire_profile,
    save_fleet,
    undo_relearning,
)
from train.payloads import Role
from train.relearn import __main__ as command
from train.relearn.relearning import ClearlyWorse, relearn

OLD, NEW = list("01235789"), ["4", "6"]
MOMENT = "2027-01-01T00:00:00+00:00"


@pytest.fixture(scope="module")
def digits():
    return load_dataset()


@pytest.fixture(scope="module")
def fleet(digits):
    """It has no source, so all that it relearns of the old classes is from its payloads."""
    return fit(only(digits, OLD), (6, 24), (8, 2), recipe=Recipe(warp=0.006), effort="quick")


@pytest.fixture
def folder(fleet, tmp_path):
    save_fleet(fleet, tmp_path / "fleet")
    return tmp_path / "fleet"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def run(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["relearn", *map(str, arguments)])
    capsys.readouterr()
    command.main()
    return capsys.readouterr().out


def logs(folder, encoder, x, label):
    lines = (
        {"device": "a", "sequence": at, "sample": 0, "sample_time": MOMENT}
        | {"tag": f"{encoder.tag:06x}", "payload": payload.tobytes().hex()}
        for at, payload in enumerate(encoder.payloads(x))
    )
    (folder / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "labels.csv").write_text(f"device,from,to,label\na,{MOMENT},{MOMENT},{label}\n")
    return {"results": folder / "results.jsonl", "labels": folder / "labels.csv"}


def test_the_same_firmware_gets_the_name_of_a_class_that_it_met_later(
    digits, fleet, folder, tmp_path, monkeypatch, capsys
):
    device, served, results = tmp_path / "device", folder / "server", folder / "results.jsonl"
    export_device(fleet, "d24b2", device)
    export_server(fleet, served)
    flashed, four = contents(device), only(digits, ["4"])

    def sense(x):
        np.save(tmp_path / "x.npy", x)
        edge = [sys.executable, "-m", "edge_runtime", "--model", device, "--server", server.url]
        words = [*edge, "--spool", tmp_path / "spool", tmp_path / "x.npy"]
        labels = subprocess.check_output(words, text=True).split()
        return np.array(labels), [json.loads(line) for line in results.read_text().splitlines()]

    with server_process(served, "--results", results) as server:
        labels, seen = sense(four.train.x)
        assert np.mean(labels == "?") > 0.4
        assert {result["classifier"] for result in seen} == {fleet.classifier_id}

        times = sorted(result["sample_time"] for result in seen)
        table = tmp_path / "labels.csv"
        table.write_text(f"device,from,to,label\n{seen[0]['device']},{times[0]},{times[-1]},four")
        said = run(monkeypatch, capsys, "--fleet", folder, "--results", results, "--labels", table)
        assert "d24b2 has learned 'four'" in said and "d6 has no samples of 'four'" in said
        export_server(later := load_fleet(folder), served)
        wait_until(lambda: server.log.read_text().count("Serving") > 1)

        labels, seen = sense(four.test.x)
        assert np.mean(labels == "four") > 0.85
        assert seen[-1]["classifier"] == later.classifier_id != fleet.classifier_id
    assert "four" not in later.predict(digits.train.x, "d6", nearest=True)
    export_device(later, "d24b2", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(device) == flashed


def test_raw_samples_teach_every_profile_and_nothing_is_lost(
    digits, fleet, folder, tmp_path, monkeypatch, capsys
):
    (folder / "notes.txt").write_text("mine")
    first, new = contents(folder), only(digits, NEW)
    names = np.array(new.classes)
    parts = {"train": new.train, "test": new.test}
    arrays = {f"x_{k}": v.x for k, v in parts.items()} | {
        f"y_{k}": names[v.y] for k, v in parts.items()
    }
    np.savez(data := tmp_path / "new.npz", **arrays)
    report = json.loads(run(monkeypatch, capsys, "--fleet", folder, "--data", data, "--json"))
    later = load_fleet(folder)
    assert later.classes == (*OLD, *NEW) and len(later.test) == len(digits.test)
    for before, after, change in zip(
        fleet.profiles, later.profiles, report["profiles"], strict=True
    ):
        assert after.encoder.tag == before.encoder.tag
        wrong = later.predict(new.test.x, after.name, nearest=True) != names[new.test.y]
        assert change["new"] == pytest.approx(
            {"samples": len(wrong), "before_percent": 100, "after_percent": 100 * wrong.mean()}
        )
        assert change["old"]["before_percent"] == pytest.approx(before.metrics.error_percent)
        assert after.metrics.unknown_percent < 6
    assert later.profile("d24b2").metrics.error_percent < 4

    add_profile(folder, 2, data=(digits.train.x[:60], digits.train.y[:60]), effort="quick")
    with pytest.raises(UserError, match="d2 was added after"):
        undo_relearning(folder)
    retire_profile(folder, "d2")
    assert fleet.classifier_id in run(monkeypatch, capsys, "--fleet", folder, "--undo")
    assert first.items() <= contents(folder).items()
    kept = [load_fleet(place).classifier_id for place in sorted(folder.glob("classifiers/*"))]
    assert kept == [fleet.classifier_id, later.classifier_id]
    with pytest.raises(UserError, match="nothing to undo"):
        undo_relearning(folder)


def test_a_clearly_worse_classifier_is_refused(digits, fleet, tmp_path):
    save_fleet(replace(fleet, profiles=fleet.profiles[1:]), folder := tmp_path / "fleet")
    stored, threes = contents(folder), np.tile(only(digits, ["3"]).train.x, (3, 1, 1))
    with pytest.raises(ClearlyWorse, match="d24b2 would err on"):
        relearn_fleet(folder, **logs(tmp_path, fleet.profiles[1].encoder, threes, "three"))
    assert contents(folder) == stored


def test_samples_that_come_again_are_corrected_and_never_counted_twice(digits, fleet):
    one, old = replace(fleet, profiles=fleet.profiles[1:]), only(digits, OLD)
    whole = old.train.joined(old.test)
    names = np.array([*OLD[:-1], "nine"])[whole.y]
    later = relearn(one, (whole.x, names), force=True, unknown_percent=10).fleet
    before, after = one.profile().payloads, later.profile().payloads
    assert np.array_equal(after.keys, before.keys) and np.array_equal(after.roles, before.roles)
    assert later.profile().calibration.untaught == (OLD.index("9"),)
    assert set(later.test.y) == set(after.having(Role.TEST).y) == {*range(7), 8}
    assert later.profile().metrics.error_percent < 4
    assert 5 < later.profile().metrics.unknown_percent < 16


@pytest.mark.parametrize("drift", [0, 0.3])
def test_the_room_for_later_classes_is_not_spent_on_a_nuisance(drift, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(1200) % 8
    x = rng.normal(0, 0.4, (8, 100))[y] + rng.normal(size=(len(y), 100))
    x += rng.normal(size=(len(y), 30)) @ rng.normal(0, 2 * drift, (30, 100))
    data = from_arrays(x.astype(np.float32), y)

    def tag():
        return fit(data, 16, 2, recipe=Recipe(classifier="small"), epochs=2).profile().encoder.tag

    usual = tag()
    monkeypatch.setattr("train.fitting.reconstruction.WEIGHT", 0)
    assert (usual == tag()) == bool(drift)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({}, "nothing new"),
        ({"results": "results.jsonl"}, "go together"),
        ({"data": (np.zeros((2, 8, 8)), ["?", "?"])}, r"cannot be named \?"),
        ({"data": (np.ones((1, 8, 8)), ["07"])}, "beside '7'"),
        ({"data": (np.zeros((2, 5)), ["a", "a"])}, "takes 8x8"),
        ({"devices": {"shed": "digits"}}, "No device"),
        ({"unknown_percent": 80}, "0 to 50"),
    ],
)
def test_mistakes_are_named(fleet, choices, message):
    with pytest.raises(UserError, match=message):
        relearn(fleet, **choices)
