"""A watched folder, scan by scan, with real files, a real spool and the real reading process."""

import gzip
import io
import os
import shutil
import signal
import time
import wave
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from benchmarks.synthetic import random_encoder
from edge_runtime.inputs import Reader
from edge_runtime.spool import Payloads, Spool
from edge_runtime.watch import folder, follow, table, worker
from edge_runtime.watch.cursor import Cursor, inode_of
from fewbytes.files.recordings import cut
from fewbytes.front_ends.trigger import EventCutter, Trigger
from fewbytes.preparation import Preparation
from fewbytes.schema import Schema

ENCODER = random_encoder(8, 6)
X = np.random.default_rng(0).integers(10, 256, (1500, 3))
COLUMNS = {"width": 3, "header": ("a", "b", "c")}


def reader_of(shape, **reading):
    return Reader(replace(Preparation.of_bytes(shape), reading=Schema(**reading)))


ROWS = reader_of((3,), **COLUMNS)


def lines(rows, end="\n"):
    return "".join(",".join(map(str, row)) + end for row in rows).encode()


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


class Inbox:
    def __init__(self, path, reader, worker, spool, delete):
        self.path, self.spool, self.taken = path, spool, []
        self._arguments = (path, reader, worker, spool, delete)
        self.restart()

    def restart(self):
        self.watcher = folder.Watcher(*self._arguments)

    def accept(self, block):
        payloads = np.zeros((len(block.samples), 6), np.uint8)
        self.spool.add([Payloads(ENCODER, block.source, block.first, payloads, block.cursor)])
        self.taken += block.samples.tolist()

    def scan(self, times=4):
        """All samples so far."""
        for _ in range(times):
            for block in self.watcher.turn():
                self.accept(block)
        return self.taken

    def names(self):
        return sorted(path.name for path in self.path.iterdir())


@pytest.fixture
def watch(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "CLOSED_S", 0)
    with ExitStack() as stack:

        def start(reader=ROWS, *, delete=False):
            parts = (stack.enter_context(part) for part in (worker.Worker(reader), Spool(None)))
            return Inbox(tmp_path, reader, *parts, delete)

        yield start


@pytest.mark.parametrize("delete", [False, True])
@pytest.mark.parametrize("is_held_open", [False, True])
@pytest.mark.parametrize(("window", "stride"), [(None, None), (16, 5), (4, 9)])
def test_a_log_cut_anywhere_gives_each_sample_once(watch, delete, is_held_open, window, stride):
    shape = (window, 3) if window else (3,)
    inbox = watch(reader_of(shape, window=window, stride=stride, **COLUMNS), delete=delete)
    log, rng = inbox.path / "log.csv", np.random.default_rng(1)
    text = b"# pump 7\r\nc,a,b\r\n" + lines(X[:700, [2, 0, 1]], "\r\n") + b"\r\n"
    text += lines(X[700:, [2, 0, 1]])
    cuts = [0, 4, 13, 17, 22, 26, 31, *sorted(rng.integers(40, len(text), 20)), len(text)]
    with ExitStack() as stack:
        if is_held_open:
            stack.enter_context(log.open("ab"))
        for start, end in pairwise(cuts):
            append(log, text[start:end])
            inbox.scan(3)
            if rng.random() < 0.3:
                inbox.restart()
    wanted = cut(X, window, stride) if window else X
    assert inbox.scan() == wanted.reshape(len(wanted), -1).tolist()


@pytest.mark.parametrize("name", ["log.csv", "take.npy"])
def test_a_stop_after_any_block_repeats_and_loses_nothing(tmp_path, name):
    reader, path = reader_of((400, 3), window=400, stride=1, **COLUMNS), tmp_path / name
    np.save(path, X[:700]) if name == "take.npy" else path.write_bytes(lines(X[:700]))
    cursor, taken = Cursor("key", name, inode_of(path.stat())), []
    while not cursor.is_complete:
        with path.open("rb") as stream:
            stored = Cursor.from_json(cursor.to_json())
            steps = follow.steps(reader, stream, "", stored, is_final=True)
            samples, cursor = next(s for s in steps if s[0] is not None or s[1].is_complete)
        taken += [] if samples is None else [samples]
    assert len(taken) > 2
    assert np.array_equal(np.concatenate(taken), cut(X[:700], 400, 1).reshape(301, -1))


def test_a_file_is_deleted_only_when_closed_and_a_late_row_is_not_lost(watch):
    inbox = watch(delete=True)
    log = inbox.path / "log.csv"
    with log.open("wb", buffering=0) as file:
        file.write(lines(X[:5]))
        assert inbox.scan() == X[:5].tolist() and inbox.names() == ["log.csv"]
    inbox.scan(1)
    [doomed] = inbox.names()
    append(inbox.path / doomed, lines(X[5:7]))  # by a writer whose open came just before the rename
    inbox.restart()
    assert inbox.scan() == X[:7].tolist()
    append(log, lines(X[:7]))
    assert inbox.scan() == X[:7].tolist() * 2
    assert inbox.names() == inbox.spool.cursors("") == []


def test_a_log_is_kept_where_writers_cannot_be_seen(watch, monkeypatch, capfd):
    monkeypatch.setattr(folder, "has_writer", lambda _: None)
    inbox = watch(delete=True)
    (inbox.path / "log.csv").write_bytes(lines(X[:5]))
    np.save(inbox.path / "whole.npy", X[5:9])
    assert inbox.scan(6) == X[:9].tolist() and inbox.names() == ["log.csv"]
    assert capfd.readouterr().err.count("are kept") == 1


def test_a_recording_with_a_part_of_a_window_left_is_deleted_late(watch, monkeypatch):
    inbox = watch(reader_of((4, 3), window=4, **COLUMNS), delete=True)
    (inbox.path / "take.csv").write_bytes(lines(X[:10]))
    assert len(inbox.scan()) == 2 and inbox.names() == ["take.csv"]
    monkeypatch.setattr(folder, "LOOSE_END_S", 0)
    assert len(inbox.scan()) == 2 and inbox.names() == []


def test_a_last_line_with_no_end_counts_only_in_a_file_that_came_whole(watch, capfd):
    inbox = watch(delete=True)
    (inbox.path / "whole.csv").write_bytes(lines(X[:3])[:-1])
    assert inbox.scan() == X[:3].tolist()
    with (inbox.path / "killed.csv").open("wb", buffering=0) as file:
        for part in (lines(X[3:5]), lines(X[5:7])[:-2]):
            file.write(part)
            inbox.scan()
    assert inbox.scan() == X[:6].tolist() and inbox.names() == ["killed.csv"]
    assert capfd.readouterr().err.count("killed.csv ends within a line") == 1


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize("how", ["rename", "copytruncate", "replace", "rewrite", "start anew"])
def test_rotation(watch, how, is_stopped):
    inbox = watch()
    log, rotated, header = inbox.path / "log.csv", inbox.path / "log.csv.1", b"a,b,c\n"
    log.write_bytes(header + lines(X[:10]))
    inbox.scan()
    if how in ("rename", "copytruncate"):
        append(log, lines(X[10:15]))
        (shutil.move if how == "rename" else shutil.copy)(log, rotated)
        log.write_bytes(header + lines(X[15:40]))
    elif how == "replace":  # as rsync does
        (inbox.path / ".next").write_bytes(header + lines(X[:40]))
        (inbox.path / ".next").replace(log)
    elif how == "rewrite":
        log.write_bytes(b"")
        inbox.scan(2)
        log.write_bytes(header + lines(X[:40]))
    else:
        log.write_bytes(header + lines(X[10:40]))
    if is_stopped:
        inbox.restart()
    assert sorted(inbox.scan()) == sorted(X[:40].tolist())
    inbox.scan(12)
    inbox.restart()
    assert len(inbox.scan()) == 40 and len(inbox.spool.cursors("")) == len(inbox.names())


@pytest.mark.parametrize("at", [0, 1, 30])
def test_a_bad_line_costs_only_itself_and_keeps_the_file(watch, capfd, at):
    inbox = watch(delete=True)
    (inbox.path / "log.csv").write_bytes(
        b"a,b,c\n" + lines(X[:at]) + b"7,nan,7\n" + lines(X[at:60])
    )
    inbox.scan()
    append(inbox.path / "log.csv", b"12,1\0\0\xff\n" + lines(X[60:70]))
    assert inbox.scan() == X[:70].tolist() and inbox.names() == ["log.csv"]
    said = capfd.readouterr().err
    assert f"log.csv, line {at + 2}: skipped" in said and "line 63: skipped" in said


def test_no_window_spans_a_bad_line(watch):
    inbox = watch(reader_of((4, 3), window=4, **COLUMNS))
    (inbox.path / "log.csv").write_bytes(lines(X[:10]) + b"1,,1\n" + lines(X[10:20]))
    assert inbox.scan() == [*X[:8].reshape(2, -1).tolist(), *X[10:18].reshape(2, -1).tolist()]


def test_rows_that_are_whole_windows(watch):
    inbox = watch(reader_of((4, 3), window=4, width=3))
    for count in (6, 12):
        append(inbox.path / "log.csv", lines(X.reshape(-1, 12)[count - 6 : count]))
        assert inbox.scan() == X.reshape(-1, 12)[:count].tolist()


@pytest.mark.parametrize("is_patched", [False, True])
def test_a_wav_file_is_followed_while_it_is_recorded(watch, is_patched):
    inbox = watch(reader_of((50,), window=50, stride=20, width=1), delete=True)
    sound = X.reshape(-1)[:1000].astype("<i2")
    with (inbox.path / "take.wav").open("wb", buffering=0) as file, wave.open(file) as recorder:
        recorder.setparams((1, 2, 8000, 0 if is_patched else 0x3FFFFFFF, "NONE", ""))
        for part in np.split(sound, [7, 130, 131, 600]):
            (recorder.writeframes if is_patched else recorder.writeframesraw)(part.tobytes())
            inbox.scan()
            inbox.restart()
        assert inbox.taken == cut(sound[:, None], 50, 20)[..., 0].tolist()
    assert len(inbox.scan()) == 48 and inbox.names() == []


def test_a_binary_file_waits_for_its_writer(watch):
    inbox = watch(delete=True)
    array = np.lib.format.open_memmap(inbox.path / "x.npy", "w+", np.uint8, (9, 3))
    assert inbox.scan() == []
    array[:] = X[:9]
    del array
    assert inbox.scan() == X[:9].tolist() and inbox.names() == []


def test_a_packed_file_that_is_completed_later_repeats_nothing(watch):
    inbox, x = watch(), np.tile(X, (8, 1))
    np.save(file := io.BytesIO(), x)
    packed = gzip.compress(file.getvalue(), 0)
    append(inbox.path / "x.npy.gz", packed[:-30_000])
    assert 0 < len(inbox.scan()) < len(x)
    append(inbox.path / "x.npy.gz", packed[-30_000:])
    assert inbox.scan() == x.tolist()


@pytest.mark.parametrize("window", [None, 16])
def test_an_append_costs_the_same_however_long_the_log(tmp_path, monkeypatch, window):
    reader = reader_of((window, 3) if window else (3,), window=window, **COLUMNS)
    log, parsed, read_samples = tmp_path / "log.csv", [], table.read_samples
    monkeypatch.setattr(
        table, "read_samples", lambda f, *r: parsed.append(f.size) or read_samples(f, *r)
    )
    log.write_bytes(b"a,b,c\n" + lines(X) * 100)
    cursor = Cursor("key", log.name, inode_of(log.stat()))
    for _ in range(3):
        parsed.clear()
        with log.open("rb") as stream:
            *_, (_, cursor) = follow.steps(reader, stream, "log", cursor, is_final=False)
        append(log, lines(X[:37]))
    assert cursor.sent == (150_000 + 74) // (window or 1) and sum(parsed) < 20_000


class Fragile(Reader):
    """Fails as a reader of files might, in the way that a file's name says."""

    def blocks(self, source, *arguments):
        if "crash" in source:
            os.kill(os.getpid(), signal.SIGKILL)
        elif "greedy" in source:
            np.empty(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4, np.uint8)
        elif "stall" in source:
            time.sleep(600)
        elif "odd" in source:
            raise NotImplementedError("zip version 17")
        return super().blocks(source, *arguments)


def test_no_file_ends_the_watch(watch, monkeypatch, capfd):
    inbox = watch(Fragile(Preparation.of_bytes((1, 3))), delete=True)
    faults = {"crash": "crashed the", "greedy": "needs more memory", "odd": "cannot be read"}
    for name in (*faults, "sound"):
        np.save(inbox.path / f"{name}.npy", X[:5])
    Image.new("L", (3, 1)).save(inbox.path / "\udcff.png")
    assert inbox.scan() == [*X[:5].tolist(), [0, 0, 0]]
    monkeypatch.setattr(worker, "STALL_S", 0.05)
    np.save(inbox.path / "stall.npy", X[:5])
    inbox.scan()
    said = capfd.readouterr().err
    for name, fault in (faults | {"stall": "gave no sample"}).items():
        assert said.count(f"{name}.npy {fault}") == 1
    assert len(inbox.names()) == 4


def test_an_event_is_sent_and_a_log_in_other_units_is_not(watch, capfd):
    inbox = watch()
    (inbox.path / "pascal.csv").write_bytes(lines(X[:9] * 1000))
    (inbox.path / "oven.csv").write_bytes(lines(X[:9]))
    inbox.scan()
    append(inbox.path / "oven.csv", lines(X[9:11] * 1000))
    assert inbox.scan() == [*X[:9].tolist(), *(X[9:11] * 1000).tolist()]
    said = capfd.readouterr().err
    assert "pascal.csv: The readings run from" in said and "oven.csv: Sample 9 and 1 more" in said


def test_a_serial_monitor_s_captures_are_followed(watch):
    inbox = watch(reader_of((4, 3), window=4, has_captures=True, is_wrapped=True, **COLUMNS))
    captures = [X[:4], X[4:7], *X[8:48].reshape(10, 4, 3)]
    text = b"a,b,c\r\n" + b"\r\n".join(lines(rows, "\r\n") for rows in captures)
    text = b"".join(b"12:00:01.250 -> " + line for line in text.splitlines(keepends=True))
    with (inbox.path / "log.txt").open("wb", buffering=0) as file:
        for start in range(0, len(text), 53):
            file.write(text[start : start + 53])
            inbox.scan(3)
    assert inbox.scan() == np.delete(X[:48].reshape(12, 12), 1, 0).tolist()


def test_a_log_at_another_rate_is_refused_whole(watch, capfd):
    inbox = watch(reader_of((4, 3), window=4, width=4, unused=(0,), clock_step=20))
    for name, step in (("slow", 80), ("right", 20)):
        (inbox.path / f"{name}.csv").write_bytes(lines(np.c_[step * np.arange(60), X[:60]]))
    assert inbox.scan() == X[:60].reshape(15, 12).tolist()
    assert capfd.readouterr().err.count("slow.csv was recorded at 0.25 times") == 1


def test_events_in_a_growing_log_are_cut_once_through_restarts(watch):
    trigger = Trigger(32, 8, 2, 2, (0, 0, 0), 20, 60, 2, 3, 2)
    schema = Schema(window=32, events=True, **COLUMNS)
    reader = Reader(replace(Preparation.of_bytes((32, 3)), reading=schema, trigger=trigger))
    stream = np.where(np.arange(1500)[:, None] % 100 // 20 == 2, X, 100 + X % 2).astype(np.uint8)
    watched, text = watch(reader), b"a,b,c\n" + lines(stream)
    for start, end in pairwise([0, *np.linspace(6, len(text), 40).astype(int)]):
        append(watched.path / "log.csv", text[start:end])
        watched.scan()
        watched.restart()
    events = [window.ravel().tolist() for _, window in EventCutter(trigger).feed(stream)]
    assert len(events) == 15 and watched.taken == events
