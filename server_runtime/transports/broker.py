"""A connection to an MQTT broker that mends itself, run by the event loop.

paho's own thread would wait in select(), which fails once a process has 1,024 sockets open.
"""

import asyncio
import logging
import socket
import ssl
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from time import monotonic
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from fewbytes.errors import UserError
from server_runtime.settings import PASSWORD_VARIABLE, Broker
from server_runtime.transports.dialling import WINDOW, Session, dial

log = logging.getLogger(__name__)
_CONNECT_S = 10
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 8
_STALL_S = 3  # with no acknowledgement; well within the 10 s that a device waits by default
_READS_A_TURN = 256
_NO_SUBSCRIBERS = 0x10


@dataclass(slots=True)
class Incoming:
    message: MQTTMessage
    is_done: bool = False


@dataclass
class _Receipt:
    missing: int  # acknowledgements
    fault: asyncio.Future[str]  # empty if all have come

    def settle(self, fault: str) -> None:
        if not self.fault.done():
            self.fault.set_result(fault)


class Outgoing(NamedTuple):
    topic: str
    payload: bytes | str
    properties: Properties | None = None
    receipt: _Receipt | None = None


class BrokerLink:
    """Call acknowledge for each message received: until then the broker answers for it.

    Nothing is sent again after a lost connection, since whoever waited for it asks again.
    """

    def __init__(
        self, broker: Broker, session: Session, receive: Callable[[Incoming], None]
    ) -> None:
        self.is_up = False
        self._broker, self._session, self._receive = broker, session, receive
        self._qos = 0 if session.is_basic else 1
        self._loop = asyncio.get_running_loop()
        # Acknowledgements queue behind replies, so that the broker sends no faster than it takes.
        self._outbox: deque[Outgoing | Incoming] = deque()
        self._in_flight: dict[int, Outgoing] = {}
        self._unacknowledged: deque[Incoming] = deque()  # MQTT wants them in this order
        self._window, self._packets_read = WINDOW, 0
        self._waiting_since = 0.0  # for any of the messages in flight to be acknowledged
        self._is_leaving = False
        self.warn_once = cache(log.warning)

    @property
    def backlog(self) -> int:
        return len(self._outbox) + len(self._in_flight) + len(self._unacknowledged)

    @property
    def is_responsive(self) -> bool:
        return self.is_up and not (self._in_flight and monotonic() - self._waiting_since > _STALL_S)

    def publish(self, message: Outgoing) -> None:
        self._outbox.append(message)
        self._pump()

    def acknowledge(self, incoming: Incoming) -> None:
        self._outbox.append(incoming)
        self._pump()

    async def deliver(self, topic: str, payloads: list[str]) -> None:
        """Return once the broker has accepted all of these messages, or raise ConnectionError."""
        receipt = _Receipt(len(payloads), self._loop.create_future())
        if self.is_responsive:
            self._outbox.extend(Outgoing(topic, payload, None, receipt) for payload in payloads)
            self._pump()
        while self.is_responsive and not receipt.fault.done():
            await asyncio.wait([receipt.fault], timeout=0.25)
        receipt.settle("does not answer")
        if fault := receipt.fault.result():
            raise ConnectionError(f"The broker at {self._broker.address} {fault}.")

    def _pump(self) -> None:
        while self.is_up and self._outbox and len(self._in_flight) < self._window:
            item = self._outbox.popleft()
            if isinstance(item, Incoming):
                item.is_done = True
                while self._unacknowledged and self._unacknowledged[0].is_done:
                    message = self._unacknowledged.popleft().message
                    self._client.ack(message.mid, message.qos)
            elif not (item.receipt and item.receipt.fault.done()):
                if not self._in_flight:
                    self._waiting_since = monotonic()
                topic, payload, properties, _ = item
                sent = self._client.publish(topic, payload, self._qos, properties=properties)
                self._in_flight[sent.mid] = item

    async def connect(self) -> None:
        """Returns once the subscription is granted."""
        self._client = client = await asyncio.to_thread(dial, self._broker, self._session)
        self._verdict: asyncio.Future[str] = self._loop.create_future()  # empty if all is well
        self._attach(client)
        try:
            fault = await asyncio.wait_for(self._verdict, _CONNECT_S)
        except TimeoutError:
            fault = "does not answer in MQTT; check the URL"
        if fault:
            self.disconnect()
            raise UserError(f"The broker at {self._broker.address} {fault}.")

    def _attach(self, client: Client) -> None:
        connection: Any = client.socket()
        if connection is None:
            self._verdict.set_result("hung up; check the URL")
            return
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        loop, descriptor = self._loop, connection.fileno()
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_publish = self._on_message, self._on_publish
        client.on_socket_register_write = lambda *_: loop.add_writer(descriptor, client.loop_write)
        client.on_socket_unregister_write = lambda *_: self._stop_writing(descriptor)
        client.on_socket_close = lambda *_: self._on_close(descriptor)
        loop.add_reader(descriptor, self._read, client)

    def _stop_writing(self, descriptor: int) -> None:
        self._loop.remove_writer(descriptor)

    def _read(self, client: Client) -> None:
        """Read all that has come, up to a limit, so that it makes one batch."""
        for _ in range(_READS_A_TURN):
            before = self._packets_read
            client.loop_read()
            if self._packets_read == before:
                break
        self._pump()
        connection = client.socket()
        if isinstance(connection, ssl.SSLSocket) and connection.pending():
            self._loop.call_soon(self._read, client)

    def _conclude(self, fault: str) -> None:
        if not self._verdict.done():
            self._verdict.set_result(fault)

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, terms: Any) -> None:
        if reason.is_failure:
            self._conclude(
                f"refused the connection ({reason}); put the user in the URL, and the password "
                f"in --mqtt-password-file or {PASSWORD_VARIABLE}, and check --mqtt-client-id"
            )
        else:
            self._window = min(WINDOW, getattr(terms, "ReceiveMaximum", WINDOW))
            client.subscribe(self._session.topic, self._qos)
            self.is_up = True  # already, because what a session has kept comes at once

    def _on_subscribe(
        self, _: Client, __: Any, mid: int, reasons: list[ReasonCode], *___: Any
    ) -> None:
        fault = (
            f"refused the subscription to {self._session.topic} ({reasons[0]}); check this "
            "user's rights, or give --mqtt-group '' if the broker cannot share one"
        )
        self._conclude(fault if reasons[0].is_failure else "")

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self._packets_read += 1
        if not (self._is_leaving and message.qos):  # else the session keeps it for the next start
            self._unacknowledged.append(incoming := Incoming(message))
            self._receive(incoming)

    def _on_publish(self, _: Client, __: Any, mid: int, reason: ReasonCode, *___: Any) -> None:
        self._packets_read += 1
        self._waiting_since = monotonic()
        if not (message := self._in_flight.pop(mid, None)):
            return
        if not (receipt := message.receipt):
            if reason.is_failure:
                self.warn_once("The broker drops replies (%s); check its rules.", str(reason))
        elif reason.is_failure:
            receipt.settle(f"refuses messages to {message.topic!r} ({reason}); check its rules")
        else:
            if reason.value == _NO_SUBSCRIBERS:
                self.warn_once("The broker drops messages to %r: nobody subscribes.", message.topic)
            receipt.missing -= 1
            if not receipt.missing:
                receipt.settle("")

    def _on_close(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        # In MQTT 3.1.1 paho may close the socket before it tells of a refusal.
        self._loop.call_soon(self._conclude, "hung up; check the URL's scheme and the certificates")
        self.is_up = False
        for item in (*self._in_flight.values(), *self._outbox):
            if isinstance(item, Outgoing) and item.receipt:
                item.receipt.settle("hung up")
        self._outbox.clear()
        self._in_flight.clear()
        self._unacknowledged.clear()

    async def stay_connected(self) -> None:
        retry_s, connected_at = _FIRST_RETRY_S, monotonic()
        while True:
            while self.is_up:
                await asyncio.sleep(_FIRST_RETRY_S)
                self._client.loop_misc()
            log.warning(
                "The connection to %s ended. If another server is %r there too, give each its own "
                "--mqtt-client-id.",
                self._broker.address,
                self._session.client_id,
            )
            # Two servers of one id push each other out, and should not do so all the time.
            if monotonic() - connected_at > 2 * _LONGEST_RETRY_S:
                retry_s = _FIRST_RETRY_S
            while True:
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
                try:
                    await self.connect()
                    break
                except UserError as error:
                    log.warning("%s Trying again.", error)
            log.info("Connected to %s again.", self._broker.address)
            connected_at = monotonic()

    async def drain(self, is_hopeless: Callable[[], bool]) -> None:
        """Take no more messages, and see those already taken through."""
        has_left = asyncio.Event()
        if self._session.expiry_s:  # the subscription stays, to gather messages meanwhile
            self._is_leaving = True
            has_left.set()
        elif self.is_up:
            self._client.on_unsubscribe = lambda *_: has_left.set()
            self._client.unsubscribe(self._session.topic)
        while self.is_responsive and (self.backlog or not has_left.is_set()) and not is_hopeless():
            await asyncio.sleep(0.01)

    def disconnect(self) -> None:
        self._client.disconnect()
        self._client.loop_write()
        self.is_up = False
