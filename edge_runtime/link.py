"""Gets packets to the server and their replies back, reconnecting for as long as it is allowed."""

import random
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from edge_runtime.endpoint import PATIENCE_S, Endpoint, LinkError
from edge_runtime.tcp import TcpConnection
from fewbytes import packet
from fewbytes.cli import note
from fewbytes.packet import Reply, Status

# What may be on its way at once: enough to hide a long round trip, little enough to send again.
WINDOW_PACKETS, WINDOW_BYTES = 64, 8192
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 15.0


class Connection(Protocol):
    def exchange(
        self, packets: Mapping[int, bytes], ages: Mapping[int, int]
    ) -> Iterator[tuple[int, Reply]]:
        """Send the first packet at least, and yield the replies. All keys are sequence numbers.

        ages has the whole seconds since the samples were read, for packets that have waited.
        """

    def close(self) -> None: ...


def connect(endpoint: Endpoint) -> Connection:
    if not endpoint.address.is_mqtt:
        return TcpConnection(endpoint)
    from edge_runtime.mqtt import MqttConnection

    return MqttConnection(endpoint)


def fresh_sequence() -> int:
    """A number above those of this device's earlier runs, which sent under a packet a µs."""
    return time.time_ns() // 1000


class Link(AbstractContextManager["Link"]):
    """Connects when first used. For one thread at a time."""

    def __init__(
        self,
        endpoint: Endpoint,
        patience_s: float = PATIENCE_S,
        connect: Callable[[Endpoint], Connection] = connect,
    ) -> None:
        packet.require_device_name(endpoint.device)
        self.endpoint, self.patience_s = endpoint, patience_s
        self._connect = connect
        self._connection: Connection | None = None
        self._has_worked = False

    def deliver(
        self,
        packets: Mapping[int, bytes],
        persist: Callable[[float], bool] | None = None,
        ages_s: Callable[[Collection[int]], Mapping[int, float]] | None = None,
    ) -> dict[int, Reply]:
        """Each packet's reply, or refusal, under its sequence number.

        persist(seconds of outage) says whether to try again. With none, a server that has never
        answered is an error at once, and one that has gets patience_s to come back. ages_s says how
        long ago the samples of some packets were read; with none, they were read just now.
        """
        replies: dict[int, Reply] = {}
        down_since: float | None = None
        pause_s, begun = _FIRST_PAUSE_S, time.monotonic()
        while waiting := {n: body for n, body in packets.items() if n not in replies}:
            was_open = self._connection is not None
            waits = ages_s(waiting) if ages_s else dict.fromkeys(waiting, time.monotonic() - begun)
            ages = {n: min(round(age), packet.MAX_AGE_S) for n, age in waits.items() if age >= 1}
            try:
                self._try(waiting, ages, replies)
            except LinkError as error:
                if was_open and self._connection is None:
                    continue  # servers close idle connections, which is no outage
                if down_since is not None and not replies.keys().isdisjoint(waiting):
                    pause_s, down_since = _FIRST_PAUSE_S, time.monotonic()  # a bad link, but a link
                outage_s = 0 if down_since is None else time.monotonic() - down_since
                if not (persist or self._is_patient)(outage_s):
                    raise
                if down_since is None:
                    down_since = time.monotonic()
                    note(f"{error} Trying again.")
                time.sleep(pause_s * random.uniform(0.5, 1))  # so that a fleet returns spread out
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        if down_since is not None:
            note(f"The link to {self.endpoint.address} is up again.")
        return replies

    def _is_patient(self, outage_s: float) -> bool:
        return self._has_worked and outage_s < self.patience_s

    def _try(
        self, packets: Mapping[int, bytes], ages: Mapping[int, int], replies: dict[int, Reply]
    ) -> None:
        is_overloaded = False
        try:
            self._connection = self._connection or self._connect(self.endpoint)
            for sequence, reply in self._connection.exchange(packets, ages):
                self._has_worked = True
                if reply.status == Status.OVERLOADED:
                    is_overloaded = True
                else:
                    replies[sequence] = reply
        except BaseException as error:
            self.close()  # replies may still be on their way, and would be taken for later ones
            if isinstance(error, packet.FrameError):
                raise LinkError(
                    f"{self.endpoint.address} does not answer as a fewbytes server; "
                    "check the scheme and the port in --server."
                ) from error
            if isinstance(error, OSError):
                raise self.endpoint.link_error(error) from error
            raise
        if is_overloaded:
            raise LinkError(Status.OVERLOADED.explanation)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def __exit__(self, *_: object) -> None:
        self.close()
