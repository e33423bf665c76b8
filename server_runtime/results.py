"""Results as lines of JSON, one a sample, and the file that takes them."""

import asyncio
import fcntl
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from struct import iter_unpack
from typing import Protocol

from fewbytes.errors import UserError
from fewbytes.storage import sync
from server_runtime.catalog import Route

_LINE_START = b'{"device":"'
_TAIL_BYTES = 1 << 16
_quoted = lru_cache(1 << 16)(json.dumps)
CONFIDENCES = [round(level / 255, 3) for level in range(256)]
_CONFIDENCE_TEXTS = [str(confidence) for confidence in CONFIDENCES]
# A packet's device, whole number, further JSON members (each after a comma), route and answers
Classified = tuple[str, int, str, Route, bytes]


class Recorder(Protocol):
    async def record(self, lines: list[str]) -> None:
        """Return once these results are safely kept, or raise OSError. One call at a time."""


def result_lines(packets: Iterable[Classified]) -> list[str]:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    lines = []
    for device, sequence, members, route, answers in packets:
        start = f'{{"device":{_quoted(device)},"sequence":{sequence},"sample":'
        end = f'{members},"profile":{_quoted(route.profile.name)},"time":"{time}"}}'
        classes = route.model.classes
        lines += [
            f'{start}{sample},"label":{_quoted(classes[label])},'
            f'"confidence":{_CONFIDENCE_TEXTS[confidence]}{end}'
            for sample, (label, confidence) in enumerate(iter_unpack(">HB", answers))
        ]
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
