import json
import socket
from base64 import encodebytes
from contextlib import ExitStack
from http.client import parse_headers

import numpy as np
import pytest

from fewbytes.packet import build_packet
from server_runtime.process import server_process
from tests.server_runtime.devices import HTTP, Device, http, metrics


def test_a_packet_is_classified_raw_in_hex_or_in_base64(export, server):
    case, url = export.case(12, samples=3), f"{server.urls[1]}/classify"
    status, body = http(url, case.packet)
    assert (status, body["profile"], body["sequence"]) == (200, "d6", 12)
    assert [result["label"] for result in body["results"]] == list(map(str, case.labels))
    assert all(0.1 <= result["confidence"] <= 1 for result in body["results"])
    assert http(f"{url}?encoding=hex", f"{case.packet.hex(' ')}\r\n".encode()) == (200, body)
    assert http(f"{url}?encoding=base64", encodebytes(case.packet)) == (200, body)


@pytest.mark.parametrize(
    ("query", "body", "code", "status"),
    [
        ("", b"", 400, "malformed"),
        ("", b"no such tag", 404, "unknown_tag"),
        ("", bytes(70_000), 413, "too_large"),
        ("", bytes(200_000), 413, "too_large"),
        ("?encoding=hex", b"\xff", 400, "malformed"),
        ("?encoding=base64", b"abcd*efgh", 400, "malformed"),
        ("?encoding=octal", b"1234567", 400, "malformed"),
        ("?device=%0A", b"abcdef", 400, "malformed"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_refusals_name_their_cause(server, query, body, code, status):
    got, answer = http(f"{server.urls[1]}/classify{query}", body)
    assert (got, answer["status"]) == (code, status)
    assert answer["error"].endswith(".") and "results" not in answer


def test_profiles_and_health(export, server):
    listed = http(f"{server.urls[1]}/profiles")[1]["profiles"]
    assert {p["name"]: (int(p["tag"], 16), p["payload_bytes"]) for p in listed} == {
        p.name: (p.encoder.tag, p.encoder.payload_bytes) for p in export.fleet.profiles
    }
    assert http(f"{server.urls[1]}/health") == (200, {"status": "ok"})


@pytest.mark.parametrize("headers", [{"Origin": "https://example.com"}, {"Host": "example.com"}])
def test_a_web_page_cannot_use_a_server_on_loopback(export, server, headers):
    assert http(f"{server.urls[1]}/classify", export.case().packet, headers)[0] == 401


def test_a_packet_sent_to_the_wrong_port_harms_nothing(export, server):
    with Device(server.urls[1]) as device:
        device.send(export.case().packet)
        assert b"400" in device.socket.recv(100)
    assert http(f"{server.urls[1]}/health")[0] == 200


def post(packet, query="", headers="", version="1.1"):
    head = f"POST /classify{query} HTTP/{version}\r\nHost: localhost\r\n{headers}"
    return f"{head}Content-Length: {len(packet)}\r\n\r\n".encode() + packet


def responses(device):
    """Each one's status and body, until the server closes the connection."""
    with device.socket.makefile("rb") as stream:
        while line := stream.readline():
            size = int(parse_headers(stream).get("Content-Length", 0))
            yield int(line.split()[1]), json.loads(stream.read(size) or "{}")


def labels(body):
    return [int(result["label"]) for result in body["results"]]


def test_a_pipeline_of_all_kinds_of_request_is_answered_in_order(export, server):
    cases = [export.case(n, 1 + n % 3) for n in range(200)]
    packet, offer = cases[7].packet, "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in packet) + b"0\r\nOrigin: late\r\n\r\n"
    others = [
        (b"GET /health HTTP/1.1\r\n\r\n", 200),
        (b"GET /classify HTTP/1.1\r\n\r\n", 405),
        (b"GET /nothing HTTP/1.1\r\n\r\n", 404),
        (post(packet, headers="Origin: http://example.com\r\n"), 401),
        (post(packet, "?encoding=hex"), 400),
        (post(packet, headers=offer), 200),
        (post(packet, headers="Connection: keep-alive\r\n", version="1.0"), 200),
        (b"POST /classify HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks, 200),
    ]
    stream = b"".join(post(case.packet) + others[n % 8][0] for n, case in enumerate(cases))
    with Device(server.urls[1]) as device:
        device.socket.sendall(stream)
        device.socket.shutdown(socket.SHUT_WR)
        got = list(responses(device))
    assert [labels(body) for _, body in got[::2]] == [case.labels for case in cases]
    assert [status for status, _ in got[1::2]] == [status for _, status in others] * 25
    assert [labels(body) for _, body in got[11:16:2]] == [cases[7].labels] * 3


def test_a_request_may_come_a_byte_at_a_time_and_wait_for_leave(export, server):
    case = export.case()
    request = post(case.packet, headers="Expect: 100-continue\r\n", version="1.0")
    with Device(server.urls[1]) as device, Device(server.url) as other:
        device.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        got = responses(device)
        for place, byte in enumerate(request):
            if place == len(request) - len(case.packet):
                assert next(got)[0] == 100
            device.socket.send(bytes([byte]))
            other.ask(b"")  # so the byte has been read on its own
        assert [labels(body) for _, body in got] == [case.labels]


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        (b"GET /" + b"x" * 50_000, 413),
        (b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 9000, 413),
        (post(bytes(3_000_000)), 413),
        (post(b"ab", headers="Transfer-Encoding: chunked\r\n"), 400),
        (b"CONNECT localhost:80 HTTP/1.1\r\n\r\n", 400),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_unreadable_request_is_refused_in_its_turn_and_is_the_last(
    export, server, request_, code
):
    good = post(export.case().packet)
    with Device(server.urls[1]) as device:
        device.socket.sendall(good + request_ + good)
        assert [status for status, _ in responses(device)] == [200, code]


def test_head_has_no_body_and_the_least_used_connections_are_closed(server):
    with ExitStack() as stack:
        first, *_, last = [stack.enter_context(Device(server.urls[1])) for _ in range(257)]
        assert first.receive() is None
        last.socket.sendall(b"HEAD /health HTTP/1.0\r\n\r\n")
        head = b"".join(iter(lambda: last.socket.recv(999), b""))
    assert head.startswith(b"HTTP/1.1 200") and head.endswith(b"\r\n\r\n")


def test_metrics_count_what_happened(export):
    tag = export.fleet.profile("d4").encoder.tag
    payloads = np.array([[0, 255, 7, 7], [7, 7, 7, 255]] * 700, np.uint8).tobytes()
    with server_process(export.folder, *HTTP) as server, Device(server.url) as device:
        for packet in (build_packet(tag, 0, payloads), build_packet(tag, 1, payloads[:4])):
            device.ask(packet)
        device.ask(b"no such tag")
        counts = metrics(server)
    expected = {
        "requests_total": 3,
        "refusals_total/unknown_tag": 1,
        "refusals_total/malformed": 0,
        "batch_samples_sum": 1401,
        "batch_samples_bucket/1.0": 1,
        "batch_samples_bucket/+Inf": 2,
        "latency_seconds_count": 3,
        f"samples_total/d4/{tag:06x}": 1401,
        f"values_total/d4/{tag:06x}": 4 * 1401,
        f"clipped_values_total/d4/{tag:06x}": 3 * 700 + 2,
        "connections": 1,
    }
    assert {name: counts[f"fewbytes_{name}"] for name in expected} == expected
