"""Packets on a serial line: each with its CRC-32, low byte first, in SLIP framing (RFC 1055)."""

import zlib
from collections.abc import Iterable, Iterator

from fewbytes.packet import HEADER_BYTES, MAX_PACKET_BYTES

_END, _ESCAPE, _ESCAPED_END, _ESCAPED_ESCAPE = b"\xc0", b"\xdb", b"\xdb\xdc", b"\xdb\xdd"
_CRC_BYTES = 4
_LONGEST_FRAME = 2 * (MAX_PACKET_BYTES + _CRC_BYTES)


def _crc(packet: bytes) -> bytes:
    return zlib.crc32(packet).to_bytes(_CRC_BYTES, "little")


def serial_frame(packet: bytes) -> bytes:
    """What the C function send_serial writes."""
    data = packet + _crc(packet)
    return _END + data.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END) + _END


def _packet(frame: bytes) -> bytes | None:
    data = frame.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE)
    packet, crc = data[:-_CRC_BYTES], data[-_CRC_BYTES:]
    is_intact = crc == _crc(packet)
    return packet if is_intact and HEADER_BYTES < len(packet) <= MAX_PACKET_BYTES else None


def read_packets(chunks: Iterable[bytes]) -> Iterator[list[bytes | None]]:
    """The packets that each chunk of a stream completes, with None for each stretch of noise.

    END never occurs within a frame, so noise costs only the frames that it touches.
    """
    pending = b""
    for chunk in chunks:
        *frames, pending = (pending + chunk).split(_END)
        packets = [_packet(frame) for frame in frames if frame]
        if len(pending) > _LONGEST_FRAME:
            pending = b""
            packets.append(None)
        yield packets
    if pending:
        yield [_packet(pending)]
