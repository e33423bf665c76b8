"""Packets that were accepted and are not yet classified. SQLite keeps them through any crash."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_runtime import SPOOL_MB
from edge_runtime.client import split_payloads
from edge_runtime.link import WINDOW_BYTES, WINDOW_PACKETS, fresh_sequence
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.packet import build_packet, parse_header

DATABASE = "spool.sqlite"
_VERSION = 1
# The first release kept bookmarks where there are now cursors, and can still open this.
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA wal_autocheckpoint = 128;
PRAGMA journal_size_limit = {1 << 19};
CREATE TABLE IF NOT EXISTS packets (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB, source BLOB, first INTEGER, count INTEGER
);
CREATE TABLE IF NOT EXISTS classes (tag INTEGER PRIMARY KEY, names TEXT);
CREATE TABLE IF NOT EXISTS bookmarks (name BLOB PRIMARY KEY, accepted INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS cursors (key BLOB PRIMARY KEY, state TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS times (sequence INTEGER PRIMARY KEY, accepted_ms INTEGER);
CREATE TRIGGER IF NOT EXISTS forget_time AFTER DELETE ON packets
    BEGIN DELETE FROM times WHERE sequence = old.sequence; END;
PRAGMA user_version = {_VERSION};
"""
_CLOCK_STEP_MS = 1000


def _booted_ms() -> int:
    """When the machine started, by its clock of the day. This moves only if that clock is set."""
    uptime = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # which counts sleep too
    return round(1000 * (time.time() - time.clock_gettime(uptime)))


@dataclass(frozen=True)
class Entry:
    sequence: int
    body: bytes  # the packet
    source: str
    first: int  # the index, within the source, of the first sample
    count: int

    @property
    def tag(self) -> int:
        return parse_header(self.body)[0]


@dataclass(frozen=True, eq=False)
class Payloads:
    """Those of one source, on their way into the spool."""

    encoder: Encoder
    source: str
    first: int  # the index, within the source, of the first sample
    rows: NDArray[np.uint8]  # [n, payload_bytes]
    cursor: tuple[str, str] | None = None  # a key, and how far the source is read with these
    sequence: int | None = None  # if they are one packet that has its number already


class Spool(AbstractContextManager["Spool"]):
    """A bounded queue for one process and any of its threads; with no folder, in memory."""

    def __init__(
        self, folder: Path | None, limit_mb: float = SPOOL_MB, wait_s: float = 0.5
    ) -> None:
        self.folder, self.limit_mb = folder, limit_mb
        self._lock, self._booted_ms = threading.Lock(), _booted_ms()
        if folder:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / DATABASE).touch(mode=0o600)
        place = folder / DATABASE if folder else ":memory:"
        self._database = sqlite3.connect(place, timeout=wait_s, check_same_thread=False)
        try:
            self._open()
        except BaseException:
            self._database.close()
            raise

    def _open(self) -> None:
        folder = self.folder
        with self._transaction() as database:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            if self._scalar("PRAGMA user_version") > _VERSION:
                raise UserError(f"The spool in {folder} is from a newer release; upgrade fewbytes.")
            database.executescript(_SCHEMA)
            self._classes = {
                tag: tuple(json.loads(names))
                for tag, names in database.execute("SELECT * FROM classes")
            }
            self._number_from(fresh_sequence())

    def _number_from(self, least: int) -> None:
        """Or from above every earlier packet: a clock may go back, as with no battery."""
        latest = self._scalar("SELECT max(seq) FROM sqlite_sequence")
        self.first_sequence = self._next_sequence = max(latest + 1, least)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                fault = "is in use by another process; give each its own --device and spool"
            elif error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                fault = "is damaged; move it away, and a new one will be made"
            else:
                fault = f"cannot be written ({error}); free some space, or give another --spool"
            raise UserError(f"The spool in {self.folder} {fault}.") from None

    def _scalar(self, query: str, *values: object) -> int:
        row = self._database.execute(query, values).fetchone()
        return int(row[0] or 0) if row else 0

    def has_room(self, size_bytes: int) -> bool:
        with self._transaction():
            pages = self._scalar("PRAGMA page_count") - self._scalar("PRAGMA freelist_count")
            return pages * self._scalar("PRAGMA page_size") + size_bytes <= self.limit_mb * 1e6

    def add(self, parts: Iterable[Payloads]) -> None:
        """Accept all of these, with their cursors, or none."""
        with self._transaction() as database:
            database.execute("PRAGMA synchronous = FULL")
            now_ms = self._now_ms()
            for part in parts:
                encoder, first, source = part.encoder, part.first, os.fsencode(part.source)
                if self._classes.get(encoder.tag) != encoder.classes:
                    self._set_classes(encoder.tag, encoder.classes)
                self._next_sequence = part.sequence or self._next_sequence
                for run in [part.rows] if part.sequence else split_payloads(part.rows):
                    body = build_packet(encoder.tag, self._next_sequence, run.tobytes())
                    entry = (self._next_sequence, body, source, first, len(run))
                    database.execute("INSERT INTO packets VALUES (?, ?, ?, ?, ?)", entry)
                    database.execute("REPLACE INTO times VALUES (?, ?)", (entry[0], now_ms))
                    self._next_sequence += 1
                    first += len(run)
                if part.cursor:
                    self._set_cursor(*part.cursor)

    def _now_ms(self) -> int:
        """The time of day. If the clock has been set, this run's earlier times move with it.

        A board with no battery learns the time only when its link comes up.
        """
        if abs(step_ms := _booted_ms() - self._booted_ms) >= _CLOCK_STEP_MS:
            change = "UPDATE times SET accepted_ms = accepted_ms + ? WHERE sequence >= ?"
            self._database.execute(change, (step_ms, self.first_sequence))
            self._booted_ms += step_ms
        return round(1000 * time.time())

    def ages_s(self, sequences: Collection[int]) -> dict[int, float]:
        """How long ago each of these packets was accepted. The first release did not note it."""
        with self._transaction() as database:
            now_ms, query = self._now_ms(), "SELECT * FROM times WHERE sequence BETWEEN ? AND ?"
            rows = database.execute(query, (min(sequences), max(sequences)))
            return {n: (now_ms - accepted_ms) / 1000 for n, accepted_ms in rows if n in sequences}

    def _set_classes(self, tag: int, classes: tuple[str, ...]) -> None:
        self._database.execute("REPLACE INTO classes VALUES (?, ?)", (tag, json.dumps(classes)))
        self._classes[tag] = classes

    def _set_cursor(self, key: str, state: str) -> None:
        self._database.execute("REPLACE INTO cursors VALUES (?, ?)", (os.fsencode(key), state))

    def merge(self, other: "Spool") -> None:
        """Copy all that an earlier spool holds. Packets keep their numbers, so twice is as once."""
        with other._transaction() as theirs, self._transaction() as database:
            database.execute("PRAGMA synchronous = FULL")
            for tag in other._classes.keys() - self._classes.keys():
                self._set_classes(tag, other._classes[tag])
            for sequence, body, *rest in theirs.execute("SELECT * FROM packets"):
                clash = "SELECT count(*) FROM packets WHERE sequence = ? AND body != ?"
                while self._scalar(clash, sequence, body):
                    sequence += 256  # which leaves the byte in the header as it is
                row = sequence, body, *rest
                database.execute("REPLACE INTO packets VALUES (?, ?, ?, ?, ?)", row)
            database.executemany(
                "INSERT INTO bookmarks VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET accepted = max(accepted, excluded.accepted)",
                theirs.execute("SELECT * FROM bookmarks"),
            )
            self._number_from(max(self._next_sequence, other._next_sequence))

    def window(self, after: int) -> list[Entry]:
        """The oldest packets above this sequence number: as many as may be sent at once."""
        entries: list[Entry] = []
        size = 0
        with self._transaction() as database:
            query = "SELECT * FROM packets WHERE sequence > ? ORDER BY sequence LIMIT ?"
            rows = database.execute(query, (after, WINDOW_PACKETS))
            for sequence, body, source, first, count in rows:
                if (size := size + len(body)) > WINDOW_BYTES and entries:
                    break
                entries.append(Entry(sequence, body, os.fsdecode(source), first, count))
            rows.close()
        return entries

    def remove(self, entries: Collection[Entry]) -> None:
        with self._transaction() as database:
            database.execute("PRAGMA synchronous = NORMAL")  # to lose this costs only a repeat
            rows = [(entry.sequence,) for entry in entries]
            database.executemany("DELETE FROM packets WHERE sequence = ?", rows)

    def samples(self) -> int:
        with self._transaction():
            return self._scalar("SELECT sum(count) FROM packets")

    def classes(self, tag: int) -> tuple[str, ...]:
        """The class names that go with a packet, which may be older than the model in use."""
        return self._classes[tag]

    def has_classes(self, tag: int) -> bool:
        return tag in self._classes

    def sources(self) -> list[str]:
        """Those of the packets that wait."""
        with self._transaction() as database:
            rows = database.execute("SELECT DISTINCT source FROM packets")
            return [os.fsdecode(source) for (source,) in rows]

    def _under(self, table: str, prefix: str) -> dict[str, Any]:
        with self._transaction() as database:
            rows = ((os.fsdecode(k), v) for k, v in database.execute(f"SELECT * FROM {table}"))
            return {key: value for key, value in rows if key.startswith(prefix)}

    def _forget(self, statement: str, keys: Iterable[str]) -> None:
        with self._transaction() as database:
            database.executemany(statement, [(os.fsencode(key),) for key in keys])

    def cursors(self, prefix: str) -> list[str]:
        return list(self._under("cursors", prefix).values())

    def save_cursor(self, key: str, state: str) -> None:
        with self._transaction():
            self._set_cursor(key, state)

    def forget_cursors(self, keys: Iterable[str]) -> None:
        self._forget("DELETE FROM cursors WHERE key = ?", keys)

    def bookmarks(self, prefix: str) -> dict[str, int]:
        """The samples that the first release accepted of each path, size and time, NUL between."""
        return self._under("bookmarks", prefix)

    def forget_bookmarks(self, prefix: str) -> None:
        self._forget("DELETE FROM bookmarks WHERE name = ?", self.bookmarks(prefix))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._database.close()
