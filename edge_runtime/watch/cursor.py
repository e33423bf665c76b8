"""How far a watched file was read, and how to know that file again."""

import hashlib
import json
import os
from dataclasses import dataclass, replace
from typing import BinaryIO

_DIGEST_BYTES = 4096  # at each end of what was read


def inode_of(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def version_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def read_range(stream: BinaryIO, start: int, end: int) -> bytes:
    stream.seek(start)
    return stream.read(max(0, end - start))


def _digest(stream: BinaryIO, start: int, end: int) -> str:
    first = read_range(stream, start, min(end, start + _DIGEST_BYTES))
    last = read_range(stream, max(start, end - _DIGEST_BYTES), end)
    return hashlib.sha256(first + last).hexdigest()[:16] if end > start else ""


@dataclass(frozen=True)
class Cursor:
    """The spool stores it in the same transaction as the samples that it has passed."""

    key: str  # in the spool
    name: str  # under which the file was first seen, which says its format
    inode: str
    version: str = ""  # when it was last read

    # The bytes that were read. A WAV file's header is left out, since recorders rewrite it.
    origin: int = 0
    end: int = 0
    digest: str = ""

    start: int = 0  # the byte at which reading resumes
    skip: int = 0  # rows after it that no further window needs
    samples: int = 0  # the index of the next sample from there
    sent: int = 0  # samples that the spool has accepted
    # With a trigger, those two count instants, and these say what it has made of them.
    listener: str = ""
    events: int = 0
    lines: int = 0  # before end
    first_bad: int | None = None  # the byte at which the first unreadable line starts

    is_in_doubt: bool = True  # whether its units have yet to be judged
    is_read_whole: bool = False  # so that any change makes it new input
    has_grown: bool = False  # since it was first read
    is_complete: bool = False  # whether all of this version was read
    has_loose_end: bool = False  # whether rows that come later would need what is in it

    @property
    def has_begun(self) -> bool:
        return bool(self.end or self.sent)

    def covering(self, stream: BinaryIO, end: int) -> "Cursor":
        return replace(self, end=end, digest=_digest(stream, self.origin, end))

    def fits(self, stream: BinaryIO) -> bool:
        """Whether this file continues the one that was read."""
        status = os.fstat(stream.fileno())
        is_rewritten = self.is_complete or status.st_size == self.end
        if self.is_read_whole and is_rewritten and version_of(status) != self.version:
            return False
        return status.st_size >= self.end and _digest(stream, self.origin, self.end) == self.digest

    def to_json(self) -> str:
        """The fields that are not at their defaults."""
        fields = vars(self).items()
        return json.dumps({name: v for name, v in fields if v != getattr(Cursor, name, ...)})

    @classmethod
    def from_json(cls, text: str) -> "Cursor":
        return cls(**json.loads(text))
