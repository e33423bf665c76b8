"""TLS, tokens and MQTT, against the real server and Mosquitto."""

import os
import queue
from contextlib import ExitStack

import numpy as np
import pytest

from edge_runtime.client import Client
from edge_runtime.endpoint import Endpoint, read_token
from edge_runtime.link import Link
from edge_runtime.mqtt import MqttConnection
from edge_runtime.projector import load_projector
from fewbytes.errors import UserError
from fewbytes.packet import build_packet
from server_runtime.process import server_process
from server_runtime.tokens import issue_token
from tests.edge_runtime.conftest import records
from tests.servers import make_certificates, mosquitto, wait_until


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


def tls_options(certificates):
    keys = ("--cert", certificates.server_cert, "--key", certificates.server_key)
    return ("--listen", "tls://127.0.0.1:0", *keys)


def test_tls_with_a_token(edge, exports, certificates, tmp_path):
    token, results = issue_token(tmp_path / "tokens", "door"), tmp_path / "results.jsonl"
    (tmp_path / "token").write_text(f"\ufeff{token}\r\n\r\n", "utf-8")
    options = (*tls_options(certificates), "--tokens", tmp_path / "tokens", "--results", results)
    with server_process(exports.server, *options) as server:
        plain, url = server.urls
        door = ("--ca-file", certificates.ca, "--device", "door", exports.npy)
        assert edge.labels(url, *door, "--token-file", tmp_path / "token") == exports.labels
        assert "with no token" in edge.error(url, *door)
        edge.env["FEWBYTES_TOKEN"] = token
        assert edge.labels(url, *door) == exports.labels
        assert "refused the token of device 'gate'" in edge.error(url, *door, "--device", "gate")
        assert "is not trusted" in edge.error(url, "--device", "door", exports.npy)
        assert "is not trusted" in edge.error(url, "--device", "door", "--check")
        assert "agree on TLS" in edge.error(url.replace("tls", "tcp"), "--check")
        assert plain.replace("tcp", "tls") in edge.error(
            plain.replace("tcp", "tls"), "--timeout", 0.3, *door
        )
    assert [row["device"] for row in records(results.read_text())] == ["door"] * 2 * len(exports.x)


def test_a_client_certificate(edge, exports, certificates):
    options = (*tls_options(certificates), "--client-ca", certificates.ca)
    with server_process(exports.server, *options) as server:
        url, trust = server.urls[1], ("--ca-file", certificates.ca, exports.npy)
        own = ("--cert-file", certificates.client_cert, "--key-file", certificates.client_key)
        assert edge.labels(url, *trust, *own) == exports.labels
        assert "agree on TLS" in edge.error(url, *trust)
        assert "cannot be loaded" in edge.error(url, *trust, *own[:2])


@pytest.mark.parametrize("content", [b"", b"one\ntwo\n", "token".encode("utf-16")])
def test_a_file_that_is_no_token(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(UserError, match="does not hold a token"):
        read_token(tmp_path / "token")


def test_a_token_is_not_shown():
    assert "hush" not in repr(Endpoint(token="hush"))


def test_mqtt_with_tls_credentials_and_an_access_list(edge, exports, certificates, tmp_path):
    rules = "user hub\ntopic readwrite #\ntopic read $share/#\npattern readwrite barn/%u/#\n"
    (tmp_path / "access").write_text(rules)
    with mosquitto(
        tmp_path / "broker",
        certificates=certificates,
        passwords={"hub": "hub-word", "door": "door-word"},
        settings=[f"acl_file {tmp_path / 'access'}"],
    ) as broker:
        url, door = f"{broker.url}/barn", ("--ca-file", certificates.ca, "--device", "door")
        edge.env["FEWBYTES_TOKEN"] = "door-word"
        assert "No server is listening behind" in edge.error(url, *door, exports.npy)
        options = ("--mqtt", url.replace("://", "://hub@"), "--mqtt-ca", certificates.ca)
        env = {**os.environ, "FEWBYTES_MQTT_PASSWORD": "hub-word"}
        with server_process(exports.server, *options, env=env):
            assert edge.labels(url, *door, exports.npy) == exports.labels
            assert edge.labels(url, *door, "--check") == []
            as_door = url.replace("://", "://door@")
            assert "refused the packet" in edge.error(as_door, *door, "--device=gate", exports.npy)
            assert "is not trusted" in edge.error(url, "--device", "door", exports.npy)
            edge.env["FEWBYTES_TOKEN"] = "wrong"
            assert "refused the connection" in edge.error(url, *door, exports.npy)


def test_mqtt_uses_qos_1_and_takes_only_its_own_replies(exports, tmp_path):
    with (
        mosquitto(tmp_path, settings=["log_type all"]) as broker,
        server_process(exports.server, "--mqtt", broker.url),
        Link(Endpoint(broker.url, "shed/+ #1")) as link,
        Link(Endpoint(broker.url, "shed/+ #1")) as namesake,
    ):
        projector = load_projector(exports.device)
        one, other = Client(projector, link), Client(projector, namesake)
        for index in range(0, 600, 2):  # more packets than the header's byte can count
            for client, row in ((one, index % 450), (other, (index + 1) % 450)):
                assert client.classify(exports.x[row : row + 1]) == [exports.labels[row]]
        published = [line for line in broker.log.read_text().split("\n") if "PUBLISH from" in line]
    assert sum("/up'" in line and " q1," in line for line in published) == 600


def test_mqtt_keeps_to_the_receive_maximum_under_the_given_id(exports, tmp_path):
    class Counting(queue.SimpleQueue):
        """Sees each acknowledgement as it comes from the network."""

        def put(self, event):
            changes.append(-(event[0] == "packet"))
            super().put(event)

    changes, tag = [], load_projector(exports.device).encoder.tag
    with (
        mosquitto(tmp_path, settings=["max_inflight_messages 3"]) as broker,
        server_process(exports.server, "--mqtt", broker.url),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(queue, "SimpleQueue", Counting)
        connection = MqttConnection(Endpoint(broker.url, "shed", mqtt_client_id="thing-7"))
        publish = connection._client.publish

        def counted(*arguments, **options):
            changes.append(1)
            publish(*arguments, **options)

        connection._client.publish = counted
        packets = {n: build_packet(tag, n, bytes(6)) for n in range(64)}
        replies = dict(connection.exchange(packets, {}))
        connection.close()
        assert " as thing-7 " in broker.log.read_text()
    assert len(replies) == 64 and np.cumsum(changes).max() <= 3


@pytest.mark.parametrize("victim", ["broker", "server"])
def test_mqtt_outlives_a_restart(edge, exports, tmp_path, victim):
    results, frames = tmp_path / "results.jsonl", np.tile(exports.x, (5, 1, 1)).tobytes()
    with ExitStack() as running:
        broker = running.enter_context(mosquitto(tmp_path / "broker"))
        options = (exports.server, "--mqtt", broker.url, "--results", results)
        server = running.enter_context(server_process(*options))
        process = running.enter_context(edge.running(broker.url, "--timeout", 1, "-"))
        process.stdin.write(exports.x.tobytes())
        wait_until(edge.out.read_text)
        (broker if victim == "broker" else server).process.kill()
        process.stdin.write(frames)
        wait_until(lambda: "Trying again" in edge.log.read_text())
        running.enter_context(
            mosquitto(tmp_path / "again", port=broker.port)
            if victim == "broker"
            else server_process(*options)
        )
        process.communicate(timeout=60)
    assert edge.out.read_text().split() == exports.labels * 6
    distinct = {(r["sequence"], r["sample"], r["label"]) for r in records(results.read_text())}
    assert [label for *_, label in sorted(distinct)] == exports.labels * 6
