"""Passes the packets on a serial line through the spool to the server."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edge_runtime.link import Link
from edge_runtime.pipeline import Answered, forward
from edge_runtime.serial_frames import read_packets
from edge_runtime.spool import Entry, Payloads, Spool
from fewbytes.cli import note
from fewbytes.encoder import Encoder
from fewbytes.packet import HEADER_BYTES, MAX_PACKET_SAMPLES, Status, parse_header

# A frame that comes again so soon is a repeat. Later it is new: a board that restarts for each
# reading sends the same number every time, and perhaps the same payload.
REPEAT_S, _REPEAT_FRAMES = 2.0, 16


@dataclass
class Counts:
    classified: int = 0  # packets, as are the next three
    refused: int = 0
    missing: int = 0  # going by the sequence numbers
    repeated: int = 0
    noise: int = 0  # stretches


class Relay:
    def __init__(self, encoders: Iterable[Encoder], spool: Spool, link: Link, source: str) -> None:
        self.counts = Counts()
        self._encoders = {encoder.tag: encoder for encoder in encoders}
        self._spool, self._link, self._source = spool, link, source
        self._recent: deque[tuple[bytes, float]] = deque(maxlen=_REPEAT_FRAMES)
        self._stale: set[int] = set()  # tags that the server does not know
        self._said: set[str] = set()
        self._expected: int | None = None
        self._samples = 0

    def run(self, chunks: Iterable[bytes]) -> Iterator[Answered]:
        for answered in forward(self._groups(chunks), self._spool, self._link, self._on_stale):
            self.counts.classified += 1
            yield answered

    def _groups(self, chunks: Iterable[bytes]) -> Iterator[list[Payloads]]:
        """The packets of each chunk together, so that they cost the spool one sync."""
        for packets in read_packets(chunks):
            if parts := [part for packet in packets if (part := self._accept(packet))]:
                yield parts

    def _accept(self, packet: bytes | None) -> Payloads | None:
        if packet is None:
            self.counts.noise += 1
            self._say_once("Skipping noise; if that is all there is, check --baud.")
            return None
        if self._is_repeat(packet):
            self.counts.repeated += 1
            return None
        tag, byte = parse_header(packet)
        sequence = self._number(byte)
        if not (encoder := self._encoders.get(tag)):
            self._refuse(
                f"The board's weights (tag {tag:#08x}) are those of no --model; "
                "give the export that its firmware was built from."
            )
            return None
        count, rest = divmod(len(packet) - HEADER_BYTES, encoder.payload_bytes)
        if rest or count > MAX_PACKET_SAMPLES:
            fault = Status.MALFORMED if rest else Status.TOO_LARGE
            self._refuse(f"Profile {encoder.name}: {fault.explanation}")
            return None
        if tag in self._stale and not self._spool.has_room(len(packet)):
            self._refuse("The spool is full, so further packets that the server refuses are lost.")
            return None
        payloads = np.frombuffer(packet, np.uint8, offset=HEADER_BYTES).reshape(count, -1)
        self._samples += count
        return Payloads(encoder, self._source, self._samples - count, payloads, sequence=sequence)

    def _is_repeat(self, packet: bytes) -> bool:
        now = time.monotonic()
        if any(packet == earlier and now - at < REPEAT_S for earlier, at in self._recent):
            return True
        self._recent.append((packet, now))
        return False

    def _number(self, byte: int) -> int:
        """Unwrap the sequence byte, always forwards, lest a restart look like repeats."""
        expected = self._expected or self._spool.first_sequence
        gap = (byte - expected) % 256
        if self._expected and gap >= 128:
            self._say_once("The board's numbers went back, so it seems to have restarted.")
        elif self._expected and gap:
            self.counts.missing += gap
            note(f"Packets missing before number {byte}: {gap}, unless the board restarted.")
        self._expected = expected + gap + 1
        return expected + gap

    def _on_stale(self, entry: Entry) -> bool:
        if encoder := self._encoders.get(entry.tag):
            self._stale.add(entry.tag)
            self._refuse(f"Profile {encoder.name}: {Status.UNKNOWN_TAG.explanation}")
        return True

    def _refuse(self, reason: str) -> None:
        self.counts.refused += 1
        self._say_once(reason)

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            note(text)
