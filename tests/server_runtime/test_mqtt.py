import json
import os
import queue
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import mqtt5
import pytest

from fewbytes.address import parse_address
from fewbytes.errors import UserError
from fewbytes.packet import Status, parse_reply
from server_runtime.process import server_process
from tests.server_runtime.devices import (
    HTTP,
    Device,
    client_tls,
    full_disk,
    http,
    metrics,
    mqtt_device,
    read_results,
)
from tests.servers import mosquitto, wait_until

UP, DOWN = "fewbytes/pump/up", "fewbytes/pump/down"


@pytest.fixture
def broker(tmp_path):
    with mosquitto(tmp_path / "broker") as running:
        yield running


def echoed(message):
    return int(dict(message.properties.UserProperty)["sequence"])


def test_replies_and_results_keep_odd_names_and_whole_sequence_numbers(export, broker, tmp_path):
    url, name, results = f"{broker.url}/plant/3", 'a/+#"é', tmp_path / "results.jsonl"
    address, case = parse_address(url), export.case(2**50 + 7, samples=3, profile="d16b3")
    options = "--mqtt", url, "--results", results, "--mqtt-results-topic", "labels"
    with (
        server_process(export.folder, *options),
        mqtt_device(broker, address.down_topic(name)) as device,
        mqtt_device(broker, "labels") as reader,
    ):
        device.publish(address.up_topic(name), case.packet, 2**50 + 7)
        reply = device.receive()
        published = [json.loads(reader.receive().payload) for _ in range(3)]
    case.check(reply.payload)
    assert (reply.qos, echoed(reply)) == (1, 2**50 + 7)
    assert published == read_results(results)
    assert [(r["device"], r["sequence"], r["sample"], r["label"]) for r in published] == [
        (name, 2**50 + 7, sample, str(label)) for sample, label in enumerate(case.labels)
    ]


def test_bad_messages_are_refused_and_the_next_is_answered(export, broker):
    case = export.case(9)
    with (
        server_process(export.folder, "--mqtt", broker.url),
        mqtt_device(broker, "fewbytes/+/down") as device,
    ):
        for packet, status in [
            (b"", Status.MALFORMED),
            (case.packet[:-1], Status.MALFORMED),
            (b"\0\0\0\0{}", Status.UNKNOWN_TAG),
            (case.packet + bytes(66_000), Status.TOO_LARGE),
        ]:
            device.publish(UP, packet)
            assert parse_reply(device.receive().payload).status is status
        device.publish("fewbytes/%0A/up", export.case(1).packet)
        for sequence in ("-1", "²", "9" * 5000, None):
            device.publish(UP, case.packet, sequence)
            case.check(device.receive().payload)


@pytest.mark.parametrize("qos", [0, 1])
def test_a_burst_is_batched_and_each_packet_answered_once(export, tmp_path, qos):
    cases = [export.case(sequence) for sequence in range(256)]
    with (
        mosquitto(tmp_path, settings=["max_queued_messages 0"]) as broker,
        server_process(export.folder, "--mqtt", broker.url, *HTTP) as server,
        mqtt_device(broker, DOWN) as device,
    ):
        server.process.send_signal(signal.SIGSTOP)
        sent = [device.publish(UP, cases[n % 256].packet, n, qos=qos) for n in range(2500)]
        sent[-1].wait_for_publish(30)
        server.process.send_signal(signal.SIGCONT)
        replies = {echoed(reply): reply.payload for reply in (device.receive() for _ in sent)}
        assert metrics(server)["fewbytes_batch_samples_count"] < 1250
    for number in range(2500):
        cases[number % 256].check(replies[number])


def test_tls_with_a_password_and_a_client_certificate(export, certificates, tmp_path):
    accounts, settings = {"server": "s3 cret", "pump": "word"}, ["require_certificate true"]
    (password := tmp_path / "password").write_bytes(b"\xef\xbb\xbfs3 cret\r\n")
    with mosquitto(
        tmp_path, certificates=certificates, passwords=accounts, settings=settings
    ) as broker:
        url = ["--mqtt", broker.url.replace("//", "//server@")]
        trust = ["--mqtt-ca", certificates.ca]
        identity = ["--mqtt-cert", certificates.client_cert, "--mqtt-key", certificates.client_key]
        for options, cause in [
            (identity, "not trusted.*--mqtt-ca"),
            (trust, "hung up|No broker answers"),
            (trust + identity, "refused the connection.*password"),
        ]:
            with (
                pytest.raises(UserError, match=cause),
                server_process(export.folder, *url, *options),
            ):
                pass
        tls, case = client_tls(certificates, identify=True), export.case(3, samples=4000)
        for options, env in [
            (["--mqtt-password-file", password], None),
            ([], os.environ | {"FEWBYTES_MQTT_PASSWORD": "s3 cret"}),
        ]:
            with (
                server_process(export.folder, *url, *trust, *identity, *options, env=env) as server,
                mqtt_device(broker, DOWN, tls=tls, account=("pump", "word")) as device,
            ):
                device.publish(UP, case.packet)
                case.check(device.receive().payload)
                assert "s3 cret" not in server.log.read_text()


def test_a_lost_broker_shows_in_health_loses_no_result_and_is_found_again(export, broker, tmp_path):
    options, case = ("--mqtt", broker.url, "--mqtt-results-topic", "labels", *HTTP), export.case()
    with server_process(export.folder, *options) as server, Device(server.url) as direct:
        health = f"{server.urls[1]}/health"
        broker.process.kill()
        wait_until(lambda: http(health) == (503, {"status": "failing", "faults": ["broker"]}))
        assert direct.status(case.packet) is Status.OVERLOADED
        with (
            pytest.raises(UserError, match="No broker answers"),
            server_process(export.folder, "--mqtt", broker.url),
        ):
            pass
        with mosquitto(tmp_path / "again", port=broker.port), mqtt_device(broker, DOWN) as device:
            wait_until(lambda: direct.status(case.packet) is Status.OK)
            device.publish(UP, case.packet)
            case.check(device.receive().payload)


def test_results_that_the_broker_refuses_are_not_acknowledged(export, tmp_path):
    (rules := tmp_path / "acl").write_text("topic readwrite fewbytes/#\n")
    case, results = export.case(5, samples=3), tmp_path / "results.jsonl"
    with mosquitto(tmp_path, settings=[f"acl_file {rules}"]) as broker:
        options = "--mqtt", broker.url, "--mqtt-results-topic", "labels", "--results", results
        with (
            server_process(export.folder, *options, *HTTP) as server,
            mqtt_device(broker, DOWN) as device,
        ):
            device.publish(UP, case.packet)
            assert device.receive().payload == bytes([Status.OVERLOADED, 5])
            assert http(f"{server.urls[1]}/classify", case.packet)[0] == 503
            assert http(f"{server.urls[1]}/health")[0] == 503
            assert "refuses messages to 'labels'" in server.log.read_text()
    assert not results.read_text()


def test_a_stalled_broker_means_send_again_even_while_the_server_stops(export, broker):
    options, case = ("--mqtt", broker.url, "--mqtt-results-topic", "labels"), export.case(0, 50)
    with (
        server_process(export.folder, *options, *HTTP) as staying,
        server_process(export.folder, *options, *HTTP) as stopping,
        Device(staying.url) as first,
        Device(stopping.url) as second,
    ):
        broker.process.send_signal(signal.SIGSTOP)
        second.send(case.packet)
        wait_until(lambda: metrics(stopping)["fewbytes_batch_samples_count"])
        stopping.process.terminate()
        assert first.ask(case.packet) == second.receive() == bytes([Status.OVERLOADED, 0])
        assert http(f"{staying.urls[1]}/health")[1]["faults"] == ["broker", "batches"]
        assert stopping.process.wait(30) == 0
        broker.process.send_signal(signal.SIGCONT)
        wait_until(lambda: first.status(case.packet) is Status.OK)


def test_a_full_disk_does_not_send_every_repeat_to_the_topic(export, broker, tmp_path):
    options = "--mqtt", broker.url, "--mqtt-results-topic", "labels", "--results", tmp_path / "r"
    with (
        server_process(export.folder, *options) as server,
        Device(server.url) as direct,
        mqtt_device(broker, "labels") as reader,
    ):
        with full_disk(server):
            for _ in range(3):
                assert direct.status(export.case(1).packet) is Status.OVERLOADED
        assert direct.status(export.case(2).packet) is Status.OK
        assert [json.loads(reader.receive().payload)["sequence"] for _ in range(2)] == [1, 2]


def test_the_brokers_receive_maximum_is_kept_and_it_gets_the_client_id(export):
    """Mosquitto acknowledges too soon to count what is in flight, so this broker is played here."""
    case = export.case(0, samples=30)

    def play(listener):
        connection = listener.accept()[0]
        with connection, connection.makefile("rb", buffering=0) as stream:

            def read():
                kind, size = stream.read(2)
                size = size if size < 0x80 else size & 0x7F | stream.read(1)[0] << 7
                return kind >> 4, stream.read(size)

            connection.settimeout(30)
            assert b"hub-1" in read()[1]
            connection.sendall(b"\x20\x06\0\0\x03\x21\0\x0a")  # CONNACK, Receive Maximum 10
            connection.sendall(b"\x90\x04" + read()[1][:2] + b"\0\x01")  # SUBACK
            for _ in range(3):
                published = [read() for _ in range(10)]
                assert {kind for kind, _ in published} == {3}
                connection.settimeout(0.1)
                with pytest.raises(TimeoutError):
                    connection.recv(1, socket.MSG_PEEK)
                connection.settimeout(30)
                connection.sendall(b"".join(b"\x40\x02" + body[3:5] for _, body in published))
            read()  # the server's leave

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        played, url = pool.submit(play, listener), f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
        options = "--mqtt", url, "--mqtt-results-topic", "r", "--mqtt-client-id", "hub-1"
        with server_process(export.folder, *options) as server, Device(server.url) as direct:
            case.check(direct.ask(case.packet))
        played.result()


def test_a_broker_that_ignores_a_ping_is_left(export):
    def play(listener):
        with listener.accept()[0] as connection:
            connection.settimeout(30)
            connection.recv(999)
            connection.sendall(mqtt5.ConnAckPacket(server_keep_alive=1).write())
            number = mqtt5.read(memoryview(connection.recv(999)))[0].packet_id
            granted = mqtt5.SubAckReasonCode.GRANTED_QOS_AT_LEAST_ONCE
            connection.sendall(mqtt5.SubAckPacket(number, [granted]).write())
            return connection.recv(999), connection.recv(999)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        played, url = pool.submit(play, listener), f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
        with server_process(export.folder, "--mqtt", url):
            assert played.result() == (mqtt5.PingReqPacket().write(), b"")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_two_replicas_share_the_load_and_one_carries_on(export, broker, ending):
    cases = [export.case(sequence) for sequence in range(200)]
    with (
        server_process(export.folder, "--mqtt", broker.url, *HTTP) as first,
        server_process(export.folder, "--mqtt", broker.url, *HTTP) as second,
        mqtt_device(broker, DOWN) as device,
    ):
        for case in cases[:40]:
            device.publish(UP, case.packet)
            case.check(device.receive().payload)
        shares = [metrics(server)["fewbytes_requests_total"] for server in (first, second)]
        assert sum(shares) == 40 and min(shares) >= 10

        first.process.send_signal(signal.SIGSTOP)  # so that it ends with packets in hand
        unanswered, resent = dict(enumerate(cases)), 0
        for number, case in unanswered.items():
            device.publish(UP, case.packet, number).wait_for_publish(30)
        first.process.send_signal(ending)
        first.process.send_signal(signal.SIGCONT)
        first.process.wait(30)
        while unanswered:
            try:
                reply = device.receive(1 if ending == signal.SIGKILL else 30)
            except queue.Empty:
                resent += len(unanswered)
                assert resent < 2000
                for number, case in unanswered.items():
                    device.publish(UP, case.packet, number)
            else:
                unanswered.pop(echoed(reply), None)
                cases[echoed(reply)].check(reply.payload)
    assert bool(resent) == (ending == signal.SIGKILL)
