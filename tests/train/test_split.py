import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.train.test_commands import run
from tests.train.test_devices import blobs, save_devices
from tests.train.test_store import contents
from train import Device, fit_devices, load_dataset, load_fleet

QUICK = ["--effort", "quick", "--json"]
NAMES = ["porch", "gate", "shed"]


def spied(folder, arguments, names=NAMES, fault="none 0 0"):
    """The command's own launcher, starting the spy in its place."""
    call = f"launch('tests.train.split_spy', {[*arguments, *QUICK]!r}, {names!r})"
    return subprocess.Popen(
        [sys.executable, "-c", f"from train.split.launch import launch; exit({call})"],
        cwd=folder,
        env=os.environ | {"SPY_FAULT": fault, "PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def messages(path):
    with path.open("rb") as log:
        while log.peek():
            yield pickle.load(log)


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """A run in which a device is killed in its 50th step, and then the same run again."""
    folder = tmp_path_factory.mktemp("split")
    arguments = save_devices(folder)
    killed = spied(folder, arguments, fault=f"2 52 {signal.SIGKILL}")
    last_words = killed.communicate()[1]
    assert not (folder / "fleet").exists()
    for log in folder.glob("sent.*"):
        log.unlink()
    again = spied(folder, arguments)
    output, notes = again.communicate()
    assert again.returncode == 0, notes
    return folder, (killed.returncode, last_words), json.loads(output), notes


def test_a_death_is_named_and_the_run_resumes(resumed):
    folder, (status, last_words), _, notes = resumed
    assert status == 3 and "Traceback" not in last_words
    assert last_words.splitlines()[-1].startswith("error: The process of device gate died")
    assert "Resuming at step 45 of" in notes
    assert not list(folder.glob(".*checkpoint*"))


def test_it_matches_central_training(resumed):
    folder = resumed[0]
    sizes = ({"d": 3}, {"d": 3}, {"payload_bytes": 1})
    devices = [
        Device(name, load_dataset(folder / f"{name}.npz"), **size)
        for name, size in zip(NAMES, sizes, strict=True)
    ]
    central, split = fit_devices(devices, effort="quick"), load_fleet(folder / "fleet")
    for name, weight in central.classifier_weights.items():
        np.testing.assert_allclose(split.classifier_weights[name], weight, atol=1e-5)
    for ours in central.profiles:
        theirs = split.profile(ours.name)
        np.testing.assert_allclose(theirs.transition_weight, ours.transition_weight, atol=1e-5)
        assert (theirs.encoder.tag, theirs.metrics) == (ours.encoder.tag, ours.metrics)


def test_no_sample_leaves_a_device_or_reaches_the_fleet(resumed):
    folder, _, report, _ = resumed
    fleet = load_fleet(folder / "fleet")
    for rank, traffic in enumerate(report["traffic"], 1):
        profile, sent = fleet.profile(traffic["device"]), list(messages(folder / f"sent.{rank}"))
        d, m, tested = (
            profile.encoder.d,
            profile.encoder.preparation.m,
            profile.metrics.test_samples,
        )
        assert sum(message.nbytes for message in sent) == traffic["up_bytes"]
        batches = [message for message in sent if message.ndim == 2]
        assert [batch.shape for batch in batches] == [(traffic["batch"], d + 1)] * traffic["steps"]
        # The rest is the offer, W, and payloads with their classes and keys.
        rest = b"".join(message.tobytes() for message in sent if message.ndim != 2)
        assert len(rest) < 2000 + (d + 40) * m + 4 * d * tested + (d + 13) * len(profile.payloads)
        x = np.load(folder / f"{profile.name}.npz")["x"]
        forms = (x, x.astype(np.float32), profile.encoder.preparation(x))
        assert not any(sample.tobytes() in rest for form in forms for sample in form)
        assert fleet.test_of(profile) is None
    down_bytes = sum(message.nbytes for message in messages(folder / "sent.0"))
    assert down_bytes == sum(traffic["down_bytes"] for traffic in report["traffic"])
    assert not list(folder.glob("fleet/**/test.safetensors"))


def test_it_listens_on_loopback_alone(resumed):
    addresses = {ip for path in resumed[0].glob("listening.*") for ip in path.read_text().split()}
    assert addresses == {"127.0.0.1"}


def test_a_new_device_joins_the_frozen_fleet(resumed):
    folder = resumed[0]
    before = contents(folder / "fleet")
    np.savez(folder / "barn.npz", **dict(zip("xy", blobs(80, [2, 3], m=6), strict=True)))
    done = run(folder, "train.split", "--join", "--device", "barn", "barn.npz", "d2", *QUICK)
    assert json.loads(done.stdout)["profiles"][0]["error_percent"] < 10
    assert before.items() < contents(folder / "fleet").items()
    assert load_fleet(folder / "fleet").profile("barn").encoder.d == 2


def test_a_silent_process_ends_the_run(tmp_path):
    arguments = [*save_devices(tmp_path)[:4], "--timeout", "3"]
    silent = spied(tmp_path, arguments, NAMES[:1], fault=f"1 10 {signal.SIGSTOP}")
    try:
        assert any("silent for 3 s" in line for line in silent.stderr)
    finally:
        os.kill(int((tmp_path / "faulty.pid").read_text()), signal.SIGKILL)
    silent.communicate()
    assert silent.returncode == 3


def test_a_size_that_gives_samples_away_is_refused(tmp_path):
    save_devices(tmp_path)
    done = run(tmp_path, "train.split", "--device", "porch", "porch.npz", "d12", status=2)
    assert "gives the sample away" in done.stderr
