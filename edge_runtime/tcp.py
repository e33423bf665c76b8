"""One connection to the server, over TCP or TLS."""

import socket
from collections.abc import Iterator, Mapping

from edge_runtime.endpoint import Endpoint
from fewbytes import packet
from fewbytes.errors import UserError
from fewbytes.packet import Reply, Status


class TcpConnection:
    """Counts the bytes of its packets and replies, framed and before any encryption."""

    def __init__(self, endpoint: Endpoint, *, timing: bool = False) -> None:
        self.sent_bytes = self.received_bytes = 0
        self.hello_bytes = 0  # both ways
        self.server_ns = 0  # for the latest packet, if timing
        self._endpoint, self._timing = endpoint, timing
        self._expected: int | None = None
        self._stream = bytearray()
        address, context = endpoint.address, endpoint.tls_context()
        self._socket = socket.create_connection((address.host, address.port), endpoint.timeout_s)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context:
            self._socket = context.wrap_socket(self._socket, server_hostname=address.host)

    def exchange(
        self, packets: Mapping[int, bytes], ages: Mapping[int, int]
    ) -> Iterator[tuple[int, Reply]]:
        """Sends the packets up to the first gap in their numbers, which needs a new hello."""
        first = end = next(iter(packets))
        while end in packets:
            end += 1
        hello = b""
        if first != self._expected or ages:
            while len(hello := self._hello(first, end, ages)) > packet.MAX_HELLO_BYTES:
                if end == first + 1:
                    break
                end = (first + end) // 2
            hello = packet.frame(hello)
        if self._expected is None:  # a server that refuses it hangs up, so nothing may follow yet
            self._socket.sendall(hello)
            self._require_welcome(hello)
            hello = b""
        frames = b"".join([packet.frame(packets[sequence]) for sequence in range(first, end)])
        self._socket.sendall(hello + frames)
        self.sent_bytes += len(frames)
        self._expected = end
        if hello:
            self._require_welcome(hello)
        for sequence in range(first, end):
            message, size = self._receive()
            self.received_bytes += size
            reply = packet.parse_reply(message)
            if reply.status == Status.OK and reply.sequence != sequence & 0xFF:
                raise packet.FrameError("The server answered out of turn; check its URL.")
            if self._timing:
                self.server_ns = packet.parse_timing(self._receive()[0])
            yield sequence, reply

    def _hello(self, first: int, end: int, ages: Mapping[int, int]) -> bytes:
        device, token = self._endpoint.device, self._endpoint.token
        told = [ages.get(sequence, 0) for sequence in range(first, end)] if ages else []
        return packet.build_hello(device, token, first, timing=self._timing, names=True, ages=told)

    def _require_welcome(self, hello: bytes) -> None:
        device, token = self._endpoint.device, self._endpoint.token
        message, size = self._receive()
        self.hello_bytes += len(hello) + size
        status = packet.parse_reply(message).status
        if status == Status.OVERLOADED:
            raise ConnectionError("the server is overloaded")
        if status != Status.OK:
            raise UserError(
                f"The server refused {'the token of' if token else 'to serve, with no token,'} "
                f"device {device!r}; give its name with --device and its token with --token-file."
            )

    def _receive(self) -> tuple[bytes, int]:
        """The next message, and the size of its frame."""
        while (bounds := packet.next_frame(self._stream)) is None:
            if not (data := self._socket.recv(1 << 16)):
                raise ConnectionError("the server closed the connection")
            self._stream += data
        start, end = bounds
        message = bytes(self._stream[start:end])
        del self._stream[:end]
        return message, end

    def close(self) -> None:
        self._socket.close()
