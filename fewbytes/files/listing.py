"""Files in folders and zip archives alike, and what their names say about them."""

import gzip
import io
import os
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, cast

from fewbytes.errors import UserError
from fewbytes.files import pictures

MAX_FILES = 2_000_000
MAX_DECODED_BYTES = 1 << 28  # of a file that is decoded whole
_SUFFIXES = {
    "picture": " ".join(pictures.SUFFIXES),
    "table": ".csv .tsv .tab .tra .tes",
    "text": ".txt .dat .data .log .jsonl",  # a table, or someone's notes
    "workbook": ".xlsx .xlsm .xls .ods",
    "sound": ".wav .flac .ogg .oga .opus .mp3 .aif .aiff .w64 .rf64",
    "impulse": ".json .cbor",
    "other": ".h5 .pkl .tar .tgz .m4a .heic",
    **{kind: f".{kind}" for kind in ("arff", "parquet", "ts", "npy", "npz", "mat", "zip")},
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
TABLES = ("table", "text", "workbook", "parquet", "arff")
_is_sensor = re.compile(
    r"acc(el\w*)?|(lin|total|user)acc\w*|gyr\w*|mag(net\w*)?|gravity|orientation|rotation|compass|"
    r"baro\w*|pressure|location|gps|light|proximity|pedometer|microphone|battery|"
    r"linear|total|uncalibrated|wrist"
).fullmatch
_ABOUT = re.compile(r"(?i)(.*/)?(meta(data)?/[^/]*|(meta_?data|annotations?|tags)\.\w+)")
_IDX_NAME = re.compile(r"idx\d|ubyte")
_NOTES = re.compile(r"readme|licen[cs]e|changelog|requirements")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ROLES = {
    **dict.fromkeys(("train", "training", "tra", "trn", "tr"), "train"),
    **dict.fromkeys(("test", "testing", "tes", "tst", "te"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
}
_DAMAGE = (OSError, ValueError, EOFError, struct.error, zipfile.BadZipFile, zlib.error)


@lru_cache(1 << 16)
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
def decoding(path: str, damage: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """Names the file if it is damaged. A library's decoder may then raise anything."""
    try:
        yield
    except UserError:
        raise
    except MemoryError:
        raise UserError(f"{path} needs more memory than there is; split it.") from None
    except damage as error:
        said = str(getattr(error, "error_string", error)).partition("\n")[0].rstrip(".")
        reason = said or "it ends too soon"
        raise UserError(f"{path} cannot be read ({reason}); save or copy it again.") from None


@dataclass(frozen=True, slots=True)
class File:
    path: str  # for a member, the archive's path and then its own
    parts: tuple[str, ...] = ()  # its path within the folder or archive that was listed
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None
    is_excerpt: ClassVar[bool] = False  # if so, its ends are not those of a capture

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else Path(self.path).name

    @property
    def kind(self) -> str | None:
        return kind_of(self.name)

    @property
    def stem(self) -> str:
        name = self.name.removesuffix(".gz")
        return name.rpartition(".")[0] or name

    @property
    def is_metadata(self) -> bool:
        """Whether it is a table about the recordings, as phones export beside them."""
        return self.kind in TABLES and bool(
            _ABOUT.fullmatch("/".join(self.parts[-2:]) or self.name)
        )

    @property
    def is_gzipped(self) -> bool:
        return self.path.lower().endswith(".gz")

    @property
    def size(self) -> int | None:
        """The bytes that open gives, if that is known."""
        if self.is_gzipped:
            return None
        return self.member[1].file_size if self.member else Path(self.path).stat().st_size

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The content, unpacked. Whatever goes wrong in reading it names the file."""
        with decoding(self.path, _DAMAGE), self._stream() as stream:
            yield cast(BinaryIO, gzip.open(stream)) if self.is_gzipped else stream  # noqa: SIM115

    def read(self) -> bytes:
        with self.open() as stream:
            return joined(iter(lambda: stream.read(1 << 20), b""), self, MAX_DECODED_BYTES)

    def _stream(self) -> BinaryIO:
        if not self.member:
            return open(self.path, "rb")  # noqa: PTH123 (a Path costs a tenth of a small picture)
        try:
            return cast(BinaryIO, self.member[0].open(self.member[1]))
        except RuntimeError as error:  # a password, or a rare compression
            raise UserError(f"{self.path} cannot be unpacked ({error}); unzip it first.") from None


@dataclass(frozen=True)
class InMemory(File):
    content: bytes = b""
    is_gzipped = False

    @property
    def size(self) -> int:
        return len(self.content)

    def _stream(self) -> BinaryIO:
        return io.BytesIO(self.content)


def joined(pieces: Iterable[bytes], file: File, most_bytes: int) -> bytes:
    content = io.BytesIO()
    for piece in pieces:
        if content.tell() + content.write(piece) > most_bytes:
            raise UserError(f"{file.path} unpacks to over {most_bytes:,} bytes; split it.")
    return content.getvalue()


def library(module: str, file: File) -> Any:
    """Imported only now, so that a device needs and loads just what its input takes."""
    try:
        return sys.modules.get(module) or import_module(module)
    except (ImportError, OSError) as error:
        package = module.partition(".")[0].replace("_", "-")
        raise UserError(f"{file.path} needs {package} ({error}); install that.") from None


@lru_cache(1 << 10)
def sensor_of(name: str) -> str:
    """The words of a name that are a sensor's: 'linear accelerometer', or 'acc' for acc_01.txt."""
    return " ".join(filter(_is_sensor, words(name)))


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


def _members(path: str, above: tuple[str, ...] = ()) -> Iterator[File]:
    with decoding(path):
        archive = zipfile.ZipFile(path)
    named = []
    for info in archive.infolist():
        name = info.filename
        if not info.flag_bits & 0x800:  # macOS and Linux write UTF-8 without saying so
            name = name.encode("cp437").decode(errors="replace")
        parts = tuple(part for part in re.split(r"[/\\]", name) if part not in ("", "."))
        if parts and not info.is_dir() and not any(map(_is_hidden, parts)):
            named.append(File("/".join((path, *parts)), (*above, *parts), (archive, info)))
    yield from sorted(named, key=lambda file: file.parts)


def unsupported(file: File) -> UserError:
    cure = "unpack it, or save it as CSV, WAV, PNG or .npz"
    return UserError(f"{file.path} is in a format that is not read; {cure}.")


def is_container(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def list_files(container: Path) -> list[File]:
    """All that a folder or a zip holds at any depth, by name, but for hidden files."""
    found = _walk(str(container), (), ()) if container.is_dir() else _members(str(container))
    if len(files := [*islice(found, MAX_FILES + 1)]) > MAX_FILES:
        raise UserError(f"{container} holds more than {MAX_FILES:,} files; give fewer.")
    if container.is_dir() and {file.kind for file in files} - {None} == {"zip"}:
        zips = [file for file in files if file.kind == "zip"]  # each as if it were unpacked
        return [m for z in zips for m in _members(z.path, (*z.parts[:-1], z.stem))]
    return files
