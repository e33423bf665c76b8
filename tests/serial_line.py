"""The board's end of a serial line."""

import zlib


def serial_frame(packet):
    """What the C function send_serial writes: the packet and its CRC-32, in SLIP framing."""
    data = packet + zlib.crc32(packet).to_bytes(4, "little")
    return b"\xc0" + data.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0"
