"""What the server's tests share: small exports, and devices that speak the protocol bare."""

import json
import queue
import resource
import socket
import ssl
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.synthetic import random_fleet
from export.server import export_server
from fewbytes import packing
from fewbytes.address import PORTS, parse_address
from fewbytes.packet import Status, build_packet, frame, next_frame, parse_reply
from train.fleet import Fleet
from train.model.architecture import ClassifierSpec

HTTP = ("--listen", "http://127.0.0.1:0")
SHAPES = [(4, 8), (6, 8), (16, 3)]


@dataclass(frozen=True)
class Case:
    packet: bytes
    labels: list[int]  # by PyTorch

    def check(self, message):
        reply = parse_reply(message)
        assert (reply.status, reply.sequence) == (Status.OK, self.packet[3])
        assert reply.answers["label"].tolist() == self.labels


@dataclass(frozen=True)
class Export:
    fleet: Fleet
    folder: Path

    def case(self, sequence=0, samples=1, profile="d6"):
        """Random samples, of those whose label no rounding can change."""
        chosen = self.fleet.profile(profile)
        encoder = chosen.encoder
        z = np.random.default_rng(sequence).integers(0, 256, (2 * samples, encoder.d), np.uint8)
        logits = self.fleet.logits(chosen, z >> (8 - encoder.bits))
        kept = np.argsort(np.diff(np.sort(logits)[:, -2:])[:, 0])[samples:]
        packet = build_packet(encoder.tag, sequence, packing.pack(z[kept], encoder.bits).tobytes())
        return Case(packet, logits[kept].argmax(axis=1).tolist())


def make_export(folder, seed=0, shapes=SHAPES):
    fleet = random_fleet(16, shapes, ClassifierSpec(10, width=32, hidden=16, blocks=1), seed=seed)
    export_server(fleet, folder)
    return Export(fleet, folder)


def client_tls(certificates, *, identify=False):
    context = ssl.create_default_context(cafile=certificates.ca)
    if identify:
        context.load_cert_chain(certificates.client_cert, certificates.client_key)
    return context


class Device:
    def __init__(self, url, tls=None):
        address = parse_address(url, PORTS)
        self.socket = socket.create_connection((address.host, address.port), timeout=30)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=address.host)
        self._stream = bytearray()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, *packets):
        self.socket.sendall(b"".join(map(frame, packets)))

    def receive(self):
        """The next message, or None once the server has closed the connection."""
        while not (span := next_frame(self._stream)):
            try:
                data = self.socket.recv(1 << 16)
            except (ConnectionError, ssl.SSLError):
                data = b""
            if not data:
                return None
            self._stream += data
        message = bytes(self._stream[span[0] : span[1]])
        del self._stream[: span[1]]
        return message

    def ask(self, packet):
        self.send(packet)
        return self.receive()

    def status(self, packet):
        return parse_reply(self.ask(packet)).status


class MqttDevice:
    def __init__(self, client):
        self.client, self.inbox = client, queue.Queue()
        client.on_message = lambda _, __, message: self.inbox.put(message)

    def publish(self, topic, payload, sequence=None, **options):
        properties = Properties(PacketTypes.PUBLISH)
        if sequence is not None:
            properties.UserProperty = ("sequence", str(sequence))
        return self.client.publish(topic, payload, properties=properties, **{"qos": 1} | options)

    def receive(self, timeout_s=30):
        return self.inbox.get(timeout=timeout_s)


@contextmanager
def mqtt_device(broker, topic, *, tls=None, account=None):
    """A client that is subscribed to this topic."""
    client, subscribed = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5), queue.Queue()
    if tls:
        client.tls_set_context(tls)
    if account:
        client.username_pw_set(*account)
    client.on_connect = lambda *_: client.subscribe(topic, 1)
    client.on_subscribe = lambda *_: subscribed.put(True)
    device = MqttDevice(client)
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    try:
        subscribed.get(timeout=30)
        yield device
    finally:
        client.disconnect()
        client.loop_stop()


def http(url, body=None, headers=(), tls=None):
    """The status and the body, parsed if it is JSON."""
    direct = urllib.request.ProxyHandler({})
    opener = urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=tls))
    try:
        response = opener.open(urllib.request.Request(url, body, dict(headers)), timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read().decode()
        is_json = "json" in response.headers["Content-Type"]
        return response.status, json.loads(text) if is_json else text


def metrics(server):
    """Values by name, with any label values after it: fewbytes_refusals_total/malformed."""
    families = text_string_to_metric_families(http(f"{server.urls[-1]}/metrics")[1])
    samples = [sample for family in families for sample in family.samples]
    return {"/".join([each.name, *each.labels.values()]): each.value for each in samples}


@contextmanager
def full_disk(server):
    """No file of this server's can grow, its log included."""
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, -1))
    yield
    if server.process.poll() is None:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)


def read_results(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
