"""A connection to an MQTT broker that mends itself, run by the event loop.

paho's own thread would wait in select(), which fails once a process has 1,024 sockets open.
"""

import asyncio
import logging
import os
import secrets
import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from fewbytes.errors import UserError
from server_runtime.access import load_authority, load_identity
from server_runtime.settings import PASSWORD_VARIABLE, Broker

log = logging.getLogger(__name__)
WINDOW = 1024  # messages that are unacknowledged, in either direction
MAX_MESSAGE_BYTES = 1 << 17
_KEEPALIVE_S = 30
_CONNECT_S = 10
_LONGEST_RETRY_S = 8
_READS_A_TURN = 256


class Outgoing(NamedTuple):
    topic: str
    payload: bytes | str
    properties: Properties | None = None
    is_kept: bool = False  # over a lost connection. A reply is not: its device asks again.


def _tls(broker: Broker) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if broker.ca:
        load_authority(context, broker.ca)
    else:
        context.load_default_certs()
    if broker.cert:
        load_identity(context, broker.cert, broker.key)
    return context


def _password(broker: Broker) -> str | None:
    if broker.password_file:
        if not broker.password_file.is_file():
            raise UserError(f"There is no {broker.password_file}; give a file with the password.")
        return broker.password_file.read_text("utf-8-sig", "replace").strip("\r\n")
    return os.environ.get(PASSWORD_VARIABLE)


class BrokerLink:
    """MQTT 5 with QoS 1, or if is_basic MQTT 3.1.1 with QoS 0.

    Call acknowledge once for each message received: until then the broker holds later ones back.
    """

    def __init__(
        self, broker: Broker, topic: str, receive: Callable[[MQTTMessage], None], *, is_basic: bool
    ) -> None:
        self.is_up = False
        self._broker, self._topic, self._receive, self._is_basic = broker, topic, receive, is_basic
        self._qos = 0 if is_basic else 1
        self._loop = asyncio.get_running_loop()
        self._outbox: deque[Outgoing | None] = deque()  # None stands for an acknowledgement
        self._in_flight: dict[int, Outgoing] = {}
        self._unacknowledged: deque[tuple[int, int]] = deque()  # message id, QoS
        self._window, self._packets_read = WINDOW, 0
        self._forbidden = False

    @property
    def backlog(self) -> int:
        return len(self._outbox) + len(self._in_flight) + len(self._unacknowledged)

    def publish(self, message: Outgoing) -> None:
        self._outbox.append(message)
        self._pump()

    def acknowledge(self) -> None:
        self._outbox.append(None)
        self._pump()

    def _pump(self) -> None:
        while self.is_up and self._outbox and len(self._in_flight) < self._window:
            if message := self._outbox.popleft():
                topic, payload, properties, _ = message
                sent = self._client.publish(topic, payload, self._qos, properties=properties)
                self._in_flight[sent.mid] = message
            elif self._unacknowledged:
                self._client.ack(*self._unacknowledged.popleft())

    async def connect(self) -> None:
        """Returns once the subscription is granted."""
        address = self._broker.address
        if not address.port:
            raise UserError(f"No broker can be at {address}; give its port.")
        try:
            self._client = client = await asyncio.to_thread(self._dial)
        except ssl.SSLCertVerificationError as error:
            raise UserError(
                f"The certificate of {address} is not trusted ({error.verify_message}); "
                "check the host's name, or give its issuer with --mqtt-ca."
            ) from None
        except OSError as error:
            raise UserError(
                f"No broker answers at {address} ({error.strerror or error}); start one, or "
                "check the URL."
            ) from None
        self._verdict: asyncio.Future[str] = self._loop.create_future()  # empty if all is well
        self._attach(client)
        try:
            if fault := await asyncio.wait_for(self._verdict, _CONNECT_S):
                raise UserError(f"The broker at {address} {fault}.")
        except TimeoutError:
            raise UserError(f"{address} does not answer in MQTT; check the URL.") from None
        finally:
            if not self.is_up:
                self.disconnect()
        self._pump()

    def _dial(self) -> Client:
        broker = self._broker
        client = Client(
            CallbackAPIVersion.VERSION2,
            f"fewbytes{secrets.token_hex(7)}",
            protocol=MQTTv311 if self._is_basic else MQTTv5,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.max_inflight_messages = 0  # _pump keeps to the broker's own limit instead
        if broker.address.username:
            client.username_pw_set(broker.address.username, _password(broker))
        if broker.address.is_tls:
            client.tls_set_context(_tls(broker))
        limits = Properties(PacketTypes.CONNECT)
        limits.ReceiveMaximum, limits.MaximumPacketSize = WINDOW, MAX_MESSAGE_BYTES
        host, port = broker.address.host, broker.address.port
        client.connect(host, port, _KEEPALIVE_S, properties=None if self._is_basic else limits)
        return client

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
            self.is_up = not fault
            self._verdict.set_result(fault)

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, terms: Any) -> None:
        if reason.is_failure:
            self._conclude(
                f"refused the connection ({reason}); put the user in the URL, and the password "
                f"in --mqtt-password-file or {PASSWORD_VARIABLE}"
            )
        else:
            self._window = min(WINDOW, getattr(terms, "ReceiveMaximum", WINDOW))
            client.subscribe(self._topic, self._qos)

    def _on_subscribe(
        self, _: Client, __: Any, mid: int, reasons: list[ReasonCode], *___: Any
    ) -> None:
        fault = (
            f"refused the subscription to {self._topic} ({reasons[0]}); check this user's "
            "rights, or give --mqtt-group '' if the broker cannot share one"
        )
        self._conclude(fault if reasons[0].is_failure else "")

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self._packets_read += 1
        self._unacknowledged.append((message.mid, message.qos))
        self._receive(message)

    def _on_publish(self, _: Client, __: Any, mid: int, reason: ReasonCode, *___: Any) -> None:
        self._packets_read += 1
        message = self._in_flight.pop(mid, None)
        if message and reason.is_failure and not self._forbidden:
            self._forbidden = True
            log.error(
                "The broker drops messages to %r (%s); check its rules.", message.topic, reason
            )

    def _on_close(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        # In MQTT 3.1.1 paho may close the socket before it tells of a refusal.
        self._loop.call_soon(self._conclude, "hung up; check the URL's scheme and the certificates")
        self.is_up = False
        unsent = (*self._in_flight.values(), *self._outbox)
        self._outbox = deque(message for message in unsent if message and message.is_kept)
        self._in_flight = {}
        self._unacknowledged.clear()

    async def stay_connected(self) -> None:
        retry_s = 0.25
        while True:
            await asyncio.sleep(retry_s)
            self._client.loop_misc()
            if not self.is_up:
                try:
                    await self.connect()
                    log.info("Connected to %s again.", self._broker.address)
                    retry_s = 0.25
                except UserError as error:
                    log.warning("%s Trying again.", error)
                    retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

    async def drain(self, timeout_s: float) -> None:
        """Take no more messages, and see those already taken through."""
        if self.is_up:
            unsubscribed = asyncio.Event()
            self._client.on_unsubscribe = lambda *_: unsubscribed.set()
            self._client.unsubscribe(self._topic)
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await unsubscribed.wait()
                    while self.is_up and self.backlog:
                        await asyncio.sleep(0.01)

    def disconnect(self) -> None:
        self._client.disconnect()
        self._client.loop_write()
