"""Results as lines of JSON, one a sample, and the file that takes them."""

import asyncio
import fcntl
import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import count
from pathlib import Path
from stat import S_ISREG
from struct import iter_unpack
from time import time
from typing import Protocol

from fewbytes.errors import UserError
from fewbytes.packet import ANSWER, HEADER_BYTES, unwrap
from fewbytes.server_model import UNKNOWN
from fewbytes.storage import sync
from server_runtime.batch import Batch
from server_runtime.catalog import Route

_LINE_START = b'{"device":"'
_TAIL_BYTES = 1 << 16
_DIGITS = [f"{number:03}" for number in range(1000)]
_quoted = lru_cache(1 << 16)(json.dumps)


class Recorder(Protocol):
    async def record(self, lines: list[str]) -> None:
        """Return once these results are safely kept, or raise OSError. One call at a time."""


@lru_cache(1 << 16)
def _verdict(nearest: str, level: int) -> str:
    label, confidence = _quoted(nearest if level else UNKNOWN), round(level / 255, 3)
    return f'"label":{label},"confidence":{confidence},"nearest":{_quoted(nearest)}'


def findings(route: Route, packet: bytes, reply: bytes) -> list[str]:
    """For each sample of a classified packet, its answer and its payload as members of JSON."""
    classes, payloads = route.model.classes, packet[HEADER_BYTES:]
    if len(reply) == 2 + ANSWER.itemsize:
        verdict = _verdict(classes[reply[2] << 8 | reply[3]], reply[4])
        return [f'{verdict},"payload":"{payloads.hex()}"']
    texts, answers = payloads.hex(" ", route.payload_bytes).split(), iter_unpack(">HB", reply[2:])
    return [
        f'{_verdict(classes[label], level)},"payload":"{text}"'
        for (label, level), text in zip(answers, texts, strict=True)
    ]


@lru_cache(1 << 10)
def _minute(minutes: int) -> str:
    return datetime.fromtimestamp(60 * minutes, UTC).isoformat()[:17]


def clock(seconds: float) -> str:
    """ISO 8601, rounded down to a millisecond. It takes a third of datetime's time."""
    minutes, ms = divmod(int(seconds * 1000), 60_000)
    return f"{_minute(minutes)}{_DIGITS[ms // 1000][1:]}.{_DIGITS[ms % 1000]}+00:00"


def result_lines(batch: Batch) -> list[str]:
    """Call it once for each batch, in order: it also counts each sender's packets."""
    recorded, older, lines = f'","time":"{clock(time())}"}}', batch.sampled_at, []
    fresh = f',"sample_time":"{clock(batch.arrived_at)}{recorded}'
    for index, sender, packet, reply in zip(count(), batch.senders, batch.packets, batch.replies):
        sequence, members = sender.stamp or (unwrap(reply[1], sender.sequence), "")
        if len(packet) >= HEADER_BYTES:
            sender.sequence = sequence + 1
        if reply[0]:
            continue
        route = batch.routes[packet[:3]]
        times = f',"sample_time":"{clock(older[index])}{recorded}' if index in older else fresh
        start = f'{{"device":{_quoted(sender.device)},"sequence":{sequence},"sample":'
        for sample, found in enumerate(findings(route, packet, reply)):
            lines.append(f"{start}{sample},{found}{route.members}{members}{times}")
    return lines


def _end_last_line(descriptor: int) -> int:
    """Cut off a result that a killed server left half written, and return the file's size.

    Its packet was never answered, so the device sends it again.
    """
    size = os.fstat(descriptor).st_size
    if not size or os.pread(descriptor, 1, size - 1) == b"\n":
        return size
    line = os.pread(descriptor, _TAIL_BYTES, max(0, size - _TAIL_BYTES)).rpartition(b"\n")[2]
    if _LINE_START.startswith(line[: len(_LINE_START)]) and not line.endswith(b'"}'):
        os.ftruncate(descriptor, size - len(line))
        return size - len(line)
    return size + os.write(descriptor, b"\n")


class ResultsFile:
    """Opened and locked for each batch, so that it can be rotated, and servers can share it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if path.is_fifo():
            raise UserError(
                f"{path} is a pipe, whose reader could stall the server or lose results; "
                "give a file, and follow it with tail -F."
            )
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._append(b"")
        except OSError as error:
            raise UserError(
                f"Results cannot go to {path} ({error.strerror}); give a file that can be written."
            ) from None

    async def record(self, lines: list[str]) -> None:
        # In a thread: the lock and the disk may each take long, and the server goes on meanwhile.
        await asyncio.to_thread(self._append, ("\n".join(lines) + "\n").encode())

    def _append(self, text: bytes) -> None:
        with self._path.open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = _end_last_line(file.fileno())
            try:
                while text:
                    text = text[file.write(text) :]
                if S_ISREG(os.fstat(file.fileno()).st_mode):  # a terminal cannot be synced
                    os.fsync(file.fileno())
                    if not size:  # a new file is found after a power cut only if its name is kept
                        sync(self._path.resolve().parent)
            except OSError as error:
                with suppress(OSError):  # a full disk must not leave half a line
                    file.truncate(size)
                error.filename = str(self._path)
                raise
