"""Decides when each file of a watched folder is read, and when it may be deleted."""

import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from edge_runtime.inputs import Block, Reader
from edge_runtime.spool import Spool
from edge_runtime.watch.cursor import Cursor, inode_of, version_of
from edge_runtime.watch.follow import may_grow
from edge_runtime.watch.turn import Replaced, Unfinished
from edge_runtime.watch.worker import Worker
from edge_runtime.watch.writers import has_writer
from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files.listing import File

_PAUSE_S = 0.2
_IDLE_FACTOR = 10  # a crowded folder is scanned for at most a tenth of the time
_ORPHAN_SCANS = 10  # for which a cursor waits for its file to turn up under another inode
# How long a table or a recording must rest: to count as finished if nobody has it open, and if
# that is not known; and to be deleted if rows that came later would need what is in it.
CLOSED_S, UNKNOWN_S, LOOSE_END_S = 5.0, 60.0, 3600.0
_DOOMED = re.compile(r"\.fewbytes-[0-9a-f]{8}-")  # starts the name of a file about to be deleted


@dataclass(slots=True)
class _Watched:
    name: str
    version: str
    changed_at: float
    cursor: Cursor | None = None
    is_changing: bool = True  # since the scan before
    is_new: bool = True  # in this scan
    tried: tuple[str, bool] | None = None  # the version last read, and whether as final
    fault: tuple[str, float] | None = None  # what stopped that, and since when something has
    said: str = ""  # the last remark on it

    def say(self, text: str) -> None:
        if text != self.said:
            self.said = text
            note(text)


@dataclass
class Watcher:
    """Follows files by inode, and by content where a copy or a new version takes their place."""

    folder: Path  # resolved
    reader: Reader
    worker: Worker
    spool: Spool
    delete: bool = False
    _files: dict[str, _Watched] = field(default_factory=dict)  # by inode, oldest first
    _orphans: dict[str, list[tuple[Cursor, int]]] = field(default_factory=dict)  # by stem
    _scans: int = 0
    _scan_s: float = 0
    _is_unknown_said: bool = False

    def __post_init__(self) -> None:
        self._prefix = f"{self.folder}{os.sep}"
        for name, accepted in self.spool.bookmarks(self._prefix).items():  # of the first release
            path, *numbers = name.split("\0")
            with suppress(OSError):
                if version_of(status := Path(path).stat()) == (version := ":".join(numbers)):
                    old = Cursor(name, Path(path).name, inode_of(status), version, sent=accepted)
                    self.spool.save_cursor(name, old.to_json())
        self.spool.forget_bookmarks(self._prefix)
        for cursor in map(Cursor.from_json, self.spool.cursors(self._prefix)):
            if cursor.inode in self._files:
                self._orphan(cursor)
            else:
                watched = _Watched(cursor.name, cursor.version, time.monotonic(), cursor)
                self._files[cursor.inode] = watched

    def blocks(self) -> Iterator[Block]:
        """Without end. A block must be in the spool before the next is asked for."""
        while True:
            yield from self.turn()
            time.sleep(max(_PAUSE_S, _IDLE_FACTOR * self._scan_s))

    def turn(self) -> Iterator[Block]:
        """Scan the folder once, and yield what has come."""
        started = time.monotonic()
        self._scan()
        self._scan_s = time.monotonic() - started
        for inode, file in list(self._files.items()):
            if not file.is_new:
                yield from self._visit(inode, file)
        self._forget_orphans()

    def _scan(self) -> None:
        found: dict[str, tuple[int, str, str]] = {}
        with os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(OSError):  # gone already, or a link to nowhere
                    if entry.is_file():
                        inode = inode_of(status := Path(entry).stat())
                        if inode not in found or self._takes(entry.name):  # of two hard links
                            found[inode] = (status.st_mtime_ns, entry.name, version_of(status))
        earlier, self._files, now = self._files, {}, time.monotonic()
        for inode, (_, name, version) in sorted(found.items(), key=lambda item: item[1]):
            if file := earlier.pop(inode, None):
                is_same = (file.name, file.version) == (name, version)
                if file.cursor and not is_same and not self._fits(file.cursor, name):
                    self._orphan(file.cursor)
                    file = None
            if file:
                file.is_new, file.is_changing = False, file.version != version
                file.name, file.version = name, version
                file.changed_at = now if file.is_changing else file.changed_at
            self._files[inode] = file or _Watched(name, version, now)
        for file in earlier.values():
            if file.cursor:
                self._orphan(file.cursor)
        self._scans += 1

    def _takes(self, name: str) -> bool:
        return self.reader.takes(File(_DOOMED.sub("", name, 1)))

    def _fits(self, cursor: Cursor, name: str) -> bool:
        with suppress(OSError), (self.folder / name).open("rb") as stream:
            if cursor.end:
                return cursor.fits(stream)
            is_unchanged = version_of(os.fstat(stream.fileno())) == cursor.version
            return is_unchanged or (not cursor.sent and name == cursor.name)
        return False

    def _orphan(self, cursor: Cursor) -> None:
        self._orphans.setdefault(Path(cursor.name).stem, []).append((cursor, self._scans))

    def _forget_orphans(self) -> None:
        gone = []
        for stem, orphans in list(self._orphans.items()):
            while orphans and self._scans - orphans[0][1] > _ORPHAN_SCANS:
                gone.append(orphans.pop(0)[0].key)
            if not orphans:
                del self._orphans[stem]
        if gone:
            self.spool.forget_cursors(gone)

    def _cursor_for(self, inode: str, name: str, unused: Cursor | None) -> Cursor | None:
        """That of a lost file which this one continues under a like name, or else a new one."""
        name_before = _DOOMED.sub("", name, 1)
        for length in range(len(name_before) if self._orphans else 0, 0, -1):
            for orphan in (orphans := self._orphans.get(name_before[:length], [])):
                if orphan[0].has_begun and self._fits(orphan[0], name):
                    orphans.remove(orphan)
                    self.spool.forget_cursors([unused.key] if unused else [])
                    cursor = replace(orphan[0], inode=inode)
                    self.spool.save_cursor(cursor.key, cursor.to_json())
                    return cursor
        if unused or not self._takes(name):
            return unused
        return Cursor(self._prefix + secrets.token_hex(8), name_before, inode)

    def _visit(self, inode: str, file: _Watched) -> Iterator[Block]:
        if not (file.cursor and file.cursor.has_begun):
            file.cursor = self._cursor_for(inode, file.name, file.cursor)
            if file.cursor and file.cursor.has_begun:
                file.tried = None
        if not file.cursor or (not self.delete and self._is_done(file)):
            return
        if file.tried == (file.version, True) and not self._is_done(file):
            return
        path, grows = self._prefix + file.name, may_grow(file.cursor.name)
        writer, rest_s = has_writer(path), time.monotonic() - file.changed_at
        needed_s = (CLOSED_S if writer is False else UNKNOWN_S) if grows else 0
        is_final = not writer and not file.is_changing and rest_s >= needed_s
        if (grows or is_final) and not self._is_done(file):
            if file.tried != (file.version, is_final):
                yield from self._read(file, is_final=is_final)
            # A header with no rows yet, or half a row, is no fault while the writer is at work.
            is_due = file.fault and (is_final or time.monotonic() - file.fault[1] >= UNKNOWN_S)
            if file.fault and is_due:
                file.say(f"Left alone: {file.fault[0]}")
        elif writer and not grows and rest_s >= CLOSED_S and not self._is_done(file):
            file.say(f"Waiting for the program that writes {path} to close it.")
        if self.delete and self._is_done(file) and not file.is_changing:
            self._delete(inode, file, rest_s)

    @staticmethod
    def _is_done(file: _Watched) -> bool:
        return bool(file.cursor and file.cursor.is_complete and file.cursor.version == file.version)

    def _read(self, file: _Watched, *, is_final: bool) -> Iterator[Block]:
        assert file.cursor
        source = self._prefix + _DOOMED.sub("", file.name, 1)
        steps = self.worker.read(self._prefix + file.name, source, file.cursor, is_final=is_final)
        file.tried, fault = (file.version, is_final), None
        while True:
            try:
                samples, cursor = next(steps)
            except StopIteration:
                break
            except Replaced:
                file.tried, file.version = None, ""  # so that the next scan looks at its content
                break
            except Unfinished:
                file.tried = None
                break
            except UserError as error:
                fault = str(error)
                break
            if samples is None:
                self.spool.save_cursor(cursor.key, cursor.to_json())
            else:
                first = (cursor.events or cursor.sent) - len(samples)
                yield Block(source, first, samples, (cursor.key, cursor.to_json()))
                file.fault = None
            file.cursor = cursor
        file.fault = (fault, file.fault[1] if file.fault else time.monotonic()) if fault else None

    def _delete(self, inode: str, file: _Watched, rest_s: float) -> None:
        """In two scans. Once it is renamed nobody can open it, so the second look is conclusive."""
        cursor, path = file.cursor, self.folder / file.name
        assert cursor
        if cursor.first_bad is not None or (cursor.has_loose_end and rest_s < LOOSE_END_S):
            return
        if (writer := has_writer(str(path))) is None and not cursor.is_read_whole:
            if not self._is_unknown_said and path.exists():
                self._is_unknown_said = True
                note(
                    f"{path} and files like it are kept, since the system does not say whether "
                    "they are still open; run as their owner or with CAP_LEASE, on a local disk."
                )
            return
        try:
            status = path.stat()
            if writer or (inode_of(status), version_of(status)) != (inode, cursor.version):
                return
            if not _DOOMED.match(file.name):
                path.rename(path.with_name(f".fewbytes-{secrets.token_hex(4)}-{file.name}"))
                return
            path.unlink()
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                file.say(f"{path} cannot be deleted ({error.strerror}); check the folder's rights.")
            return
        self.spool.forget_cursors([cursor.key])
        del self._files[inode]
