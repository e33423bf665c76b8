"""Packets from an MQTT broker into the batcher, and replies and results back to it."""

import asyncio
import hashlib
import logging
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, time
from urllib.parse import unquote

from fewbytes.address import DEFAULT_PREFIX
from fewbytes.packet import MAX_AGE_S, MAX_SEQUENCE, Status, is_device_name, parse_count
from server_runtime.batch import Batch, Labels
from server_runtime.batcher import Batcher
from server_runtime.settings import SESSION_EXPIRY_S, Broker
from server_runtime.transports.broker import BrokerLink, Incoming, UserProperties
from server_runtime.transports.dialling import Session
from server_runtime.transports.lorawan import NETWORKS, Network, Uplink
from server_runtime.transports.mqtt_5 import Mqtt5Link

log = logging.getLogger(__name__)
MAX_BACKLOG = 32768  # messages in hand
_MAX_TOPIC_CHARACTERS = 4096
_GATHER_S = 0.002  # uplinks then share a batch and a sync; a radio's reply has a second or more
_RETRY_S = 1
_DRAIN_S = 5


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


def session(broker: Broker, results: Path | None = None) -> Session:
    """A LoRaWAN device never repeats an uplink, so where it can the broker keeps them for us.

    Other devices keep what is unanswered, and are told by the broker when no server is there.
    """
    topic, network = subscription(broker), NETWORKS.get(broker.format)
    expiry_s, name = None, secrets.token_hex(7)
    if network and not network.is_basic:
        expiry_s = SESSION_EXPIRY_S if broker.session_expiry is None else broker.session_expiry
    if expiry_s:
        # A group's name must not vary with the machine: a session that no server resumes would
        # go on taking its share. Without a group, each destination wants all uplinks for itself.
        destination = socket.gethostname(), results and results.resolve(), broker.results_topic
        facts = [topic, *([] if broker.group else map(str, destination))]
        name = hashlib.sha256(ascii(facts).encode()).hexdigest()[:14]
    is_basic = bool(network and network.is_basic)
    return Session(broker.client_id or f"fewbytes{name}", topic, is_basic, expiry_s)


@dataclass(slots=True)
class _PacketSender:
    device: str
    sequence: int
    link: BrokerLink
    incoming: Incoming
    reply_topic: str
    echo: UserProperties
    labels: Labels
    stamp = None

    def answer(self, reply: bytes, batch: Batch) -> None:
        self.link.publish(self.reply_topic, reply, self.echo)
        self.link.acknowledge(self.incoming)


class _UplinkSender:
    labels = Labels.FLASHED

    def __init__(self, bridge: "Bridge", incoming: Incoming, uplink: Uplink) -> None:
        self.device, self.sequence = uplink.device, uplink.counter
        self.stamp = uplink.counter, uplink.members
        self.sampled_at, self.received_at = uplink.heard_at or time(), monotonic()
        self.bridge, self.incoming, self.uplink = bridge, incoming, uplink

    def answer(self, reply: bytes, batch: Batch) -> None:
        self.bridge.answer_uplink(self, reply)


def _link_type(session: Session) -> type[BrokerLink]:
    if not session.is_basic:
        return Mqtt5Link
    from server_runtime.transports.mqtt_3 import Mqtt3Link

    return Mqtt3Link


class Bridge:
    def __init__(self, broker: Broker, session: Session, batcher: Batcher) -> None:
        self._broker, self._batcher = broker, batcher
        self._network = NETWORKS.get(broker.format)
        self._is_kept = bool(session.expiry_s)
        self.link = _link_type(session)(broker, session, self._receive)
        self.held: dict[Uplink, _UplinkSender] = {}  # those that could not be recorded yet
        self._gathered: list[_UplinkSender] = []

    async def record(self, lines: list[str]) -> None:
        assert self._broker.results_topic and isinstance(self.link, Mqtt5Link)
        await self.link.deliver(self._broker.results_topic, lines)

    def _receive(self, incoming: Incoming) -> None:
        message = incoming.message
        if message.retain:  # left over from some earlier time
            self._skip(incoming)
        elif not message.packet_id and max(self.link.backlog, len(self.held)) > MAX_BACKLOG:
            self._skip(incoming, Status.OVERLOADED)  # only QoS 0 can outrun the window
        elif len(message.topic) > _MAX_TOPIC_CHARACTERS:  # else its reply's might be illegal
            self._skip(incoming, Status.MALFORMED)
        elif self._network:
            self._receive_uplink(incoming, self._network)
        else:
            self._receive_packet(incoming)

    def _skip(self, incoming: Incoming, status: Status | None = None) -> None:
        if status:
            self._batcher.stats.add_refused(status)
        self.link.acknowledge(incoming)

    def _receive_packet(self, incoming: Incoming) -> None:
        message = incoming.message
        stem, packet = message.topic.removesuffix("/up"), message.payload
        device = unquote(stem.rpartition("/")[2])
        stated = dict(message.user_properties)
        sequence = parse_count(stated.get("sequence", ""), MAX_SEQUENCE)
        if not is_device_name(device):
            self._skip(incoming, Status.MALFORMED)
            return
        echo = None if sequence is None else [("sequence", str(sequence))]
        # Nothing is remembered of a device, since its next packet may go to another replica.
        expected = int.from_bytes(packet[3:4]) if sequence is None else sequence
        labels = Labels.NAMED if stated.get("names") == "1" else Labels.FLASHED
        sender = _PacketSender(device, expected, self.link, incoming, f"{stem}/down", echo, labels)
        age = parse_count(stated["age"], MAX_AGE_S) if "age" in stated else None
        self._batcher.submit(sender, packet, time() - age if age else None)

    def _receive_uplink(self, incoming: Incoming, network: Network) -> None:
        if self._is_kept and not incoming.message.packet_id:
            self.link.warn_once(
                "Uplinks come at QoS 0, which brokers do not keep while this server is away; "
                "set qos=1 under [integration.mqtt] in chirpstack.toml."
            )
        wanted_port = self._broker.lorawan_port
        if not (uplink := network.parse(incoming.message.payload)):
            self._skip(incoming, Status.MALFORMED)
        elif uplink.port and uplink.packet and wanted_port in (None, uplink.port):
            if not self._gathered:
                asyncio.get_running_loop().call_later(_GATHER_S, self._submit_gathered)
            self._gathered.append(_UplinkSender(self, incoming, uplink))
        else:
            self._skip(incoming)

    def _submit_gathered(self) -> None:
        gathered, self._gathered = self._gathered, []
        for sender in gathered:
            self._batcher.submit(sender, sender.uplink.packet, sender.sampled_at)

    def answer_uplink(self, sender: _UplinkSender, reply: bytes) -> None:
        if reply[0] == Status.OVERLOADED:
            if other := self.held.get(sender.uplink):  # the broker delivered it again
                older, sender = sorted((other, sender), key=lambda s: s.received_at)
                self.link.acknowledge(older.incoming)
            self.held[sender.uplink] = sender
            return
        if self._network and self._broker.downlinks:
            topic = sender.incoming.message.topic
            self.link.publish(*self._network.downlink(topic, sender.uplink, reply))
        self.link.acknowledge(sender.incoming)

    def retry(self) -> None:
        """Do for LoRaWAN devices what others do for themselves: send refused packets again."""
        self._gathered[:0], self.held = self.held.values(), {}
        self._submit_gathered()

    async def keep_retrying(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_S)
            self.retry()

    async def close(self) -> None:
        deadline = monotonic() + _DRAIN_S
        self.retry()
        await self.link.drain(lambda: bool(self.held) or monotonic() > deadline)
        await self.link.disconnect()
        while not self._batcher.is_idle and monotonic() < deadline + 1:
            await asyncio.sleep(0.01)
        held = [each.incoming.message for each in self.held.values()]
        if lost := sum(not (self._is_kept and message.packet_id) for message in held):
            log.error("%d uplinks are lost: neither recorded, nor kept by the broker.", lost)


@asynccontextmanager
async def bridged(broker: Broker, batcher: Batcher, results: Path | None) -> AsyncIterator[Bridge]:
    terms = session(broker, results)
    bridge = Bridge(broker, terms, batcher)
    if broker.results_topic:
        batcher.recorders.insert(0, bridge)
    await bridge.link.connect()
    log.info("Subscribed to %s at %s, as %s.", terms.topic, broker.address, terms.client_id)
    chores = bridge.link.stay_connected(), bridge.keep_retrying()
    running = [asyncio.create_task(chore) for chore in chores]
    try:
        yield bridge
    finally:
        for task in running:
            task.cancel()
        await bridge.close()
