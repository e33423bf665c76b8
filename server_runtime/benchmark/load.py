"""Load for a server over TCP, closed-loop or at a fixed rate, with every answer checked."""

import asyncio
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from time import perf_counter
from typing import Protocol, cast

import numpy as np

from fewbytes.address import parse_address
from fewbytes.errors import UserError
from fewbytes.packet import ANSWER, Status, build_packet, build_reply, frame, next_frame
from fewbytes.server_model import ServedProfile
from server_runtime.model import Model
from server_runtime.server import allow_connections

_CONFIDENCE_SLACK = 2  # of 255: sums are rounded differently in batches of different sizes
_LAST_REPLY_S = 10
_CONNECTS_AT_ONCE = 500


@dataclass(frozen=True)
class Exchange:
    request: bytes  # as it goes on the wire
    reply: bytes  # as Wire.replies should give it, ending with the answers
    samples: int

    def accepts(self, reply: bytes) -> bool:
        start = len(self.reply) - self.samples * ANSWER.itemsize
        if len(reply) != len(self.reply) or reply[:start] != self.reply[:start]:
            return False
        got, wanted = (np.frombuffer(each, ANSWER, offset=start) for each in (reply, self.reply))
        gap = np.abs(got["confidence"].astype(int) - wanted["confidence"]).max()
        return np.array_equal(got["label"], wanted["label"]) and bool(gap <= _CONFIDENCE_SLACK)


class Wire(Protocol):
    """One connection's protocol. It is made from the function that writes to the socket."""

    def replies(self, stream: bytes) -> tuple[list[bytes], int]:
        """The whole replies at the start of the stream, and how many bytes they took."""


class Frames:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        pass

    def replies(self, stream: bytes) -> tuple[list[bytes], int]:
        replies, used = [], 0
        while used < len(stream) and (span := next_frame(stream, used)):
            replies.append(stream[span[0] : span[1]])
            used = span[1]
        return replies, used


@dataclass(frozen=True)
class LoadReport:
    connections: int
    requests: int  # answered rightly, after the warm-up
    requests_per_s: float
    samples_per_s: float
    p50_ms: float
    p99_ms: float
    right: int  # this and the next two count every request, timed or not
    wrong: int  # refusals included
    lost: int  # unanswered when its connection closed, or _LAST_REPLY_S after the end


def _clear_cases(model: Model, profile: ServedProfile, count: int) -> tuple[bytes, bytes]:
    """Random payloads that no rounding could give another label, and their answers."""
    rng = np.random.default_rng(profile.tag)
    payloads = rng.integers(0, 256, (2 * count + 16, profile.payload_bytes), np.uint8)
    logits = np.sort(model.logits([(profile, payloads.tobytes())]))
    clearest = np.sort(np.argsort(logits[:, -2] - logits[:, -1])[:count])
    chosen = payloads[clearest].tobytes()
    return chosen, model.classify([(profile, chosen)]).tobytes()


def exchanges(model: Model, profile: ServedProfile, samples_per_packet: int = 1) -> list[Exchange]:
    packets = min(256, max(4, 4096 // samples_per_packet))
    payloads, answers = (
        np.frombuffer(cases, np.uint8).reshape(packets, -1)
        for cases in _clear_cases(model, profile, packets * samples_per_packet)
    )
    return [
        Exchange(
            frame(build_packet(profile.tag, sequence, payloads[sequence].tobytes())),
            build_reply(Status.OK, sequence, answers[sequence].tobytes()),
            samples_per_packet,
        )
        for sequence in range(packets)
    ]


class _Tally:
    def __init__(self) -> None:
        self.latencies_s = array("d")
        self.samples = self.right = self.wrong = 0
        self.start = self.end = float("inf")  # only replies between these are timed


class _Client(asyncio.Protocol):
    def __init__(
        self, script: Sequence[Exchange], wire: Callable[..., Wire], tally: _Tally
    ) -> None:
        self.unanswered: deque[tuple[Exchange, float]] = deque()
        self.is_looping = False
        self._script, self._make_wire, self._tally = cycle(script), wire, tally
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._wire = self._make_wire(self.transport.write)

    def send(self) -> None:
        exchange = next(self._script)
        self.unanswered.append((exchange, perf_counter()))
        if not self.transport.is_closing():
            self.transport.write(exchange.request)

    def data_received(self, data: bytes) -> None:
        now, stream, tally = perf_counter(), self._unread + data, self._tally
        replies, used = self._wire.replies(stream)
        self._unread = stream[used:]
        for reply in replies:
            if not self.unanswered:
                tally.wrong += 1
                continue
            exchange, sent = self.unanswered.popleft()
            if reply != exchange.reply and not exchange.accepts(reply):
                tally.wrong += 1
            else:
                tally.right += 1
                if tally.start <= now < tally.end:
                    tally.latencies_s.append(now - sent)
                    tally.samples += exchange.samples
            if self.is_looping and now < tally.end:
                self.send()


async def drive(
    url: str,
    scripts: Sequence[Sequence[Exchange]],
    seconds: float,
    *,
    rate: float | None = None,
    warm_up_s: float = 0.2,
    wire: Callable[[Callable[[bytes], None]], Wire] = Frames,
) -> LoadReport:
    """Open a connection for each script, and go round its exchanges.

    With no rate, each connection sends when its last reply has come. With one, in requests a
    second, they take turns and send on time, to the millisecond, whether or not replies have come.
    """
    address, loop, tally = parse_address(url, ("tcp",)), asyncio.get_running_loop(), _Tally()
    if allow_connections(len(scripts)) < len(scripts):
        raise UserError(f"{len(scripts)} connections exceed the limit on open files; raise it.")
    clients = [_Client(script, wire, tally) for script in scripts]

    async def connect(client: _Client) -> None:
        try:
            await loop.create_connection(lambda: client, address.host, address.port)
        except OSError:
            raise UserError(f"No server answers at {url}; start one there.") from None

    for first in range(0, len(clients), _CONNECTS_AT_ONCE):
        await asyncio.gather(*map(connect, clients[first : first + _CONNECTS_AT_ONCE]))
    begun = perf_counter()
    tally.start, tally.end = begun + warm_up_s, begun + warm_up_s + seconds
    if rate is None:
        for client in clients:
            client.is_looping = True
            client.send()
        await asyncio.sleep(tally.end - perf_counter())
    else:
        now = begun
        for number in range(round((warm_up_s + seconds) * rate)):
            while now < (due := begun + number / rate):
                await asyncio.sleep(max(0.001, due - perf_counter()))
                now = perf_counter()
            clients[number % len(clients)].send()
    deadline = perf_counter() + _LAST_REPLY_S
    while perf_counter() < deadline and any(
        client.unanswered and not client.transport.is_closing() for client in clients
    ):
        await asyncio.sleep(0.01)
    for client in clients:
        client.transport.abort()
    requests, lost = len(tally.latencies_s), sum(len(client.unanswered) for client in clients)
    p50, p99 = np.percentile(tally.latencies_s or [np.nan], [50, 99]) * 1000
    rates = requests / seconds, tally.samples / seconds
    counts = tally.right, tally.wrong, lost
    return LoadReport(len(clients), requests, *rates, float(p50), float(p99), *counts)


def staggered(pools: Sequence[list[Exchange]], connections: int) -> list[list[Exchange]]:
    """Scripts that start at different places, so that a reply sent to a neighbour is noticed."""
    scripts = []
    for connection in range(connections):
        turn, which = divmod(connection, len(pools))
        start = turn % len(pools[which])
        scripts.append(pools[which][start:] + pools[which][:start])
    return scripts
