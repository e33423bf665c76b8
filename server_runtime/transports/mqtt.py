"""Packets from an MQTT broker into the batcher, and replies and results back to it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import unquote

from paho.mqtt.client import MQTTMessage
from paho.mqtt.properties import Properties

from fewbytes.address import DEFAULT_PREFIX
from fewbytes.packet import MAX_SEQUENCE, Status, frame, is_device_name
from server_runtime.batcher import Batcher
from server_runtime.settings import Broker
from server_runtime.transports.broker import BrokerLink, Outgoing
from server_runtime.transports.lorawan import NETWORKS, Network

log = logging.getLogger(__name__)
MAX_BACKLOG = 16384  # messages that wait for the broker
_MAX_TOPIC_CHARACTERS = 4096
_DRAIN_S = 5


@dataclass(slots=True)
class _Request:
    device: str
    sequence: int
    link: BrokerLink
    wrap: Callable[[bytes], Outgoing] | None  # puts the reply in a message, if one is wanted

    def answer(self, reply: bytes, server_ns: int) -> None:
        if self.wrap:
            self.link.publish(self.wrap(reply))
        self.link.acknowledge()


class _SequenceProperty(Properties):
    """The user property, packed here: paho's way would take a third of a packet's time."""

    digits: bytes

    def __init__(self, sequence: int) -> None:
        vars(self)["digits"] = b"%d" % sequence  # past paho's __setattr__

    def pack(self) -> bytes:
        return frame(b"\x26\0\x08sequence" + len(self.digits).to_bytes(2) + self.digits)


def subscription(broker: Broker) -> str:
    address, network = broker.address, NETWORKS.get(broker.format)
    topic = f"{address.prefix}/+/up"
    if network:
        # The Things Stack's user name is the application's id.
        application = (network.is_basic and address.username) or "+"
        is_named = address.prefix != DEFAULT_PREFIX
        topic = network.up_topic.format(address.prefix if is_named else application)
    can_share = not (network and network.is_basic)
    return f"$share/{broker.group}/{topic}" if broker.group and can_share else topic


def _stated_sequence(message: MQTTMessage) -> int | None:
    text = dict(getattr(message.properties, "UserProperty", ())).get("sequence", "")
    is_number = text.isascii() and text.isdigit() and len(text) < 20
    return int(text) if is_number and int(text) <= MAX_SEQUENCE else None


class Bridge:
    def __init__(self, broker: Broker, batcher: Batcher) -> None:
        self._broker, self._batcher = broker, batcher
        self._network = NETWORKS.get(broker.format)
        is_basic = bool(self._network and self._network.is_basic)
        self.link = BrokerLink(broker, subscription(broker), self._receive, is_basic=is_basic)

    def record(self, lines: list[str]) -> None:
        assert self._broker.results_topic
        if not self.link.is_up or self.link.backlog > MAX_BACKLOG:
            raise ConnectionError(f"{self._broker.address} is not taking results fast enough.")
        for line in lines:
            self.link.publish(Outgoing(self._broker.results_topic, line, is_kept=True))

    def _receive(self, message: MQTTMessage) -> None:
        if message.retain:  # left over from some earlier time
            self._skip()
        elif self.link.backlog > 2 * MAX_BACKLOG:  # only QoS 0 can outrun the window
            self._skip(Status.OVERLOADED)
        elif len(message.topic) > _MAX_TOPIC_CHARACTERS:  # else its reply's might be illegal
            self._skip(Status.MALFORMED)
        elif self._network:
            self._receive_uplink(message, self._network)
        else:
            self._receive_packet(message)

    def _skip(self, status: Status | None = None) -> None:
        if status:
            self._batcher.stats.add_refused(status)
        self.link.acknowledge()

    def _receive_packet(self, message: MQTTMessage) -> None:
        stem = message.topic.removesuffix("/up")
        device, sequence = unquote(stem.rpartition("/")[2]), _stated_sequence(message)
        if not is_device_name(device):
            self._skip(Status.MALFORMED)
            return
        echo = None if sequence is None else _SequenceProperty(sequence)
        self._submit(
            device,
            bytes(message.payload),
            lambda reply: Outgoing(f"{stem}/down", reply, echo),
            sequence,
        )

    def _receive_uplink(self, message: MQTTMessage, network: Network) -> None:
        if not (uplink := network.parse(bytes(message.payload))):
            self._skip(Status.MALFORMED)
        elif not (uplink.port and uplink.packet) or self._broker.lorawan_port not in (
            None,
            uplink.port,
        ):
            self._skip()
        else:

            def wrap(reply: bytes) -> Outgoing:
                return Outgoing(*network.downlink(message.topic, uplink, reply))

            self._submit(uplink.device, uplink.packet, wrap if self._broker.downlinks else None)

    def _submit(
        self,
        device: str,
        packet: bytes,
        wrap: Callable[[bytes], Outgoing] | None,
        sequence: int | None = None,
    ) -> None:
        # Nothing is remembered of a device, since its next packet may go to another replica.
        expected = int.from_bytes(packet[3:4]) if sequence is None else sequence
        self._batcher.submit(_Request(device, expected, self.link, wrap), packet)


@asynccontextmanager
async def bridged(broker: Broker, batcher: Batcher) -> AsyncIterator[Bridge]:
    bridge = Bridge(broker, batcher)
    if broker.results_topic:
        batcher.recorders.insert(0, bridge)  # first, so that what it refuses is recorded nowhere
    await bridge.link.connect()
    log.info("Subscribed to %s at %s.", subscription(broker), broker.address)
    keeper = asyncio.create_task(bridge.link.stay_connected())
    try:
        yield bridge
    finally:
        keeper.cancel()
        await bridge.link.drain(_DRAIN_S)
        bridge.link.disconnect()
