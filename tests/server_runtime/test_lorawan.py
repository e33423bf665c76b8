import json
import re
import signal
import socket
from base64 import b64decode, b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.address import parse_address
from server_runtime.process import server_process
from server_runtime.settings import Broker
from server_runtime.transports.lorawan import NETWORKS
from server_runtime.transports.mqtt import session, subscription
from tests.server_runtime.devices import HTTP, full_disk, metrics, mqtt_device, read_results
from tests.servers import mosquitto, wait_until

EUI, TIME = "70b3d57ed0001a2b", "2026-03-01T12:00:00.123456789Z"
TOPICS = {
    "things-stack": ("v3/mill@ttn/devices/pump-7", "up", "down/push"),
    "chirpstack": (f"application/5e1f/device/{EUI}", "event/up", "command/down"),
}


def uplink(network, packet=b"", port=0, counter=70_003):
    """As the network writes it: with no field that is zero or empty."""
    data, gateways = b64encode(packet).decode(), [{"rssi": -110, "snr": 9}, {"rssi": -90}, {}]
    if network == "chirpstack":
        device = {"applicationId": "5e1f", "deviceName": "Pump 7", "devEui": EUI}
        fields = {"deviceInfo": device, "fCnt": counter, "fPort": port, "data": data}
        fields |= {"time": TIME, "rxInfo": gateways}
        return json.dumps({name: value for name, value in fields.items() if value})
    ids = {"device_id": "pump-7", "application_ids": {"application_id": "mill"}, "dev_eui": EUI}
    fields = {"f_cnt": counter, "f_port": port, "frm_payload": data}
    fields |= {"received_at": TIME, "rx_metadata": gateways}
    message = {name: value for name, value in fields.items() if value}
    return json.dumps({"end_device_ids": ids, "uplink_message": message})


class Site:
    """A network server that numbers its uplinks, and servers that record them in one file."""

    def __init__(self, export, broker, client, network, results):
        self.client, self.network, self.results, self.sent = client, network, results, 0
        self.packet, self.folder = export.case().packet, export.folder
        self.options = "--mqtt", broker.url, "--mqtt-format", network, "--results", results, *HTTP

    def server(self, *options):
        return server_process(self.folder, *self.options, *options)

    def send(self, count, qos=1):
        stem, up, _ = TOPICS[self.network]
        for counter in range(self.sent, self.sent + count):
            message = uplink(self.network, self.packet, 1, counter)
            self.client.publish(f"{stem}/{up}", message, qos=qos).wait_for_publish(30)
        self.sent += count

    def wait_until_each_is_recorded_once(self):
        wait_until(lambda: self.results.read_text().count("\n") >= self.sent)
        assert sorted(r["sequence"] for r in read_results(self.results)) == list(range(self.sent))


@pytest.fixture
def site(request, export, tmp_path):
    with mosquitto(tmp_path) as broker, mqtt_device(broker, "nothing") as client:
        network = getattr(request, "param", "chirpstack")
        yield Site(export, broker, client, network, tmp_path / "results.jsonl")


def wait_for_refusals(server, count):
    wait_until(lambda: metrics(server)["fewbytes_refusals_total/overloaded"] >= count)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_broker_keeps_what_is_not_recorded_for_the_next_start(site, ending):
    with site.server() as server:
        site.send(300)
        wait_until(lambda: metrics(server)["fewbytes_requests_total"] == 300)
        with full_disk(server):
            site.send(20)
            wait_for_refusals(server, 20)
            server.process.send_signal(ending)
            server.process.wait(30)
    site.send(20)
    with site.server():
        site.wait_until_each_is_recorded_once()


@pytest.mark.parametrize("site", NETWORKS, indirect=True)
def test_uplinks_outlast_a_full_disk_even_at_qos_0(site):
    with site.server() as server:
        site.send(1, qos=0)
        site.wait_until_each_is_recorded_once()
        assert ("set qos=1" in server.log.read_text()) == (site.network == "chirpstack")
        with full_disk(server):
            site.send(20, qos=0)
            wait_for_refusals(server, 40)
        site.wait_until_each_is_recorded_once()


@pytest.mark.parametrize("site", ["things-stack"], indirect=True)
def test_a_server_that_stops_with_the_only_copy_says_so(site):
    with site.server() as server:
        site.results.unlink()
        site.results.mkdir()
        site.send(3)
        wait_for_refusals(server, 3)
        server.process.terminate()
        server.process.wait(30)
        assert "3 uplinks are lost" in server.log.read_text()


def test_a_replica_is_retired_by_a_last_run_with_no_expiry(site):
    with site.server() as staying:
        with site.server("--mqtt-client-id", "second"):
            pass
        site.send(20)
        with site.server("--mqtt-client-id", "second", "--mqtt-session-expiry", "0"):
            site.wait_until_each_is_recorded_once()
        site.send(20)
        site.wait_until_each_is_recorded_once()
        assert metrics(staying)["fewbytes_requests_total"] >= 20


def test_two_servers_of_one_id_lose_nothing_and_say_what_is_wrong(site):
    with site.server() as first, site.server():
        site.send(100)
        wait_until(lambda: "give each its own --mqtt-client-id" in first.log.read_text())
        lines = site.results.read_text
        wait_until(lambda: len(set(re.findall(r'"sequence":(\d+),', lines()))) == 100)


def test_a_default_id_names_the_group_and_not_the_machine(monkeypatch, tmp_path):
    def client_id(host, **options):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        broker = Broker(parse_address("mqtt://h"), **{"format": "chirpstack"} | options)
        return session(broker, tmp_path / host).client_id

    assert client_id("a") == client_id("b") != client_id("a", group="other")
    assert client_id("a", group="") == client_id("a", group="") != client_id("b", group="")
    assert client_id("a", format="fewbytes") != client_id("a", format="fewbytes")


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
    (result,) = read_results(results)
    keys = "device", "sequence", "label", "network_time", "rssi_dbm", "snr_db"
    assert [result[key] for key in keys] == [device, 70_003, str(case.labels[0]), TIME, -90, 0]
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


SIGNAL = JSON | st.floats() | st.booleans()


@given(JSON, JSON | st.lists(st.fixed_dictionaries({"rssi": SIGNAL, "snr": SIGNAL}), max_size=2))
def test_odd_metadata_costs_no_uplink_and_breaks_no_line(time, gateways):
    message = json.loads(uplink("chirpstack", b"packet", 1)) | {"time": time, "rxInfo": gateways}
    members = NETWORKS["chirpstack"].parse(json.dumps(message).encode()).members
    parsed = json.loads(f"{{{members[1:]}}}", parse_constant=pytest.fail)
    assert list(parsed) == ["network_time", "rssi_dbm", "snr_db"] and members.isprintable()


@pytest.mark.parametrize("message", [b"[" * 100_000, b"\xff", b'{"deviceInfo": {"devEui": 1}}'])
def test_hostile_json_is_none(message):
    assert NETWORKS["chirpstack"].parse(message) is None
