import io
import json
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib import import_module
from unittest import mock

import numpy as np
import pytest

from export.device import export_device
from export.server import export_server
from fewbytes import cli
from fewbytes.errors import UserError
from server_runtime.model import load_model
from tests.train.test_store import contents
from train import add_profile, fleets, load_dataset, load_fleet


def checked(done, status):
    assert done.returncode == status, done.stderr
    if status:
        assert done.stderr.splitlines()[-1].startswith("error: ")
        assert "Traceback" not in done.stderr
    return done


def run(folder, module, *arguments, status=0):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return checked(subprocess.run(command, cwd=folder, capture_output=True, text=True), status)


def run_here(folder, module, *arguments, status=0):
    """The same in this process, which has torch loaded already."""
    main = import_module("train.__main__" if module == "train" else module).main
    with (
        chdir(folder),
        mock.patch("sys.argv", [module, *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as end,
    ):
        cli.run(main)
    done = subprocess.CompletedProcess(module, end.value.code, out.getvalue(), err.getvalue())
    return checked(done, status)


@pytest.fixture
def folder(digits_fleet_dir, tmp_path):
    return shutil.copytree(digits_fleet_dir, tmp_path / "fleet")


@pytest.mark.usefixtures("brief_trials")
def test_train_add_list_and_retire(tmp_path):
    y = np.arange(120) % 3
    x = np.random.default_rng(0).normal(size=(120, 8)) + 8 * np.eye(8)[y]
    np.savez(tmp_path / "my data.npz", x=x, y=np.array(["a", "b", "c"])[y])
    quick = ("--effort", "quick", "--json")
    done = run_here(tmp_path, "train", "--data", "my data.npz", "--d", 3, "--bytes", 1, *quick)
    profiles = json.loads(done.stdout)["profiles"]
    assert [(p["payload_bytes"], p["test_samples"]) for p in profiles] == [(3, 30), (1, 30)]
    assert "Next: python -m export.device" in done.stderr
    assert "--overwrite" in run(tmp_path, "train", status=2).stderr

    done = run_here(tmp_path, "train.add_device", "--d", 5, "--bits", 3, *quick)
    (added,) = json.loads(done.stdout)["profiles"]
    assert (added["name"], added["error_percent"]) == ("d5b3", 0)
    listing = run(tmp_path, "train.profiles", "--retire", "d3").stdout
    assert "d5b3" in listing and "\nd3 " not in listing
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fleet", "my data.npz"]

    (tmp_path / "my data.npz").unlink()
    assert "--data" in run_here(tmp_path, "train.add_device", "--d", 2, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "nowhere.npz"], "nowhere.npz does not exist"),
        (["--shape", "big"], "not a shape"),
        (["--d", "0"], "--d 0"),
    ],
)
def test_mistakes_leave_nothing_behind(tmp_path, arguments, message):
    assert message in run_here(tmp_path, "train", *arguments, status=2).stderr
    assert not list(tmp_path.iterdir())


def export_all(folder):
    fleet = load_fleet(folder)
    export_server(fleet, folder / "server")
    for profile in fleet.profiles:
        export_device(fleet, profile, folder / "device" / profile.name)
    model = load_model(folder / "server", "onnxruntime")
    payloads = {p.name: p.encoder.payloads(fleet.test.x).tobytes() for p in fleet.profiles}
    return {p.name: model.classify([(p, payloads[p.name])]).tobytes() for p in model.profiles}


def test_a_new_profile_changes_no_older_file_or_answer(folder):
    answers = export_all(folder)
    before = contents(folder)
    assert add_profile(folder, 8, effort="quick").metrics.error_percent < 8
    assert before.items() < contents(folder).items()

    assert answers.items() < export_all(folder).items()
    changed = {str(path) for path, _ in before.items() - contents(folder).items()}
    assert changed == {"server/server.json", "server/SHA256SUMS"}  # the lists of what is served


def test_a_matching_profile_is_reused(folder):
    before = contents(folder)
    assert add_profile(folder, 6).name == "d6"
    assert add_profile(folder, payload_bytes=6).name == "d16b3"
    assert add_profile(folder, payload_bytes=6, max_flash=500).name == "d6"
    with pytest.raises(UserError, match="d6 takes more flash"):
        add_profile(folder, 6, max_flash=400)
    assert contents(folder) == before


def test_a_new_profile_never_trains_on_the_test_part(digits_fleet):
    everything = load_dataset(seed=5)  # another split of the same samples
    parts = (everything.train, everything.test)
    kept = [fleets.training_samples(digits_fleet, data=(part.x, part.y)) for part in parts]
    assert sum(map(len, kept)) == len(everything.train)
    tested = {sample.tobytes() for sample in digits_fleet.test.x}
    assert not any(sample.tobytes() in tested for part in kept for sample in part.x)


def test_a_new_profile_cannot_bring_a_new_class(folder):
    with pytest.raises(UserError, match="Class 'cat'"):
        add_profile(folder, 8, data=(np.zeros((2, 8, 8)), ["0", "cat"]))
