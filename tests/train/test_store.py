import json
import resource
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.synthetic import random_fleet
from export.device import export_device
from export.server import export_server
from fewbytes import storage
from fewbytes.errors import UserError
from server_runtime.catalog import Catalog
from train import Device, add_devices, add_profile, create_fleet, load_dataset
from train.fitting.checkpoint import Checkpoint
from train.store import fleet_lock, load_fleet, retire_profile, save_fleet, save_profile

FILES = ["fleet.json", "classifier.safetensors", "test.safetensors", "SHA256SUMS"]
FILES += ["profiles/d6/profile.json", "profiles/d6/weights.safetensors"]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def folder(digits_fleet_dir, tmp_path):
    return shutil.copytree(digits_fleet_dir, tmp_path / "fleet")


def test_saving_what_was_loaded_gives_the_same_files(digits_fleet, tmp_path):
    save_fleet(digits_fleet, tmp_path / "a")
    again = load_fleet(tmp_path / "a")
    save_fleet(again, tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    x = digits_fleet.test.x
    np.testing.assert_array_equal(again.predict(x, "d16b3"), digits_fleet.predict(x, "d16b3"))


@pytest.mark.parametrize("names", [None, ("007", "größe", "caf\udce9")])
def test_the_test_part_keeps_its_groups(digits_fleet, tmp_path, names):
    test = replace(digits_fleet.test, groups=digits_fleet.test.y % 3, group_names=names)
    device = replace(digits_fleet.profiles[0], training={"source": None}, test=test.take([5, 2]))
    save_fleet(replace(digits_fleet, test=test, profiles=(device,)), tmp_path / "fleet")
    again = load_fleet(tmp_path / "fleet")
    for found, rows in ((again.test, slice(None)), (again.profile().test, [5, 2])):
        assert (found.groups.tolist(), found.group_names) == (test.groups[rows].tolist(), names)


def test_a_fleet_is_replaced_only_on_request_and_the_users_files_stay(folder):
    (folder / "notes.txt").write_text("mine")
    before, other = contents(folder), random_fleet(8, [(2, 8)])
    with pytest.raises(UserError, match="--overwrite"):
        save_fleet(other, folder)
    assert contents(folder) == before
    save_fleet(other, folder, overwrite=True)
    assert [profile.name for profile in load_fleet(folder).profiles] == ["d2"]
    assert (folder / "notes.txt").read_text() == "mine"
    assert not (folder / "test.safetensors").exists()


def test_an_overwritten_fleet_is_kept_whole_and_can_be_served_beside_the_new(folder, capsys):
    retire_profile(folder, "d4")
    old, new = load_fleet(folder), random_fleet(8, [(2, 8)])
    export_device(old, "d6", folder / "device/d6")
    export_server(old, folder / "server")
    (folder / "device/d6/firmware.c").write_text("a week of work")
    before, served = contents(folder), contents(folder / "server")
    save_fleet(new, folder, overwrite=True)
    assert contents(folder / "earlier/1") == before and contents(folder / "server") == served
    assert not (folder / "device").exists() and not (folder / "retired").exists()

    told = capsys.readouterr().err
    assert "will be refused" in told and all(f"{p.encoder.tag:06x}" in told for p in old.profiles)
    export_server(new, folder / "server")
    catalog = Catalog([*map(Path, shlex.split(told.splitlines()[-1])[4::2])], "onnxruntime")
    catalog.load()
    tags = {route.profile.tag for route in catalog.routes.values()}
    assert tags == {profile.encoder.tag for profile in (*old.profiles, *new.profiles)}

    (folder / "profiles/d2/profile.json").write_text("damaged")
    save_fleet(old, folder, overwrite=True)
    assert contents(folder / "earlier/1") == before and (folder / "earlier/2/fleet.json").exists()


def test_the_same_fleet_again_changes_nothing(folder, digits_fleet, capsys):
    export_device(digits_fleet, "d6", folder / "device/d6")
    before = contents(folder)
    save_fleet(digits_fleet, folder, overwrite=True)
    assert contents(folder) == before and not capsys.readouterr().err


def test_a_replaced_folder_keeps_edited_files_and_an_open_log(tmp_path):
    def write(**files):
        with storage.staged_folder(tmp_path / "out", "a") as stage:
            for name, text in files.items():
                (stage / name).write_text(text)

    write(a="1", b="1", stale="1")
    for name in "bc":
        (tmp_path / "out" / name).write_text("mine")
    with (tmp_path / "out/log").open("w") as log:
        write(a="2", b="2", c="2")
        (tmp_path / "out/b").write_text("again")
        write(a="3", b="3")
        log.write("later")
    found = {path.name: path.read_text() for path in (tmp_path / "out").glob("[a-z]*")}
    kept = {"b.edited": "mine", "c.edited": "mine", "b.edited1": "again", "log": "later"}
    assert found == {"a": "3", "b": "3", **kept}


def test_adding_no_devices_is_refused(folder):
    with pytest.raises(UserError, match="One fit takes 1 to"):
        add_devices(folder, [])


def test_a_fleet_has_one_training_at_a_time(folder, digits_fleet):
    data = load_dataset()
    with fleet_lock(folder), ThreadPoolExecutor() as other:
        for training in (
            other.submit(create_fleet, folder, data, overwrite=True),
            other.submit(add_profile, folder, 8),
            other.submit(add_devices, folder, [Device("shed", data, 2)]),
            other.submit(save_fleet, digits_fleet, folder, overwrite=True),
        ):
            with pytest.raises(UserError, match="Another command is training"):
                training.result()
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda c: c[:500], lambda c: c[:900] + b"x" + c[901:]]
)
def test_a_damaged_checkpoint_starts_afresh(tmp_path, damage, capsys):
    Checkpoint(path := tmp_path / "kept", "job").keep_state(1, torch.ones(1000))
    assert list(Checkpoint(path, "job").states) == [1]
    path.write_bytes(damage(path.read_bytes()))
    assert not Checkpoint(path, "job").states and "afresh" in capsys.readouterr().err


def test_a_full_disk_leaves_the_last_checkpoint_and_nothing_else(tmp_path):
    (checkpoint := Checkpoint(path := tmp_path / "kept", "job")).keep_state(1, torch.ones(10))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(UserError, match="cannot be written"):
            checkpoint.keep_state(2, torch.ones(10_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path] and list(Checkpoint(path, "job").states) == [1]


def test_a_byte_budget_means_at_most(digits_fleet):
    found = [digits_fleet.profile(payload_bytes=size).name for size in (4, 5, 6, 100)]
    assert found == ["d4", "d4", "d16b3", "d16b3"]
    with pytest.raises(UserError, match="no profile of at most 3 bytes"):
        digits_fleet.profile(payload_bytes=3)


def test_a_folder_of_other_files_is_never_replaced(digits_fleet, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match="other files"):
        save_fleet(digits_fleet, tmp_path, overwrite=True)


def test_a_kill_while_saving_leaves_the_old_fleet_and_the_next_save_clears_up(folder, digits_fleet):
    before = contents(folder)
    script = (
        "import os, sys; from train import store\n"
        "store._write_profile = lambda *_: os.kill(os.getpid(), 9)\n"
        "store.save_fleet(store.load_fleet(sys.argv[1]), sys.argv[1], overwrite=True)"
    )
    assert subprocess.run([sys.executable, "-c", script, folder]).returncode == -9
    assert contents(folder) == before
    save_fleet(digits_fleet, folder, overwrite=True)
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_noticed(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(UserError, match="truncated"):
        load_fleet(folder)


@pytest.mark.parametrize("name", FILES[1:])
def test_a_missing_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(UserError, match=f"{name} is missing"):
        load_fleet(folder)


def test_a_newer_format_is_named(folder):
    fields = json.loads((folder / "fleet.json").read_text())
    (folder / "fleet.json").write_text(json.dumps(fields | {"version": 3}))
    with pytest.raises(UserError, match=r"format version 3 .* upgrade"):
        load_fleet(folder)


def test_a_profile_from_another_fleet_is_refused(tmp_path):
    for seed in (0, 1):
        save_fleet(random_fleet(8, [(2 + seed, 8)], seed=seed), tmp_path / str(seed))
    (tmp_path / "1/profiles/d3").rename(tmp_path / "0/profiles/d3")
    with pytest.raises(UserError, match="another fleet"):
        load_fleet(tmp_path / "0")


def test_a_profile_is_not_added_to_a_fleet_that_was_replaced_meanwhile(tmp_path):
    old = random_fleet(8, [(3, 8)])
    save_fleet(random_fleet(8, [(2, 8)], seed=1), tmp_path / "fleet")
    with pytest.raises(UserError, match="was replaced"):
        save_profile(old.profile(), old, tmp_path / "fleet")
    assert [profile.name for profile in load_fleet(tmp_path / "fleet").profiles] == ["d2"]


def test_an_unknown_profile_names_those_that_exist(digits_fleet):
    with pytest.raises(UserError, match=r"no profile d7, only d4 .*d6 .*d16b3"):
        digits_fleet.profile(d=7)


def test_a_retired_profile_is_kept_and_can_come_back(folder):
    before = contents(folder)
    place = retire_profile(folder, "d4")
    assert [profile.name for profile in load_fleet(folder).profiles] == ["d6", "d16b3"]
    place.rename(folder / "profiles/d4")
    assert contents(folder) == before


def test_the_last_profile_stays(folder):
    retire_profile(folder, "d4")
    retire_profile(folder, "d6")
    with pytest.raises(UserError, match="last profile"):
        retire_profile(folder, "d16b3")
