import numpy as np
import pytest

from benchmarks.synthetic import random_encoder
from edge_runtime import spool as spool_module
from edge_runtime.spool import DATABASE, Payloads, Spool
from fewbytes.errors import UserError

ENCODER = random_encoder(8, 6)


def add(spool, count, cursor=None, source="it's \udcff.npy"):
    payloads = np.random.default_rng(count).integers(0, 256, (count, 6), np.uint8)
    spool.add([Payloads(ENCODER, source, 0, payloads, cursor)])
    return payloads


def test_packets_and_cursors_outlive_the_process(tmp_path):
    with Spool(tmp_path) as spool:
        payloads = add(spool, 500, ("inbox/a", "500"))
    with Spool(tmp_path) as spool:
        entries = spool.window(0)
        assert b"".join(entry.body[4:] for entry in entries) == payloads.tobytes()
        assert {entry.source for entry in entries} == {"it's \udcff.npy"}
        assert spool.classes(entries[0].tag) == ENCODER.classes
        assert (spool.cursors("inbox/"), spool.cursors("elsewhere/")) == (["500"], [])
        spool.forget_cursors(["inbox/a"])
        assert spool.cursors("inbox/") == []


def test_merging_twice_is_as_once_and_a_clash_of_numbers_loses_nothing(monkeypatch):
    monkeypatch.setattr(spool_module, "fresh_sequence", lambda: 5)
    with Spool(None) as spool, Spool(None) as old:
        add(spool, 1), add(old, 2)
        spool.merge(old), spool.merge(old)
        add(spool, 3)
        assert [(e.sequence, e.count) for e in spool.window(0)] == [(5, 1), (261, 2), (262, 3)]


def test_a_payload_larger_than_the_window_goes_alone():
    payloads = np.zeros((2, 20_000), np.uint8)
    with Spool(None) as spool:
        spool.add([Payloads(ENCODER, "-", 0, payloads)])
        assert [len(entry.body) for entry in spool.window(0)] == [20_004]


def test_numbers_are_not_used_again_when_the_clock_goes_back(tmp_path, monkeypatch):
    with Spool(tmp_path) as spool:
        add(spool, 1)
        [old] = spool.window(0)
        spool.remove([old])
    monkeypatch.setattr(spool_module, "fresh_sequence", lambda: 5)
    with Spool(tmp_path) as spool:
        add(spool, 1)
        assert spool.window(0)[0].sequence == old.sequence + 1


def test_the_disk_is_bounded_and_room_comes_back(tmp_path):
    with Spool(tmp_path, limit_mb=1) as spool:
        for _ in range(3):
            while spool.has_room(12_000):
                add(spool, 2000)
            assert spool.samples() * 6 > 0.8e6
            assert (tmp_path / DATABASE).stat().st_size < 1.05e6
            assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.7e6
            while window := spool.window(0):
                spool.remove(window)


def test_is_private_and_for_one_process(tmp_path):
    with Spool(tmp_path / "spool") as spool:
        add(spool, 1)
        assert not any(path.stat().st_mode & 0o077 for path in tmp_path.rglob("*"))
        with pytest.raises(UserError, match="in use by another process"):
            Spool(tmp_path / "spool")


def test_a_damaged_spool_is_named_and_kept(tmp_path):
    (tmp_path / DATABASE).write_bytes(b"noise" * 1000)
    with pytest.raises(UserError, match="is damaged"):
        Spool(tmp_path)
    assert (tmp_path / DATABASE).read_bytes() == b"noise" * 1000
