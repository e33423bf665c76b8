"""MQTT 5 at QoS 1. The mqtt5 library reads and writes its packets; this keeps the two windows."""

import asyncio
from collections import deque
from dataclasses import dataclass
from itertools import cycle
from time import monotonic
from typing import Any, cast

import mqtt5
from mqtt5 import PubAckPacket, PublishPacket

from fewbytes.errors import UserError
from server_runtime.transports.broker import READS_A_TURN, BrokerLink, Incoming, UserProperties
from server_runtime.transports.dialling import KEEPALIVE_S, password, tls_context

WINDOW = 1024  # messages that are unacknowledged, in either direction
MAX_MESSAGE_BYTES = 1 << 17
_STALL_S = 3  # with no acknowledgement; well within the 10 s that a device waits by default
_GOODBYE_S = 1
_QOS_1, _SUCCESS = mqtt5.QoS.AT_LEAST_ONCE, mqtt5.PubAckReasonCode.SUCCESS
_OWN_ID = 0xFFFF  # of the packets that subscribe and unsubscribe


@dataclass
class _Receipt:
    missing: int  # acknowledgements
    fault: asyncio.Future[str]  # empty if all have come

    def settle(self, fault: str) -> None:
        if not self.fault.done():
            self.fault.set_result(fault)


_Outgoing = tuple[str, bytes, UserProperties, _Receipt | None]  # with its topic and payload


def _refusal(reason: Any) -> str:
    """A reason code in words, or nothing if it is no failure."""
    return str(reason.name).replace("_", " ").capitalize() if reason.value >= 0x80 else ""


class Mqtt5Link(BrokerLink, asyncio.Protocol):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Acknowledgements queue behind replies, so that the broker sends no faster than it takes.
        self._outbox: deque[_Outgoing | Incoming] = deque()
        self._in_flight: dict[int, _Outgoing] = {}
        self._unacknowledged: deque[Incoming] = deque()  # MQTT wants them in this order
        self._ids, self._window = cycle(range(1, _OWN_ID)), WINDOW
        self._waiting_since = 0.0  # for any of the messages in flight to be acknowledged
        self._leaves_messages = False  # to the session, for the next start
        self._unread, self._is_pump_due = memoryview(b""), False
        self._reading: asyncio.Handle | None = None  # of what was left for the next turn

    @property
    def backlog(self) -> int:
        return len(self._outbox) + len(self._in_flight) + len(self._unacknowledged)

    @property
    def is_responsive(self) -> bool:
        return self.is_up and not (self._in_flight and monotonic() - self._waiting_since > _STALL_S)

    def publish(self, topic: str, payload: bytes, properties: UserProperties = None) -> None:
        self._post((topic, payload, properties, None))

    def _post(self, incoming: _Outgoing | Incoming) -> None:
        """All that is posted in one turn of the loop goes out in one write."""
        self._outbox.append(incoming)
        if not self._is_pump_due:
            self._is_pump_due = True
            self._loop.call_soon(self._pump)

    acknowledge = _post

    async def deliver(self, topic: str, payloads: list[str]) -> None:
        """Return once the broker has accepted all of these messages, or raise ConnectionError."""
        receipt = _Receipt(len(payloads), self._loop.create_future())
        if self.is_responsive:
            self._outbox += [(topic, payload.encode(), None, receipt) for payload in payloads]
            self._pump()
        while self.is_responsive and not receipt.fault.done():
            await asyncio.wait([receipt.fault], timeout=0.25)
        receipt.settle("does not answer")
        if fault := receipt.fault.result():
            raise ConnectionError(f"The broker at {self._broker.address} {fault}.")

    def _pump(self) -> None:
        self._is_pump_due, sent = False, []
        outbox, in_flight, unacknowledged = self._outbox, self._in_flight, self._unacknowledged
        if not in_flight:
            self._waiting_since = monotonic()
        while self.is_up and outbox and len(in_flight) < self._window:
            if isinstance(item := outbox.popleft(), Incoming):
                item.is_done = True
                while unacknowledged and unacknowledged[0].is_done:
                    if number := unacknowledged.popleft().message.packet_id:
                        sent.append(PubAckPacket(number).write())
                continue
            topic, payload, properties, receipt = item
            if not (receipt and receipt.fault.done()):
                while (own := next(self._ids)) in in_flight:
                    pass
                in_flight[own] = item
                packet = PublishPacket(
                    topic, payload, qos=_QOS_1, packet_id=own, user_properties=properties
                )
                sent.append(packet.write())
        if sent:
            self._write(b"".join(sent))

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    async def _dial(self) -> None:
        address, session, secret = self._broker.address, self._session, password(self._broker)
        try:
            wanted = mqtt5.TopicFilter(session.topic, max_qos=_QOS_1, retain_as_published=False)
            self._subscription = mqtt5.SubscribePacket(_OWN_ID, [wanted]).write()
            request = mqtt5.ConnectPacket(
                session.client_id,
                username=address.username,
                password=None if secret is None else secret.encode(errors="surrogateescape"),
                clean_start=session.expiry_s is None,
                keep_alive=KEEPALIVE_S,
                session_expiry_interval=session.expiry_s or 0,
                receive_max=WINDOW,
                max_packet_size=MAX_MESSAGE_BYTES,
            ).write()
        except ValueError as error:
            raise UserError(f"MQTT cannot carry these options ({error}); check them.") from None
        tls = tls_context(self._broker)
        await self._loop.create_connection(lambda: self, address.host, address.port, ssl=tls)
        self._write(request)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._closed = cast(asyncio.Transport, transport), asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self._unread = memoryview(b"".join((self._unread, data)) if self._unread else data)
        if not self._reading:
            self._read()

    def _read(self) -> None:
        unread, was_paused, self._reading = self._unread, self._reading, None
        for _ in range(READS_A_TURN):
            try:
                packet, size = mqtt5.read(unread)
            except (IndexError, ValueError) as error:  # the first says that more is to come
                if isinstance(error, ValueError) or len(unread) > 2 * MAX_MESSAGE_BYTES:
                    self._conclude("does not answer in MQTT 5; check the URL")
                    self._transport.abort()
                break
            if isinstance(packet, PubAckPacket):
                self._on_puback(packet)
            elif not isinstance(packet, PublishPacket):
                self._on_control(packet)
            elif self.is_up and not (self._leaves_messages and packet.packet_id):
                self._unacknowledged.append(incoming := Incoming(packet))
                self._receive(incoming)
            if not (unread := unread[size:]):
                break
        else:
            self._reading = self._loop.call_soon(self._read)
        self._unread, self._is_heard = unread, True
        if bool(self._reading) != bool(was_paused) and not self._transport.is_closing():
            (self._transport.pause_reading if self._reading else self._transport.resume_reading)()
        self._pump()

    def _on_puback(self, packet: PubAckPacket) -> None:
        self._waiting_since = monotonic()
        if not (message := self._in_flight.pop(packet.packet_id, None)):
            return
        topic, _, _, receipt = message
        if packet.reason_code != _SUCCESS:
            refusal = _refusal(packet.reason_code)
            if receipt and refusal:
                receipt.settle(f"refuses messages to {topic!r} ({refusal}); check its rules")
            elif receipt:
                self.warn_once("The broker drops messages to %r: nobody subscribes.", topic)
            elif refusal:
                self.warn_once("The broker drops replies (%s); check its rules.", refusal)
        if receipt:
            receipt.missing -= 1
            if not receipt.missing:
                receipt.settle("")

    def _on_control(self, packet: mqtt5.Packet) -> None:
        match packet:
            case mqtt5.ConnAckPacket() if refusal := _refusal(packet.reason_code):
                self._on_refused_connection(refusal)
            case mqtt5.ConnAckPacket():
                self._window = min(WINDOW, packet.receive_max)
                self._keepalive_s = packet.server_keep_alive or KEEPALIVE_S
                self._pinged_at = monotonic()
                self._write(self._subscription)
                self.is_up = True  # already, because what a session has kept comes at once
            case mqtt5.SubAckPacket():
                self._on_subscription("".join(map(_refusal, packet.reason_codes)))
            case mqtt5.UnsubAckPacket():
                self._has_left = True
            case mqtt5.DisconnectPacket():
                self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_close()
        self._closed.set()
        if self._reading:
            self._reading.cancel()
        self._unread, self._reading = memoryview(b""), None
        for item in (*self._in_flight.values(), *self._outbox):
            if not isinstance(item, Incoming) and item[3]:
                item[3].settle("hung up")
        self._outbox.clear()
        self._in_flight.clear()
        self._unacknowledged.clear()

    def _keep_alive(self) -> None:
        if monotonic() - self._pinged_at < self._keepalive_s:
            return
        if not self._is_heard:
            self._transport.abort()
        self._pinged_at, self._is_heard = monotonic(), False
        self._write(mqtt5.PingReqPacket().write())

    def _leave(self) -> None:
        if self._session.expiry_s:  # the subscription stays, to gather messages meanwhile
            self._has_left = self._leaves_messages = True
        else:
            self._write(mqtt5.UnsubscribePacket(_OWN_ID, [self._session.topic]).write())

    async def disconnect(self) -> None:
        """The broker hangs up first, which shows that it has read the last acknowledgements."""
        self._pump()
        is_responsive, self.is_up = self.is_responsive, False
        self._write(mqtt5.DisconnectPacket().write())
        timer = self._loop.call_later(_GOODBYE_S * is_responsive, self._transport.abort)
        await self._closed.wait()
        timer.cancel()
