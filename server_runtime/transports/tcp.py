"""Frames over TCP or TLS.

A connection has one run of packets in the batcher at a time. That keeps its replies in order,
gives every connection its turn, and leaves a flood waiting in the sender's own socket.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import monotonic, time
from typing import cast

from fewbytes.packet import (
    HELLO_TAG,
    MAX_HELLO_BYTES,
    FrameError,
    Status,
    build_packet,
    build_reply,
    build_timing,
    frame,
    next_frame,
    parse_hello,
)
from server_runtime.access import Access, certified_name
from server_runtime.batch import Batch, Labels, Sender
from server_runtime.batcher import Batcher, refusal
from server_runtime.tokens import digest

GREETING_TIMEOUT_S = 10  # for a TLS handshake, and then for a token
MAX_UNREAD_BYTES = 128 << 20  # read from all sockets together, and not yet in the batcher
_TURN_BYTES = 2048  # a connection's turn ends with the packet that passes this
_HELLO = build_packet(HELLO_TAG, 0, b"")[:3]


class Connections:
    """All open connections, and the limits that they share."""

    def __init__(self, batcher: Batcher, access: Access, limit: int, idle_timeout_s: float) -> None:
        self.batcher, self.access = batcher, access
        self.limit, self.idle_timeout_s = limit, idle_timeout_s
        self.open: set[Connection] = set()
        self.unread_bytes = 0

    def sweep(self) -> None:
        """Drop the connections that are idle, or whose token is late or revoked."""
        now, tokens = monotonic(), self.access.tokens
        greeting_timeout_s = min(GREETING_TIMEOUT_S, self.idle_timeout_s)
        for connection in list(self.open):
            timeout_s = self.idle_timeout_s if connection.is_admitted else greeting_timeout_s
            is_revoked = tokens is not None and connection.token and connection.token not in tokens
            if is_revoked or (now - connection.active > timeout_s and not connection.waiting):
                connection.transport.abort()


class Stream(asyncio.Protocol, ABC):
    """A connection that holds back while its replies are not read, and answers before it ends."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.device, self.sequence, self.active = "", 0, monotonic()
        self._is_blocked = self._is_paused = self._is_ending = False

    @abstractmethod
    def _proceed(self) -> None:
        """Take up what has been read if it is its turn, and read only while that can help."""

    def eof_received(self) -> bool:
        """A sender may shut its half first, and still gets its replies. TLS has no such state."""
        self.finish()
        return self.transport.can_write_eof()

    def pause_writing(self) -> None:
        self._is_blocked = True

    def resume_writing(self) -> None:
        self._is_blocked = False
        self._proceed()

    def finish(self) -> None:
        """Read no more, answer what has been read, and close."""
        self._is_ending = True
        self._proceed()


class Connection(Stream):
    stamp = None

    def __init__(self, connections: Connections) -> None:
        super().__init__()
        self.labels = Labels.FLASHED
        self.token = ""  # its digest
        self.is_admitted = connections.access.tokens is None
        self.waiting = 0  # packets that are in the batcher
        self._all = connections
        self._submit: Callable[[Sender, bytes], None] = connections.batcher.submit
        self._sampled_at: list[float] | None = None  # of the next packets, the first at the end
        self._unread = self._replies = b""
        self._certified: str | None = None
        self._wants_timing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._certified = certified_name(transport.get_extra_info("peercert"))
        host, port, *_ = transport.get_extra_info("peername") or ("", 0)
        self.device = self._certified or f"{host}:{port}"
        self._all.open.add(self)
        if len(self._all.open) > self._all.limit:
            self._refuse_and_close(Status.OVERLOADED)

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.open.discard(self)
        self._keep(b"")

    def data_received(self, data: bytes) -> None:
        is_free = self.is_admitted and not (self.waiting or self._unread or self._is_blocked)
        if is_free and data[0] == len(data) - 1 < 0x80 and data[1:4] != _HELLO:
            self.waiting = 1  # the usual case: just one short frame
            self._submit(self, data[1:])
        else:
            self._advance(self._unread + data)

    def _proceed(self) -> None:
        self._advance(self._unread)

    def answer(self, reply: bytes, batch: Batch | None) -> None:
        self._replies += frame(reply)
        if self._wants_timing and batch:
            self._replies += frame(build_timing(batch.server_ns))
        self.waiting -= 1
        if self.waiting or self.transport.is_closing():
            return
        replies, self._replies, self.active = self._replies, b"", monotonic()
        self.transport.write(replies)
        if self._unread or self._is_ending:
            self._advance(self._unread)

    def _advance(self, stream: bytes) -> None:
        """Hand on the next packets if it is their turn, and keep the rest."""
        if self.transport.is_closing():
            return
        if not (self.waiting or self._is_blocked):
            stream = stream[self._take(stream) :]
        if stream or self._unread or self._is_ending:
            self._keep(stream)
            self._regulate()

    def _take(self, stream: bytes) -> int:
        """Returns how many bytes it used."""
        used, limit = 0, min(len(stream), _TURN_BYTES)
        while used < limit:
            try:
                span = next_frame(stream, used)
            except FrameError:
                if not used:
                    self._refuse_and_close(Status.TOO_LARGE)
                break
            if span is None:
                break
            packet = stream[span[0] : span[1]]
            if packet[:3] == _HELLO:
                if not used:
                    self._greet(packet)
                    used = span[1]
                break
            if not self.is_admitted:
                self._refuse_and_close(Status.UNAUTHORISED, packet)
                break
            self.waiting, used = self.waiting + 1, span[1]
            self._submit(self, packet)
        return used

    def _greet(self, packet: bytes) -> None:
        hello, tokens = parse_hello(packet), self._all.access.tokens
        if tokens is not None and not (hello and tokens.get(digest(hello.token)) == hello.device):
            self._refuse_and_close(Status.UNAUTHORISED, packet)
            return
        if hello:
            self.device, self.sequence = self._certified or hello.device, hello.sequence
            self.token = "" if tokens is None else digest(hello.token)
            self.is_admitted, self._wants_timing = True, hello.timing
            self.labels = Labels.NAMED if hello.names else Labels.FLASHED
            now = time()
            self._sampled_at = [now - age for age in reversed(hello.ages)]
            self._submit = self._submit_older if hello.ages else self._all.batcher.submit
            reply = build_reply(Status.OK, packet[3])
        else:
            self._all.batcher.stats.add_refused(Status.MALFORMED)
            reply = refusal(Status.MALFORMED, packet)
        self.waiting = 1  # a hello takes a turn too
        asyncio.get_running_loop().call_soon(self.answer, reply, None)

    def _submit_older(self, sender: Sender, packet: bytes) -> None:
        times = self._sampled_at
        self._all.batcher.submit(sender, packet, times.pop() if times else None)

    def _keep(self, unread: bytes) -> None:
        self._all.unread_bytes += len(unread) - len(self._unread)
        self._unread = unread

    def _regulate(self) -> None:
        """Read from the socket only while that can help."""
        if self.transport.is_closing():
            return
        is_held_up = self.waiting > 0 or self._is_blocked
        holds_much = len(self._unread) > _TURN_BYTES
        should_pause = self._is_ending or (is_held_up and holds_much)
        if self._is_ending and not is_held_up:
            self.transport.close()
        elif not self.is_admitted and len(self._unread) > MAX_HELLO_BYTES + 2:
            self._refuse_and_close(Status.UNAUTHORISED)
        elif holds_much and self._all.unread_bytes > MAX_UNREAD_BYTES:
            self._refuse_and_close(Status.OVERLOADED)
        elif should_pause != self._is_paused:
            self._is_paused = should_pause
            (self.transport.pause_reading if should_pause else self.transport.resume_reading)()

    def _refuse_and_close(self, status: Status, packet: bytes = b"") -> None:
        self._all.batcher.stats.add_refused(status)
        self.is_admitted = False
        self.transport.write(frame(refusal(status, packet)))
        self.transport.close()
