"""Files and folders that appear whole or not at all, and that notice damage when they are read."""

import ctypes
import filecmp
import hashlib
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fewbytes.cli import note
from fewbytes.errors import UserError

CHECKSUMS = "SHA256SUMS"  # in the form that `sha256sum --check` reads
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def write_json(path: Path, kind: str, version: int, fields: dict[str, Any]) -> None:
    document = {"format": f"fewbytes-{kind}", "version": version, **fields}
    path.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    """A document from write_json whose version is at most this one."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
        is_kind, is_newer = document["format"] == f"fewbytes-{kind}", document["version"] > version
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UserError(f"{path} is truncated or damaged; restore it from a copy.") from None
    if not is_kind:
        raise UserError(f"{path} is a {document['format']} file; give a {kind} folder instead.")
    if is_newer:
        raise UserError(
            f"{path} has format version {document['version']} and this release reads up to "
            f"{version}; upgrade fewbytes."
        )
    return document


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksums(folder: Path) -> dict[str, str]:
    lines = (folder / CHECKSUMS).read_text(encoding="utf-8", errors="replace").splitlines()
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines)}


def verify(folder: Path, *names: str) -> None:
    """Refuse a staged folder in which one of these files is missing or has changed."""
    recorded = _checksums(folder) if (folder / CHECKSUMS).is_file() else {}
    for name in (CHECKSUMS, *names):
        path = folder / name
        if not path.is_file():
            raise UserError(f"{path} is missing; restore it from a copy.")
        if name != CHECKSUMS and _digest(path) != recorded.get(name):
            raise UserError(f"{path} is truncated or altered; restore it from a copy.")


@contextmanager
def staged_file(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield an empty file that takes this one's place, in one step, when the block succeeds."""
    stage = _stage_beside(path)
    try:
        with open(stage, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        sync(stage)
        stage.replace(path)
        sync(path.parent)
    finally:
        stage.unlink(missing_ok=True)


def require_replaceable(folder: Path, marker: str) -> None:
    """Refuse a folder with contents, unless the marker file shows that it is one of ours."""
    is_foreign = folder.exists() and not (folder / marker).is_file()
    if is_foreign and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already holds other files; give a new or empty folder.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise UserError(f"{folder} is replaced as a whole; run this command from outside it.")


def _link(source: str | Path, target: str | Path) -> None:
    """A second name where the disk allows it: nothing is copied, and an open log stays open."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)
        if not Path(target).is_symlink():
            sync(Path(target))


def link_tree(source: Path, target: Path) -> None:
    """Have a file or a whole folder at a second place too."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, copy_function=_link)
    else:
        _link(source, target)


def keep_users_files(old: Path, stage: Path, skip: Collection[str] = ()) -> None:
    """Bring over all that was added to the old folder or edited in it, but for the names in skip.

    A file that was edited, or whose name the stage has taken, is kept as NAME.edited.
    """
    written = _checksums(old) if (old / CHECKSUMS).is_file() else {}
    for path in old.rglob("*"):
        name = path.relative_to(old)
        target, recorded = stage / name, written.get(name.as_posix())
        is_folder = path.is_dir() and not path.is_symlink()
        if is_folder or name.parts[0] in skip or name == Path(CHECKSUMS):
            continue
        if path.is_file() and (
            (recorded and _digest(path) == recorded)
            or (target.is_file() and filecmp.cmp(path, target, shallow=False))
        ):
            continue
        if recorded or os.path.lexists(target):
            names = (Path(f"{name}.edited{count or ''}") for count in itertools.count())
            kept = next(new for new in names if not os.path.lexists(old / new))
            note(f"{path} is not as it was written, so it is kept as {kept.name}.")
            target = stage / kept
        target.parent.mkdir(parents=True, exist_ok=True)
        _link(path, target)


@contextmanager
def staged_folder(
    folder: Path, marker: str, carry_over: Callable[[Path, Path], None] = keep_users_files
) -> Iterator[Path]:
    """Yield an empty folder that takes this one's place, in one step, when the block succeeds.

    Just before that, carry_over(old, stage) brings over what must not be lost.
    """
    require_replaceable(folder, marker)
    folder = folder.resolve()
    stage = _stage_beside(folder)
    stage.mkdir()
    try:
        yield stage
        _seal(stage)
        if folder.exists():
            carry_over(folder, stage)
            for parent, _, _ in os.walk(stage):
                sync(Path(parent))
            _exchange(stage, folder)
        else:
            stage.rename(folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _stage_beside(place: Path) -> Path:
    """A new hidden name. Whatever killed processes had staged for this place is removed."""
    place.parent.mkdir(parents=True, exist_ok=True)
    pattern = re.compile(rf"\.{re.escape(place.name)}\.(\d{{1,9}})\.[0-9a-f]{{8}}\.partial")
    for path in place.parent.iterdir():
        # Signal 0 only asks whether the process exists, on POSIX.
        if os.name == "posix" and (staged := pattern.fullmatch(path.name)):
            try:
                os.kill(int(staged[1]), 0)
            except ProcessLookupError:
                shutil.rmtree(path, ignore_errors=True)
                with suppress(OSError):
                    path.unlink()
            except PermissionError:
                pass  # another user's, and running
    return place.with_name(f".{place.name}.{os.getpid()}.{secrets.token_hex(4)}.partial")


def _seal(stage: Path) -> None:
    """List the stage's files with their checksums, and put it all on the disk."""
    paths = sorted(stage.rglob("*"))
    # A folder with checksums of its own answers for itself.
    sealed = {path.parent for path in paths if path.name == CHECKSUMS}
    files = [path for path in paths if path.is_file() and sealed.isdisjoint(path.parents)]
    lines = [f"{_digest(path)}  {path.relative_to(stage).as_posix()}\n" for path in files]
    (stage / CHECKSUMS).write_text("".join(lines), encoding="utf-8")
    for path in (*paths, stage / CHECKSUMS, stage):
        sync(path)


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk."""
    if os.name == "posix":  # elsewhere a folder cannot be opened
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _exchange(stage: Path, folder: Path) -> None:
    """Swap two folders: in one step where Linux can, else with the old one kept beside."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    if swap and swap(_AT_FDCWD, bytes(stage), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE) == 0:
        return
    previous = stage.with_suffix(".previous")
    folder.rename(previous)
    stage.rename(folder)
    previous.rename(stage)
