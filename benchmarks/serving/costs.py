"""The server's processor time for a packet over each transport, while it records results.

64 senders each wait for their reply, so LoRaWAN has its downlinks on. It needs Mosquitto.
"""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path

import mqtt5

from benchmarks.serving.race import Lane, own_lanes
from benchmarks.serving.wires import PeerProtocol
from fewbytes.cli import Parser, run, table
from fewbytes.errors import UserError
from fewbytes.packet import ANSWER, build_packet
from server_runtime.model import load_model
from server_runtime.process import server_process

SENDERS, ROUNDS = 64, 3
_QOS_1, _NUMBERS = mqtt5.QoS.AT_LEAST_ONCE, count()
_TIME, _ID = "2027-01-02T00:16:40.094123456+00:00", "5e1f0c3a-1d2b-4c5d-8e9f-0a1b2c3d4e5f"
# Each network's uplink and downlink topics
_TOPICS = {
    "fewbytes": ("fewbytes/{}/up", "fewbytes/{}/down"),
    "chirpstack": ("application/a/device/{}/event/up", "application/a/device/{}/command/down"),
    "things-stack": ("v3/a/devices/{}/up", "v3/a/devices/{}/down/push"),
}


def _uplink(network: str, packet: bytes) -> bytes:
    """About 1 KB, with the members that a network sends for a frame that two gateways heard."""
    data, eui = b64encode(packet).decode(), "70b3d57ed0001a2b"
    place = {"latitude": 52.3676, "longitude": 4.9041}
    heard = [{"gatewayId": eui, "time": _TIME, "rssi": -90, "snr": 7.5, "location": place}] * 2
    radio = {"frequency": 868100000, "lora": {"bandwidth": 125000, "spreadingFactor": 9}}
    names = {f"{part}{kind}": _ID for part in ("tenant", "app", "kind") for kind in ("Id", "Name")}
    if network == "chirpstack":
        own = {"fCnt": 70_003, "fPort": 1, "data": data, "time": _TIME, "rxInfo": heard}
        return json.dumps({"deviceInfo": {"devEui": eui, **names}, "txInfo": radio, **own}).encode()
    own = {"f_cnt": 70_003, "f_port": 1, "frm_payload": data, "received_at": _TIME}
    own |= {"rx_metadata": heard, "settings": radio}
    return json.dumps(
        {"end_device_ids": {"device_id": eui, **names}, "uplink_message": own}
    ).encode()


@cache
def _reply(network: str, message: bytes) -> bytes:
    if network == "fewbytes":
        return message
    fields = json.loads(message)
    return b64decode(fields.get("data") or fields["downlinks"][0]["frm_payload"])


class _MqttDevice:
    """Its first message is empty, and gives its topic the alias that all requests use."""

    def __init__(self, network: str, write: Callable[[bytes], None]) -> None:
        self._network, self._write, name = network, write, f"device{next(_NUMBERS)}"
        up, down = (topic.format(name) for topic in _TOPICS[network])
        write(
            mqtt5.ConnectPacket(name, clean_start=True).write()
            + mqtt5.SubscribePacket(2, [mqtt5.TopicFilter(down, max_qos=_QOS_1)]).write()
            + mqtt5.PublishPacket(up, b"", topic_alias=1).write()
        )

    def replies(self, stream: bytes) -> tuple[list[bytes], int]:
        replies, used = [], 0
        while used < len(stream):
            try:
                packet, size = mqtt5.read(memoryview(stream)[used:])
            except IndexError:
                break
            used += size
            if isinstance(packet, mqtt5.PublishPacket):
                if packet.packet_id:
                    self._write(mqtt5.PubAckPacket(packet.packet_id).write())
                if not (reply := _reply(self._network, packet.payload))[
                    0
                ]:  # else it counts as lost
                    replies.append(reply[-ANSWER.itemsize :])
        return replies, used


def _through_broker(network: str, tag: int) -> PeerProtocol:
    def request(payload: bytes) -> bytes:
        body, stated = build_packet(tag, 0, payload), [("sequence", str(1 << 50)), ("names", "1")]
        if network != "fewbytes":
            body, stated = _uplink(network, body), []
        return mqtt5.PublishPacket(
            "", body, qos=_QOS_1, packet_id=1, topic_alias=1, user_properties=stated
        ).write()

    name = "MQTT" if network == "fewbytes" else f"{network} JSON"
    return PeerProtocol(name, request, partial(_MqttDevice, network))


@contextmanager
def _mosquitto(folder: Path) -> Iterator[int]:
    """Its port, on loopback."""
    if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
        raise UserError("Mosquitto is missing; install it.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    lines = f"listener {port} 127.0.0.1", "allow_anonymous true", "set_tcp_nodelay true"
    (config := folder / "mosquitto.conf").write_text("\n".join([*lines, "log_type error", ""]))
    with subprocess.Popen([program, "-c", config]) as process:
        try:
            time.sleep(0.3)
            yield port
        finally:
            process.kill()


def costs(folder: Path, scratch: Path, seconds: float, workers: int) -> None:
    model = load_model(folder, "onnxruntime")
    options = "--backend", "onnxruntime", "--results", scratch / "results.jsonl"
    with ExitStack() as stack:
        port = stack.enter_context(_mosquitto(scratch))
        start = partial(server_process, folder, *options, "--listen", "http://127.0.0.1:0")
        lanes = own_lanes(stack.enter_context(start("--workers", str(workers))), model)
        for network in _TOPICS:
            more = ["--mqtt", f"mqtt://127.0.0.1:{port}", "--mqtt-format", network]
            server = stack.enter_context(
                start(*more, *["--mqtt-downlinks"] * (network != "fewbytes"))
            )
            protocol, url = (
                _through_broker(network, model.profiles[0].tag),
                f"tcp://127.0.0.1:{port}",
            )
            lanes.append(Lane("fewbytes", url, server.process.pid, lanes[0].script, protocol))
        rounds = [[lane.run(SENDERS, seconds) for lane in lanes] for _ in range(ROUNDS)]
    best = [min(runs, key=lambda each: each[1]) for runs in zip(*rounds, strict=True)]
    rows = [["with --results", "packets/s", "server µs", "times TCP's"]]
    for lane, (report, server_us, _) in zip(lanes, best, strict=True):
        figures = (
            f"{report.requests_per_s:,.0f}",
            f"{server_us:.1f}",
            f"{server_us / best[0][1]:.2f}",
        )
        rows.append([str(lane), *figures])
    print(table(rows))


def main() -> None:
    parser = Parser("benchmarks.serving.costs", __doc__, "", "--model fleet/server --seconds 5")
    parser.add_argument("--seconds", type=float, default=1, help="of each round (default: 1)")
    parser.add_argument("--workers", type=int, default=1, help="for TCP and HTTP (default: 1)")
    parser.add_argument(
        "--model",
        type=Path,
        metavar="DIR",
        help="an export whose classes are named by their numbers",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := arguments.model):
            from benchmarks.synthetic import random_fleet
            from export.server import export_server
            from train.model.architecture import sized_mlp

            export_server(
                random_fleet(64, [(6, 8)], sized_mlp(10, "small")),
                folder := Path(scratch, "server"),
            )
        costs(folder, Path(scratch), arguments.seconds, arguments.workers)


if __name__ == "__main__":
    run(main)
