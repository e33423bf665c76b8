"""Packets, replies, and the frames that carry them over a byte stream.

packet = tag (3 bytes, big-endian) | sequence (1 byte, wraps) | one or more payloads
reply  = status (1 byte) | sequence (1 byte) | for each payload: label (2 bytes, big-endian) and
         confidence (1 byte, 255 is certain and 0 is unknown)
frame  = length (LEB128, 1 to 3 bytes) | packet or reply

No profile has tag 0: that packet is a hello, whose body is a JSON object. A device that takes names
may get, for OK, 6 | sequence | length (2 bytes) | JSON object of names by label | the answers.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError

HEADER_BYTES = 4
HELLO_TAG = 0
MAX_TAG = 0xFFFFFF
MAX_PACKET_BYTES = 65535
MAX_PACKET_SAMPLES = 4096
MAX_CLASSES = 65535
MAX_HELLO_BYTES = 1024
MAX_DEVICE_CHARACTERS = 128
MAX_SEQUENCE = 2**63 - 1
MAX_AGE_S = 10**9 - 1
ANSWER = np.dtype([("label", ">u2"), ("confidence", "u1")])
_HELLO_DEFAULTS = {"token": "", "sequence": 0, "timing": False, "names": False, "ages": []}
_NAMED = 6  # in the status's place
_SHORT_LENGTHS = [bytes((size,)) for size in range(0x80)]


class Status(IntEnum):
    OK = 0
    UNKNOWN_TAG = 1
    MALFORMED = 2
    TOO_LARGE = 3
    UNAUTHORISED = 4
    OVERLOADED = 5  # nothing is wrong with the packet: send it again later

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Status.OK: "The packet was classified.",
    Status.UNKNOWN_TAG: (
        "The server does not know this device's weights, so one of the two is stale; "
        "export both from the same fleet."
    ),
    Status.MALFORMED: "The packet is not a header followed by whole payloads; check the sender.",
    Status.TOO_LARGE: (
        f"The packet exceeds {MAX_PACKET_BYTES} bytes or {MAX_PACKET_SAMPLES} samples; split it."
    ),
    Status.UNAUTHORISED: "The server refused this device's token; give the one issued to it.",
    Status.OVERLOADED: "The server is overloaded; send the packet again later.",
}


class FrameError(ValueError):
    """A stream that cannot be read any further."""


@dataclass(frozen=True, eq=False)
class Reply:
    status: Status
    sequence: int
    answers: NDArray[np.void]  # of dtype ANSWER; empty unless a packet was classified
    names: Mapping[int, str] = field(default_factory=dict)  # of labels beyond the device's own


@dataclass(frozen=True)
class Hello:
    device: str
    token: str
    sequence: int
    timing: bool
    names: bool = False
    ages: tuple[int, ...] = ()


def max_samples(payload_bytes: int) -> int:
    """How many payloads of this size one packet may carry."""
    return min(MAX_PACKET_SAMPLES, (MAX_PACKET_BYTES - HEADER_BYTES) // payload_bytes)


def build_packet(tag: int, sequence: int, payloads: bytes) -> bytes:
    return (tag << 8 | sequence & 0xFF).to_bytes(HEADER_BYTES, "big") + payloads


def parse_header(packet: bytes) -> tuple[int, int]:
    """The tag and the sequence number of a packet of at least HEADER_BYTES."""
    return int.from_bytes(packet[:3], "big"), packet[3]


def build_hello(
    device: str,
    token: str | None = None,
    sequence: int = 0,
    *,
    timing: bool = False,
    names: bool = False,
    ages: Sequence[int] = (),
) -> bytes:
    """Names the device and gives, unwrapped, the sequence number of the packet that follows.

    With timing, the server follows the reply to each later packet with a frame for parse_timing.
    With names, it may send labels that it learned after flashing. Ages are how many seconds ago
    the samples of each of the next packets were read.
    """
    body: dict[str, object] = {"device": require_device_name(device), "sequence": sequence}
    options = {"token": token, "timing": timing, "names": names, "ages": ages}
    body |= {key: value for key, value in options.items() if value}
    text = json.dumps(body, separators=(",", ":"), ensure_ascii=False)
    return build_packet(HELLO_TAG, 0, text.encode())


def parse_hello(packet: bytes) -> Hello | None:
    """None for a packet that is not a well-formed hello."""
    if len(packet) > MAX_HELLO_BYTES:
        return None
    try:
        body = _HELLO_DEFAULTS | json.loads(packet[HEADER_BYTES:])
    except (ValueError, TypeError, RecursionError):
        return None
    match body:
        case {
            "device": str(device),
            "token": str(token),
            "sequence": int(n),
            "timing": bool(timing),
            "names": bool(names),
            "ages": list(ages),
        } if all(isinstance(age, int) and 0 <= age <= MAX_AGE_S for age in ages):
            if is_device_name(device) and token.isprintable() and 0 <= n <= MAX_SEQUENCE:
                return Hello(device, token, int(n), timing, names, tuple(ages))
    return None


def parse_count(text: str, most: int) -> int | None:
    """A sequence number or an age from its decimal digits; None if it is none, or too large."""
    is_number = text.isascii() and text.isdigit() and len(text) < 20
    return number if is_number and (number := int(text)) <= most else None


def is_device_name(name: str) -> bool:
    return 0 < len(name) <= MAX_DEVICE_CHARACTERS and name.isprintable()


def require_device_name(name: str) -> str:
    if not is_device_name(name):
        raise UserError(
            f"{name!r} cannot name a device; use 1 to {MAX_DEVICE_CHARACTERS} printable characters."
        )
    return name


def unwrap(sequence: int, expected: int) -> int:
    """The number nearest to the expected one, and not negative, that ends in this byte."""
    nearest = expected + (sequence - expected + 128) % 256 - 128
    return nearest if nearest >= 0 else sequence


def build_timing(server_ns: int) -> bytes:
    return min(server_ns, 0xFFFFFFFF).to_bytes(4, "big")


def parse_timing(message: bytes) -> int:
    """The nanoseconds from the server's reading a packet to its having the reply."""
    return int.from_bytes(message, "big")


def build_reply(status: Status, sequence: int, answers: bytes = b"") -> bytes:
    return bytes((status, sequence & 0xFF)) + answers


def with_names(reply: bytes, names: Mapping[int, str]) -> bytes:
    """An OK reply with the names of some labels, or the same reply if they cannot fit a frame."""
    text = json.dumps(names, separators=(",", ":")).encode()
    if len(reply) + 2 + len(text) > MAX_PACKET_BYTES:
        return reply
    return bytes((_NAMED, reply[1])) + len(text).to_bytes(2, "big") + text + reply[2:]


def parse_reply(reply: bytes) -> Reply:
    try:
        if reply[0] != _NAMED:
            return Reply(Status(reply[0]), reply[1], np.frombuffer(reply, ANSWER, offset=2))
        end = 4 + int.from_bytes(reply[2:4], "big")
        names = {int(label): str(name) for label, name in json.loads(reply[4:end]).items()}
        return Reply(Status.OK, reply[1], np.frombuffer(reply, ANSWER, offset=end), names)
    except (IndexError, ValueError, AttributeError, RecursionError):
        raise FrameError("The answer is not a fewbytes reply; check the server's URL.") from None


def frame(message: bytes) -> bytes:
    size = len(message)
    if size < 0x80:
        return _SHORT_LENGTHS[size] + message
    if size < 0x4000:
        return bytes((size & 0x7F | 0x80, size >> 7)) + message
    return bytes((size & 0x7F | 0x80, size >> 7 & 0x7F | 0x80, size >> 14)) + message


def next_frame(stream: bytes | bytearray, start: int = 0) -> tuple[int, int] | None:
    """Where the message of the frame at start begins and ends, or None until all of it is there."""
    size = 0
    for shift in (0, 7, 14):
        if start >= len(stream):
            return None
        byte = stream[start]
        start += 1
        size |= (byte & 0x7F) << shift
        if byte < 0x80:
            if size > MAX_PACKET_BYTES:
                break
            return (start, start + size) if start + size <= len(stream) else None
    raise FrameError(Status.TOO_LARGE.explanation)
