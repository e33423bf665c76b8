"""Outages, crashes and a full spool, with real processes."""

import hashlib
import json
import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from benchmarks.edge_outage import Trial
from benchmarks.synthetic import random_fleet
from server_runtime.process import server_process
from tests.edge_runtime.conftest import records, url_of
from tests.servers import wait_until


@pytest.mark.parametrize("kill", [Trial.kill_server, Trial.kill_edge])
def test_no_sample_is_lost_or_counted_twice_when_a_process_is_killed(tmp_path, kill):
    tally = kill(Trial(random_fleet(64, [(6, 8)]), tmp_path, samples=6000, kills=2))
    assert (tally.classified, tally.wrong) == (6000, 0)


def test_a_frame_is_answered_before_the_next_one_comes(edge, exports, server_url):
    with edge.running(server_url, "-") as process:
        for count, frame in enumerate(exports.x[:3], 1):
            process.stdin.write(frame.tobytes())
            wait_until(lambda n=count: edge.out.read_text().split() == exports.labels[:n])


def test_a_pipe_is_spooled_by_default_and_sent_to_a_corrected_server(edge, exports, closed_port):
    done = edge.run(url_of(closed_port), "--patience", 0.1, "-", stdin=exports.x[:300].tobytes())
    assert done.returncode == 2 and "300 samples stay in" in done.stderr
    results = edge.folder / "results.jsonl"
    with server_process(exports.server, "--results", results) as server:
        done = edge.run(server.url, "--device", "another", "-")
        assert "300 samples of another device name or source wait in" in done.stderr
        done = edge.run(server.url, "-", stdin=exports.x[300:].tobytes())
    assert done.stdout.splitlines() == exports.labels[300:]  # still one for each input
    earlier = "".join(line for line in done.stderr.splitlines(True) if line.startswith("{"))
    assert [row["label"] for row in records(earlier)] == exports.labels[:300]
    assert [row["label"] for row in records(results.read_text())] == exports.labels


def leave_released_spool(edge, url, key, *arguments, stdin=b""):
    """A spool as the first release left it. Its key is the device, the server and the source."""
    key = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]
    folder = edge.folder / "state/fewbytes" / f"spool-{key}"
    edge.run(url, "--patience", 0.01, "--spool", folder, *arguments, stdin=stdin)
    with closing(sqlite3.connect(folder / "spool.sqlite")) as database:
        database.execute("DROP TABLE cursors")
    return folder


def test_released_spools_of_a_pipe_go_to_their_own_device(edge, exports, server_url, closed_port):
    for url, device, first in ((server_url, "left", 0), (url_of(closed_port), "right", 5)):
        frames = exports.x[first : first + 5].tobytes()
        leave_released_spool(edge, url_of(closed_port), [device, url, "-"], "-", stdin=frames)
    for device, first in (("left", 0), ("right", 5)):
        done = edge.run(server_url, "--device", device, "--jsonl", "-")
        assert [row["label"] for row in records(done.stdout)] == exports.labels[first : first + 5]
    assert "wait in" not in done.stderr


def test_a_released_spool_of_a_folder_is_sent_once(edge, exports, server_url, closed_port):
    (inbox := edge.folder / "inbox").mkdir()
    old = shutil.copy(exports.npy, inbox / "old.npy")
    folder = leave_released_spool(
        edge, url_of(closed_port), ["old", "tcp://typo:1", str(inbox)], old
    )
    bookmark = f"{old}\0{old.stat().st_size}\0{old.stat().st_mtime_ns}".encode()
    with closing(sqlite3.connect(folder / "spool.sqlite")) as database, database:
        database.execute("INSERT INTO bookmarks VALUES (?, ?)", (bookmark, len(exports.x)))
    np.save(inbox / "z.npy", exports.x[:2])
    with edge.running(server_url, "--watch", inbox, "--jsonl"):
        wait_until(lambda: edge.out.read_text().count("z.npy") == 2)
    labels = [row["label"] for row in records(edge.out.read_text())]
    assert labels == exports.labels + exports.labels[:2] and not folder.exists()


def test_a_disk_that_fills_during_an_outage_is_named(edge, exports, closed_port):
    options = ["--model", exports.device, "--server", url_of(closed_port), "--patience", "0.5", "-"]
    done = subprocess.run(
        [sys.executable, "-m", "edge_runtime", *options],
        input=exports.x.tobytes() * 200,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    assert done.returncode == 2 and b"cannot be written" in done.stderr


def test_a_crash_before_a_reply_is_used_makes_a_repeat_with_the_same_number(edge, exports):
    results, options = edge.folder / "results.jsonl", ("--spool", edge.folder / "spool", "--jsonl")
    with server_process(exports.server, "--results", results) as server:
        edge.out, kept = edge.out.with_name("full"), edge.out
        edge.out.symlink_to("/dev/full")
        with edge.running(server.url, *options, exports.npy) as process:
            assert process.wait(30)
        edge.out = kept
        printed = records(edge.run(server.url, *options).stdout)
    served = [(r["sequence"], r["sample"], r["label"]) for r in records(results.read_text())]
    assert served == [(r["sequence"], r["sample"], r["label"]) for r in printed] * 2
    assert [row["label"] for row in printed] == exports.labels


def test_a_full_spool_is_reported_and_drops_nothing(edge, exports, closed_port):
    url, frames = url_of(closed_port), np.tile(exports.x, (60, 1, 1))
    with edge.running(url, "--spool-mb", 0.08, "-") as process:
        feeder = threading.Thread(target=process.communicate, args=[frames.tobytes()])
        feeder.start()
        wait_until(lambda: "is full" in edge.log.read_text())
        assert feeder.is_alive()
        closed_port.close()
        with server_process(exports.server, "--listen", url):
            feeder.join(60)
    assert process.returncode == 0 and "is up again" in edge.log.read_text()
    assert edge.out.read_text().split() == exports.labels * 60


def test_refused_packets_are_kept_and_do_not_hold_up_new_weights(edge, exports, server_url):
    spool = ("--spool", edge.folder / "spool")
    edge.model = exports.stale_device
    assert "stale" in edge.error(server_url, *spool, exports.npy)
    edge.model = exports.device
    for _ in range(2):
        done = edge.run(server_url, *spool, exports.npy)
        assert done.stdout.splitlines() == exports.labels
        assert "450 samples that an earlier run left" in done.stderr
        assert "does not know the earlier weights" in done.stderr


def test_a_watched_folder(edge, exports, server_url):
    inbox = edge.folder / "inbox"
    inbox.mkdir()
    np.save(inbox / "old.npy", exports.x[:4])
    whole = exports.npy.read_bytes()

    def await_labels(wanted):
        wait_until(lambda: len(edge.out.read_text().split()) >= len(wanted))
        assert edge.out.read_text().split() == wanted

    with edge.running(server_url, "--watch", inbox):
        await_labels(wanted := exports.labels[:4])
        (inbox / "slow.npy").write_bytes(whole[:1000])
        wait_until(lambda: "slow.npy is not as long" in edge.log.read_text())
        (inbox / "slow.npy").write_bytes(whole)
        await_labels(wanted := wanted + exports.labels)
        for index in (8, 9):  # a camera that keeps writing one name
            Image.fromarray(exports.x[index]).save(inbox / "latest.png")
            await_labels(wanted := [*wanted, exports.labels[index]])
    assert len(list(inbox.iterdir())) == 3

    (inbox / "broken.png").write_text("not a picture")
    np.save(inbox / "new.npy", exports.x[20:23])
    with edge.running(server_url, "--watch", inbox, "--delete"):
        await_labels(exports.labels[20:23])
        wait_until(lambda: [path.name for path in inbox.iterdir()] == ["broken.png"])
