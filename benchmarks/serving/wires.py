"""HTTP and gRPC, as bare as the fewbytes frames in the same load generator.

Requests are encoded beforehand and replies are only cut apart. The peers' own client libraries
would cost more than their servers do, and the race would measure those.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from struct import pack

from fewbytes.packet import ANSWER, build_packet, frame
from server_runtime.benchmark.load import Wire

_CONTENT_LENGTH = re.compile(rb"(?i)content-length: (\d+)")
_DATA, _HEADERS, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 4, 6, 8
_ACK, _END_HEADERS = 1, 4


def _body_span(stream: bytes) -> tuple[int, int]:
    """Where the first response's body begins and ends; zeros until all of it is there."""
    body = stream.find(b"\r\n\r\n") + 4
    # Triton's Inference-Header-Content-Length would match too, so take the greatest.
    end = body + max(map(int, _CONTENT_LENGTH.findall(stream, 0, body)), default=0)
    return (0, 0) if body < 4 or end > len(stream) else (body, end)


class Http:
    """HTTP/1.1. The answer ends the body."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._good_head = b""  # the last one, which spares parsing the next

    def replies(self, stream: bytes) -> tuple[list[bytes], int]:
        if self._good_head and stream[: -ANSWER.itemsize] == self._good_head:
            return [stream[-ANSWER.itemsize :]], len(stream)
        if not (end := _body_span(stream)[1]):
            return [], 0
        if stream[9:12] != b"200":
            return [b""], end
        self._good_head = stream[: end - ANSWER.itemsize]
        return [stream[end - ANSWER.itemsize : end]], end


class JsonHttp:
    """The fewbytes server's HTTP, for a fleet whose classes are named by their numbers."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        pass

    def replies(self, stream: bytes) -> tuple[list[bytes], int]:
        return _json_replies(stream)


@lru_cache(1 << 12)  # which spares parsing, as Http's last good head does
def _json_replies(stream: bytes) -> tuple[list[bytes], int]:
    body, end = _body_span(stream)
    return [_json_answer(stream[body:end])] if end else [], end


@cache
def _json_answer(body: bytes) -> bytes:
    """Empty for a refusal."""
    results = json.loads(body).get("results", ())
    return b"".join(pack(">HB", int(r["nearest"]), round(255 * r["confidence"])) for r in results)


def _http2(kind: int, flags: int, stream: int, body: bytes) -> bytes:
    return len(body).to_bytes(3) + bytes((kind, flags)) + stream.to_bytes(4) + body


class GrpcStream:
    """One ModelStreamInfer call for the connection's life. The answer ends each message."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        headers = {
            b":method": b"POST",
            b":scheme": b"http",
            b":path": b"/inference.GRPCInferenceService/ModelStreamInfer",
            b":authority": b"localhost",
            b"content-type": b"application/grpc",
            b"te": b"trailers",
        }
        literals = b"".join(b"\0" + frame(name) + frame(value) for name, value in headers.items())
        window = (1 << 30).to_bytes(4)
        write(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _http2(_SETTINGS, 0, 0, b"\0\4" + window)
            + _http2(_WINDOW_UPDATE, 0, 0, window)
            + _http2(_HEADERS, _END_HEADERS, 1, literals)
        )

    def replies(self, stream: bytes) -> tuple[list[bytes], int]:
        replies, used = [], 0
        while (end := used + 9 + int.from_bytes(stream[used : used + 3])) <= len(stream):
            kind, flags = stream[used + 3 : used + 5]
            if kind == _DATA:
                replies.append(stream[end - ANSWER.itemsize : end])
            elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                self._write(_http2(kind, _ACK, 0, stream[used + 9 : end] if kind == _PING else b""))
            used = end
        return replies, used


def _post(path: str, headers: str = "") -> Callable[[bytes], bytes]:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: ".encode()
    return lambda payload: head + b"%d\r\n\r\n" % len(payload) + payload


def _infer_request(payload: bytes) -> bytes:
    def field(number: int, value: bytes) -> bytes:
        return bytes((number << 3 | 2,)) + frame(value)  # Protocol Buffers has LEB128 lengths too

    tensor = field(1, b"x") + field(2, b"UINT8") + field(3, bytes((1, len(payload))))
    message = field(1, b"race") + field(5, tensor) + field(7, payload)
    return _http2(_DATA, 0, 1, b"\0" + len(message).to_bytes(4) + message)


@dataclass(frozen=True)
class PeerProtocol:
    name: str
    request: Callable[[bytes], bytes]  # from one payload
    wire: Callable[[Callable[[bytes], None]], Wire]


def fewbytes_http(tag: int) -> PeerProtocol:
    post = _post("/classify")
    return PeerProtocol("HTTP, JSON", lambda body: post(build_packet(tag, 0, body)), JsonHttp)


MOSEC_HTTP = PeerProtocol("HTTP, raw bytes", _post("/inference"), Http)
TRITON_HTTP = PeerProtocol(
    "HTTP, raw binary",
    _post("/v2/models/race/infer", "Inference-Header-Content-Length: 0\r\n"),
    Http,
)
TRITON_GRPC = PeerProtocol("gRPC stream", _infer_request, GrpcStream)
