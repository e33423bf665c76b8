import json
from base64 import b64decode, b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.address import parse_address
from server_runtime.process import server_process
from server_runtime.settings import Broker
from server_runtime.transports.lorawan import NETWORKS
from server_runtime.transports.mqtt import subscription
from tests.server_runtime.devices import HTTP, metrics, mqtt_device, read_results
from tests.servers import mosquitto, wait_until

EUI = "70b3d57ed0001a2b"
TOPICS = {
    "things-stack": ("v3/mill@ttn/devices/pump-7", "up", "down/push"),
    "chirpstack": (f"application/5e1f/device/{EUI}", "event/up", "command/down"),
}


def uplink(network, packet=b"", port=0):
    """As the network writes it: with no field that is zero or empty."""
    data = b64encode(packet).decode()
    if network == "chirpstack":
        device = {"applicationId": "5e1f", "deviceName": "Pump 7", "devEui": EUI}
        fields = {"deviceInfo": device, "fCnt": 3, "fPort": port, "data": data, "rxInfo": [{}]}
        return json.dumps({name: value for name, value in fields.items() if value})
    ids = {"device_id": "pump-7", "application_ids": {"application_id": "mill"}, "dev_eui": EUI}
    fields = {"f_cnt": 3, "f_port": port, "frm_payload": data, "rx_metadata": [{"rssi": -90}]}
    message = {name: value for name, value in fields.items() if value}
    return json.dumps({"end_device_ids": ids, "uplink_message": message})


@pytest.mark.parametrize("network", NETWORKS)
def test_uplinks_give_results_and_downlinks(export, tmp_path, network):
    (stem, up, down), results = TOPICS[network], tmp_path / "results.jsonl"
    case = export.case(200)
    assert len(case.packet) <= 11
    with mosquitto(tmp_path) as broker, mqtt_device(broker, f"{stem}/{down}") as network_server:
        options = ["--mqtt", broker.url.replace("//", "//mill@ttn@"), "--mqtt-format", network]
        options += ["--mqtt-downlinks", "--mqtt-lorawan-port", "2", "--results", results, *HTTP]
        with server_process(export.folder, *options) as server:
            longest = f"{stem}{'x' * (65534 - len(stem) - len(up))}/{up}"
            network_server.publish(longest, uplink(network, case.packet, port=2))
            for message in [
                uplink(network),
                uplink(network, export.case(1).packet, port=9),
                b"\x08\x01 protobuf",
                uplink(network, case.packet, port=2),
            ]:
                network_server.publish(f"{stem}/{up}", message)
            downlink = json.loads(network_server.receive().payload)
            counts = metrics(server)
        spoken = "(p2," if network == "things-stack" else "(p5,"  # Mosquitto's p2 is MQTT 3.1.1
        assert any(" fewbytes" in line and spoken in line for line in broker.log.open())
    if network == "things-stack":
        (downlink,) = downlink["downlinks"]
        port, reply, device = downlink["f_port"], downlink["frm_payload"], "pump-7"
    else:
        port, reply, device = downlink["fPort"], downlink["data"], downlink["devEui"]
    case.check(b64decode(reply))
    assert port == 2
    assert [(r["device"], r["sequence"], r["label"]) for r in read_results(results)] == [
        (device, 200, str(case.labels[0]))
    ]
    assert counts["fewbytes_requests_total"] == 3
    assert counts["fewbytes_refusals_total/malformed"] == 2


def test_no_downlink_spends_airtime_unless_asked_for(export, tmp_path):
    (stem, up, _), results = TOPICS["chirpstack"], tmp_path / "results.jsonl"
    with mosquitto(tmp_path) as broker, mqtt_device(broker, "#") as network_server:
        options = "--mqtt", broker.url, "--mqtt-format", "chirpstack", "--results", results
        with server_process(export.folder, *options):
            network_server.publish(f"{stem}/{up}", uplink("chirpstack", export.case().packet, 1))
            wait_until(results.read_text)
        network_server.publish("end", b"")
        assert [network_server.receive().topic for _ in range(2)] == [f"{stem}/{up}", "end"]


@pytest.mark.parametrize(
    ("url", "options", "topic"),
    [
        ("mqtt://h", {}, "$share/fewbytes/fewbytes/+/up"),
        ("mqtt://h/a/b", {"group": ""}, "a/b/+/up"),
        ("mqtt://mill@ttn@h", {"format": "things-stack"}, "v3/mill@ttn/devices/+/up"),
        ("mqtt://me@h/mill", {"format": "things-stack"}, "v3/mill/devices/+/up"),
        ("mqtt://h/5e", {"format": "chirpstack", "group": ""}, "application/5e/device/+/event/up"),
    ],
)
def test_subscriptions(url, options, topic):
    assert subscription(Broker(parse_address(url), **options)) == topic


KEYS = st.sampled_from(
    ["deviceInfo", "devEui", "fPort", "data", "end_device_ids", "device_id", "uplink_message"]
)
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(JSON, st.sampled_from(list(NETWORKS)))
def test_any_json_is_an_uplink_or_none(document, network):
    parsed = NETWORKS[network].parse(json.dumps(document).encode())
    assert parsed is None or (parsed.device and isinstance(parsed.packet, bytes))


@pytest.mark.parametrize("message", [b"[" * 100_000, b"\xff", b'{"deviceInfo": {"devEui": 1}}'])
def test_hostile_json_is_none(message):
    assert NETWORKS["chirpstack"].parse(message) is None
