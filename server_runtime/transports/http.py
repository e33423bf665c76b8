"""HTTP/1.1 connections, parsed by llhttp. api.py says what their requests mean.

A connection has one request in hand at a time, and reads no more until it has answered that.
"""

import asyncio
from collections import deque
from email.utils import formatdate
from http import HTTPStatus
from time import monotonic, time
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from fewbytes.packet import MAX_PACKET_BYTES, Status
from server_runtime.access import certified_name
from server_runtime.batch import Batch, Labels
from server_runtime.page.site import Response
from server_runtime.transports.api import JSON, Api, Head, Upload, answer_text, refusal
from server_runtime.transports.tcp import GREETING_TIMEOUT_S, Stream

MAX_CONNECTIONS = 256
MAX_HEAD_BYTES = 32 << 10
MAX_BODY_BYTES = 3 * MAX_PACKET_BYTES  # room for hex with spaces
_SLICE_BYTES = 4096  # parsed at a time, so that limits hold however much has come
_IDLE_S = 75
_KEEP, _KEEP_OLD, _CLOSE = "", "Connection: keep-alive\r\n", "Connection: close\r\n"


class HttpConnections:
    def __init__(self, api: Api, idle_timeout_s: float) -> None:
        self.api, self.open = api, set[HttpConnection]()
        self.date = formatdate(usegmt=True)
        self._idle_s = min(_IDLE_S, idle_timeout_s)

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            now, self.date = monotonic(), formatdate(usegmt=True)
            for rank, each in enumerate(sorted(self.open, key=lambda each: -each.active)):
                if rank >= MAX_CONNECTIONS or now - each.active > self._idle_s:
                    each.transport.abort()
                elif now - each.active > GREETING_TIMEOUT_S:
                    each.time_out()


class HttpConnection(Stream):
    stamp, labels = None, Labels.ANY

    def __init__(self, connections: HttpConnections) -> None:
        super().__init__()
        self._all, self._api = connections, connections.api
        # The request that is being parsed; the parser fills these lists itself.
        self._url, self._body, self._headers = list[bytes](), list[bytes](), list[bytes]()
        self.on_url, self.on_body = self._url.append, self._body.append
        self._parser = HttpRequestParser(self)
        self._parsed_bytes, self._has_head, self._owes_continue = 0, False, False
        self._head, self._raw_head, self._ending = Head("", "", {}), list[bytes](), _KEEP
        self._requests: deque[tuple[Head, bytes, str]] = deque()  # the first may be in hand
        self._unread = self._packet = b""
        self._upload: Upload | None = None  # the last one that was admitted
        self._fault: Response | None = None  # the last response, to a stream that is unreadable
        self._task: asyncio.Future[None] | None = None
        self._is_busy = self._is_lingering = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._certified = certified_name(transport.get_extra_info("peercert"))
        self._host = (transport.get_extra_info("peername") or ("",))[0]
        self._all.open.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.open.discard(self)
        self._unread = b""

    def data_received(self, data: bytes) -> None:
        if not self._fault:
            self._unread += data
            self._proceed()

    def time_out(self) -> None:
        """Give up on a body that is slow, and on a sender that goes on after its refusal."""
        if self._is_lingering:
            self.transport.abort()
        elif self._has_head and not (self._is_busy or self._is_blocked or self._fault):
            self._fail(Status.MALFORMED, "The body is cut short.")
            self._proceed()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers += name, value

    def on_headers_complete(self) -> None:
        parser, self._has_head, self.active = self._parser, True, monotonic()
        raw = [parser.get_method(), b"".join(self._url), *self._headers]
        if raw != self._raw_head:  # a device's requests are mostly alike
            method, url, *texts = (part.decode(errors="surrogateescape") for part in raw)
            headers = dict(
                zip(map(str.lower, texts[::2]), map(str.strip, texts[1::2]), strict=True)
            )
            self._raw_head, self._head = raw, Head(method, url, headers)
            self._ending = _KEEP_OLD if "connection" in headers else _KEEP  # HTTP/1.0 waits for it
        if not parser.should_keep_alive():
            self._ending = _CLOSE
        self._owes_continue = "expect" in self._head.headers

    def on_message_complete(self) -> None:
        if not self._parser.should_upgrade():
            self._requests.append((self._head, b"".join(self._body), self._ending))
        del self._url[:], self._body[:], self._headers[:]
        self._parsed_bytes, self._has_head, self._owes_continue = 0, False, False

    def _parse(self) -> None:
        data, self._unread = self._unread[:_SLICE_BYTES], self._unread[_SLICE_BYTES:]
        self._parsed_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            self._fail(Status.MALFORMED, "The request is not HTTP/1.1; check the URL and the port.")
        if self._parsed_bytes > MAX_HEAD_BYTES + self._has_head * MAX_BODY_BYTES:
            too_long = f"The request's headers exceed {MAX_HEAD_BYTES} bytes."
            self._fail(Status.TOO_LARGE, None if self._has_head else too_long)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java and curl offer HTTP/2, upon which the parser skips the body. So parse it again."""
        method, url, headers = self._head
        if "upgrade" not in headers:
            self._fail(Status.MALFORMED, "This server is no proxy.")
            return
        lines = [f"{name}: {value}" for name, value in headers.items() if name != "upgrade"]
        head = "\r\n".join([f"{method} {url} HTTP/1.1", *lines, "", ""])
        self._parser = HttpRequestParser(self)
        self._unread = head.encode(errors="surrogateescape") + rest + self._unread

    def _fail(self, status: Status, explanation: str | None) -> None:
        self._fault, self._unread = self._api.refuse(status, explanation), b""
        del self._url[:], self._body[:], self._headers[:]

    def _proceed(self) -> None:
        transport = self.transport
        if transport.is_closing():
            return
        if not (self._is_busy or self._is_blocked):
            while self._unread and not self._requests:
                self._parse()
            if self._requests:
                self._take(*self._requests[0][:2])
            else:
                self._rest()
        should_pause = self._is_ending or bool(self._unread)
        if should_pause != self._is_paused and not transport.is_closing():
            self._is_paused = should_pause
            (transport.pause_reading if should_pause else transport.resume_reading)()

    def _rest(self) -> None:
        if self._fault and not self._is_lingering:
            # To close with input unread would reset the connection, and lose this response.
            self._is_lingering, self.active = True, monotonic()
            self.transport.write(self._encode(self._fault, _CLOSE))
            if self.transport.can_write_eof():
                self.transport.write_eof()
        elif self._owes_continue and not self._fault:
            self._owes_continue = False
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._is_ending:
            self.transport.close()

    def _take(self, head: Head, body: bytes) -> None:
        self._is_busy, api, upload = True, self._api, self._upload
        if not (upload and upload.head is head and upload.tokens is api.access.tokens):
            found = api.admit(head, self._certified, self._host)
            if not isinstance(found, Upload):
                self._respond_later(head, found)
                return
            upload = self._upload = found
        try:
            self._packet = packet = upload.decode(body)
        except ValueError:
            self._respond_later(head, api.refuse(Status.MALFORMED, "The body is wrongly encoded."))
            return
        self.device, self.sequence = upload.device, int.from_bytes(packet[3:4])
        api.batcher.submit(self, packet, time() - upload.age_s if upload.age_s else None)

    def _respond_later(self, head: Head, refused: Response | None) -> None:
        async def respond() -> None:
            try:
                response = refused or await self._api.get(head)
            except BaseException:
                self.transport.abort()
                raise
            self._send(self._encode(response, self._requests[0][2], head.method != "HEAD"))

        self._task = asyncio.create_task(respond())

    def answer(self, reply: bytes, batch: Batch) -> None:
        ending = self._requests[0][2]
        if reply[0]:
            self._send(self._encode(refusal(Status(reply[0])), ending))
            return
        text = answer_text(batch.routes[self._packet[:3]], self._packet, reply)  # in ASCII
        self._send(
            f"HTTP/1.1 200 OK\r\nContent-Type: {JSON}\r\nDate: {self._all.date}\r\n{ending}"
            f"Content-Length: {len(text)}\r\n\r\n{text}".encode()
        )

    def _encode(self, response: Response, ending: str, has_body: bool = True) -> bytes:
        status, headers, body = response
        fields = {**headers, "Date": self._all.date, "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{lines}{ending}\r\n"
        return head.encode() + body * has_body

    def _send(self, response: bytes) -> None:
        self._is_busy, ending = False, self._requests.popleft()[2]
        if self.transport.is_closing():
            return
        self.transport.write(response)
        if ending is _CLOSE:
            self.transport.close()
        elif self._requests or self._is_paused or self._has_head or self._fault:
            self._proceed()
