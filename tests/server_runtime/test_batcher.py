"""Limits and faults that are hard to reach from outside, on a server in this process."""

import asyncio
import errno
import os
import stat
import threading
from contextlib import suppress
from types import SimpleNamespace

import uvloop

from fewbytes.address import PORTS, parse_address
from fewbytes.packet import MAX_PACKET_SAMPLES, Status, frame
from server_runtime import batcher
from server_runtime.batch import Labels
from server_runtime.server import serving
from server_runtime.settings import Settings
from server_runtime.transports import http, tcp


class Sender:
    device, sequence, stamp, labels = "pump", 0, None, Labels.FLASHED

    def __init__(self, server, packet):
        self.reply = asyncio.Future()
        server.batcher.submit(self, packet)

    def answer(self, reply, batch):
        self.reply.set_result(reply)


def run_with_server(export, scenario, results=None, scheme="tcp"):
    async def main():
        listen = (parse_address(f"{scheme}://127.0.0.1:0", PORTS),)
        settings = Settings((export.folder,), listen=listen, results=results)
        async with serving(settings) as server:
            await scenario(server)

    uvloop.run(main())


def test_a_full_queue_refuses_and_then_recovers(export, monkeypatch):
    monkeypatch.setattr(batcher, "MAX_QUEUED_BYTES", 90_000)
    large, small = export.case(1, MAX_PACKET_SAMPLES), export.case(2)

    async def scenario(server):
        senders = [Sender(server, case.packet) for case in [large] * 7 + [small]]
        replies = [await sender.reply for sender in senders]
        large.check(replies[3])
        assert replies[4:] == [bytes([Status.OVERLOADED, sequence]) for sequence in (1, 1, 1, 2)]
        large.check(await Sender(server, large.packet).reply)
        assert server.batcher.queued_bytes == 0
        assert server.batcher.stats.refusals[Status.OVERLOADED] == 4

    run_with_server(export, scenario)


def test_a_back_end_that_fails_gives_no_label_and_does_not_stop_the_server(export, monkeypatch):
    case = export.case(4)

    async def scenario(server):
        (model,) = server.batcher.catalog.models.values()
        with monkeypatch.context() as patch:
            patch.setattr(model, "classify", lambda groups: 1 / 0)
            assert await Sender(server, case.packet).reply == bytes([Status.OVERLOADED, 4])
        assert server.batcher.is_failing
        case.check(await Sender(server, case.packet).reply)

    run_with_server(export, scenario)


class Disk:
    """Stands in os.fsync's place, and holds each sync until it is released."""

    def __init__(self, monkeypatch):
        self.syncs, self.error, self.released = 0, None, threading.Event()
        monkeypatch.setattr(os, "fsync", self.sync)

    def sync(self, descriptor):
        self.syncs += stat.S_ISREG(os.fstat(descriptor).st_mode)
        assert self.released.wait(30)
        if self.error:
            raise self.error

    async def senders_behind_a_sync(self, server, packets):
        """Each in a batch of its own, the first of which is being synced."""
        senders = []
        for packet in packets:
            senders.append(Sender(server, packet))
            while server.batcher.stats.batch_samples.total < len(senders) or not self.syncs:
                await asyncio.sleep(0.001)
        return senders


def test_replies_wait_for_the_sync_and_waiting_batches_share_one(export, tmp_path, monkeypatch):
    cases, path = [export.case(n) for n in range(5)], tmp_path / "results.jsonl"

    async def scenario(server):
        disk = Disk(monkeypatch)
        senders = await disk.senders_behind_a_sync(server, [case.packet for case in cases])
        assert not any(sender.reply.done() for sender in senders)
        disk.released.set()
        for case, sender in zip(cases, senders, strict=True):
            case.check(await sender.reply)
        assert (disk.syncs, server.batcher.queued_bytes) == (2, 0)

        disk.error = OSError(errno.EIO, "Input/output error")
        good, unknown = Sender(server, cases[1].packet), Sender(server, b"tag\7")
        assert await good.reply == bytes([Status.OVERLOADED, 1])
        assert await unknown.reply == bytes([Status.UNKNOWN_TAG, 7])
        assert server.batcher.is_failing

    run_with_server(export, scenario, path)
    assert len(path.read_text().splitlines()) == 5


def test_packets_that_waited_too_long_for_the_disk_are_refused(export, tmp_path, monkeypatch):
    case = export.case(3)

    async def scenario(server):
        disk = Disk(monkeypatch)
        first, second = await disk.senders_behind_a_sync(server, [case.packet] * 2)
        monkeypatch.setattr(batcher, "_LONGEST_WAIT_NS", 0)
        assert server.batcher.is_failing
        disk.released.set()
        case.check(await first.reply)
        assert await second.reply == bytes([Status.OVERLOADED, 3])

    run_with_server(export, scenario, tmp_path / "results.jsonl")


def test_unfinished_frames_are_bounded_over_all_connections(export, monkeypatch):
    monkeypatch.setattr(tcp, "MAX_UNREAD_BYTES", 30_000)
    large, small = export.case(1, MAX_PACKET_SAMPLES), export.case(2)

    async def scenario(server):
        port = parse_address(server.urls[0]).port
        first, second, third = [await asyncio.open_connection("127.0.0.1", port) for _ in range(3)]
        first[1].write(frame(large.packet)[:20_000])
        while server.connections.unread_bytes < 20_000:
            await asyncio.sleep(0.01)
        second[1].write(frame(large.packet)[:20_000])
        assert await second[0].read() == frame(bytes([Status.OVERLOADED, 0]))
        third[1].write(frame(small.packet))
        small.check((await third[0].readexactly(6))[1:])
        for _, writer in (first, second, third):
            writer.close()
        while server.connections.open:
            await asyncio.sleep(0.01)
        assert server.connections.unread_bytes == 0

    run_with_server(export, scenario)


def test_a_body_that_stalls_is_refused(export, monkeypatch):
    monkeypatch.setattr(http, "GREETING_TIMEOUT_S", 0)

    async def scenario(server):
        port = parse_address(server.urls[0], PORTS).port
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"POST /classify HTTP/1.1\r\nContent-Length: 10\r\n\r\nhalf")
        assert b"cut short" in await reader.read()
        writer.close()

    run_with_server(export, scenario, scheme="http")


def test_only_a_whole_packet_keeps_a_connection_from_being_idle(export, monkeypatch):
    case, clock = export.case(), SimpleNamespace(now=0)
    monkeypatch.setattr(tcp, "monotonic", lambda: clock.now)

    async def scenario(server):
        port = parse_address(server.urls[0]).port
        stalled, busy = [await asyncio.open_connection("127.0.0.1", port) for _ in range(2)]
        for turn in range(3):
            stalled[1].write(frame(case.packet)[turn : turn + 1])
            busy[1].write(frame(case.packet))
            case.check((await busy[0].readexactly(6))[1:])
            assert len(server.connections.open) == 2
            clock.now += 0.4 * Settings.idle_timeout_s
        server.connections.sweep()
        with suppress(ConnectionResetError):
            assert await stalled[0].read() == b""
        busy[1].write(frame(case.packet))
        case.check((await busy[0].readexactly(6))[1:])
        for _, writer in (stalled, busy):
            writer.close()

    run_with_server(export, scenario)
