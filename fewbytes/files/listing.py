"""Files in folders and zip archives alike, and what their names say about them."""

import gzip
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from fewbytes.errors import UserError
from fewbytes.files import pictures

MAX_FILES = 2_000_000
_KINDS = {
    **dict.fromkeys(pictures.SUFFIXES, "picture"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".tra", ".tes"), "table"),
    **dict.fromkeys((".txt", ".dat", ".data", ".log"), "text"),  # a table, or someone's notes
    **dict.fromkeys((".json", ".cbor"), "impulse"),
    **{f".{kind}": kind for kind in ("wav", "npy", "npz", "mat", "zip")},
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".parquet", ".h5", ".pkl", ".tar", ".tgz"), "other"),
    **dict.fromkeys((".mp3", ".flac", ".ogg", ".m4a", ".heic"), "other"),
}
_IDX_NAME = re.compile(r"idx\d|ubyte")
_NOTES = re.compile(r"readme|licen[cs]e|changelog")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ROLES = {
    **dict.fromkeys(("train", "training", "tra", "trn", "tr"), "train"),
    **dict.fromkeys(("test", "testing", "tes", "tst", "te"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
}
_DAMAGE = (OSError, ValueError, EOFError, struct.error, zipfile.BadZipFile, zlib.error)


def kind_of(name: str) -> str | None:
    """The format that a file's name promises."""
    name = name.lower().removesuffix(".gz")
    kind = _KINDS.get(name[name.rfind(".") :])
    if kind == "text" and _NOTES.match(name):
        return None
    return kind or ("idx" if _IDX_NAME.search(name) else None)


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def role_of(name: str) -> str | None:
    """train, test or validation, if the name has such a word: X_train, testData, digits.tra."""
    name = re.sub(r"(?i)^([xy])(?=train|test|val)", r"\1_", re.sub("(?i)t10k", "test", name))
    roles = {_ROLES[word] for word in words(name) if word in _ROLES}
    return roles.pop() if len(roles) == 1 else None


@contextmanager
def reporting_damage(path: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV in UTF-8.") from None
    except _DAMAGE as error:
        raise UserError(f"{path} cannot be read ({error}); save or copy it again.") from None


@dataclass(frozen=True, slots=True)
class File:
    path: str  # for a member, the archive's path and then its own
    parts: tuple[str, ...] = ()  # its path within the folder or archive that was listed
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else Path(self.path).name

    @property
    def kind(self) -> str | None:
        return kind_of(self.name)

    @property
    def size(self) -> int | None:
        """The bytes that open gives, if that is known."""
        if self.path.lower().endswith(".gz"):
            return None
        return self.member[1].file_size if self.member else Path(self.path).stat().st_size

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The content, unpacked. Whatever goes wrong in reading it names the file."""
        with reporting_damage(self.path), self._stream() as stream:
            if self.path.lower().endswith(".gz"):
                with gzip.open(stream) as unpacked:
                    yield cast(BinaryIO, unpacked)
            else:
                yield stream

    def _stream(self) -> BinaryIO:
        if not self.member:
            return open(self.path, "rb")  # noqa: PTH123 (a Path costs a tenth of a small picture)
        try:
            return cast(BinaryIO, self.member[0].open(self.member[1]))
        except RuntimeError as error:  # a password, or a rare compression
            raise UserError(f"{self.path} cannot be unpacked ({error}); unzip it first.") from None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _walk(folder: str, parts: tuple[str, ...], above: tuple[str, ...]) -> Iterator[File]:
    if (real := os.path.realpath(folder)) in above:  # a link back up
        return
    with os.scandir(folder) as found:
        entries = [entry for entry in found if not _is_hidden(entry.name)]
    for entry in sorted(entries, key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _walk(entry.path, (*parts, entry.name), (*above, real))
        elif entry.is_file() or entry.is_symlink():
            yield File(entry.path, (*parts, entry.name))


def _members(path: str) -> Iterator[File]:
    with reporting_damage(path):
        archive = zipfile.ZipFile(path)
    named = []
    for info in archive.infolist():
        name = info.filename
        if not info.flag_bits & 0x800:  # macOS and Linux write UTF-8 without saying so
            name = name.encode("cp437").decode(errors="replace")
        parts = tuple(part for part in re.split(r"[/\\]", name) if part not in ("", "."))
        if parts and not info.is_dir() and not any(map(_is_hidden, parts)):
            named.append(File("/".join((path, *parts)), parts, (archive, info)))
    yield from sorted(named, key=lambda file: file.parts)


def unsupported(file: File) -> UserError:
    return UserError(
        f"{file.path} is in a format that is not read; "
        "unpack it, or save it as CSV, WAV, PNG or .npz."
    )


def is_container(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def list_files(container: Path) -> list[File]:
    """All that a folder or a zip holds at any depth, by name, but for hidden files."""
    files = []
    for file in _walk(str(container), (), ()) if container.is_dir() else _members(str(container)):
        files.append(file)
        if len(files) > MAX_FILES:
            raise UserError(f"{container} holds more than {MAX_FILES:,} files; give fewer.")
    return files
