"""A server's logged results, and the table that says what each device was seeing and when."""

import hashlib
import json
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes import packing
from fewbytes.cli import note
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.files.columns import list_names
from fewbytes.files.converted import as_text
from fewbytes.files.lines import Dialect, Row, open_text, plain, read_line
from fewbytes.files.listing import File
from fewbytes.server_model import UNKNOWN

COLUMNS = ("device", "from", "to", "label")
_PIECES = 6  # of each stretch, where a class has too few stretches to hold one back
_FORMULA_GUARD = re.compile(r"^'(?='*[=+\-@])")  # which keeps a spreadsheet from running a name


@dataclass(frozen=True)
class Stretch:
    device: str
    start: datetime
    end: datetime  # inclusive
    label: str
    row: int


@dataclass(frozen=True, eq=False)
class Logged:
    """The labelled results of one profile."""

    levels: NDArray[np.uint8]
    labels: list[str]
    keys: NDArray[np.uint64]
    groups: NDArray[np.int64]


def _table_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """The four cells of each row below the header, which also tells the separator."""
    with open_text(as_text(File(str(path)))) as text:
        lines = text.readlines()
    for mark in ",;\t|":
        places, width = None, 0
        for at, row in Dialect(mark).rows(lines, str(path)):
            names = [*map(plain, row)]
            if set(COLUMNS) <= set(names):  # again, in tables that were joined
                if twice := [name for name in COLUMNS if names.count(name) > 1]:
                    raise UserError(f"{path} has two columns named {twice[0]}; rename one.")
                places, width = [names.index(name) for name in COLUMNS], len(row)
            elif places and row:
                if any(row[width:]):
                    raise UserError(
                        f"{path}, row {at + 1}, has more cells than the header; put quotes "
                        f"around any that holds {mark!r}."
                    )
                yield at + 1, [_FORMULA_GUARD.sub("", (row + [""] * width)[k]) for k in places]
        if places:
            return
    raise UserError(f"{path} needs a header with the columns {', '.join(COLUMNS)}.")


def _moment(cell: str, place: str) -> datetime:
    try:
        moment = datetime.fromisoformat(re.sub(r" ?(UTC|Z)$", "Z", cell.upper()))
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise UserError(
            f"{place}: {cell!r} is not a time with its zone; write it as 2027-03-01T14:30:00Z "
            "for UTC, which results use, or as 2027-03-01T15:30:00+01:00."
        )
    return moment


def read_labels(path: str | Path) -> list[Stretch]:
    """The stretches that the table names. Rows with an empty label are left out."""
    stretches, unnamed = [], 0
    for row, (device, start, end, label) in _table_rows(Path(path)):
        place = f"{path}, row {row}"
        stretch = Stretch(device, _moment(start, place), _moment(end, place), label, row)
        if stretch.end < stretch.start:
            raise UserError(f"{place}, ends before it begins; swap from and to.")
        if label == UNKNOWN:
            raise UserError(
                f"{place}: a class cannot be named {UNKNOWN}; name it, or drop the row."
            )
        stretches += [stretch] * bool(label)
        unnamed += not label
    if not stretches:
        raise UserError(f"{path} has no row with a label; name a stretch in it.")
    if unnamed:
        note(f"{unnamed:,} rows of {path} have no label, and are left out.")
    return stretches


def _by_device(stretches: Sequence[Stretch]) -> dict[str, list[Stretch]]:
    """In the order of time, and each ending later than the one before it."""
    found: dict[str, list[Stretch]] = defaultdict(list)
    for stretch in sorted(stretches, key=lambda each: each.start):
        own = found[stretch.device]
        if own and stretch.start < own[-1].end and stretch.label != own[-1].label:
            raise UserError(
                f"Rows {own[-1].row} and {stretch.row} of the labels overlap, and say "
                f"{own[-1].label!r} and {stretch.label!r} of device {stretch.device}; mend one."
            )
        if not own or stretch.end > own[-1].end or stretch.label != own[-1].label:
            own.append(stretch)
    return dict(found)


def _results(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its place. The last line may be one that the server is still writing."""
    file, number = File(str(path)), 0
    with open_text(file) as text:
        while line := read_line(text, file):
            place = f"{path}, line {(number := number + 1)}"
            try:
                result = json.loads(line)
                result["device"] = result["device"].strip()  # as a table's cells are
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                if line.isspace() or (line[0] == "{" and not line.endswith("\n")):
                    continue
                raise UserError(
                    f"{place}, is not a result; give the lines of JSON that the server's "
                    "--results wrote."
                ) from None
            yield place, result


def _groups(rows: Sequence[int], labels: Sequence[str]) -> NDArray[np.int64]:
    """For results in the order of their rows and times: each stretch, or each piece of one."""
    _, first, stretch, sizes = np.unique(
        rows, return_index=True, return_inverse=True, return_counts=True
    )
    stretches = Counter(labels[at] for at in first)
    pieces = np.array([1 if stretches[labels[at]] >= _PIECES else _PIECES for at in first])
    piece = (np.arange(len(rows)) - first[stretch]) * pieces[stretch] // sizes[stretch]
    return np.asarray(stretch * _PIECES + piece)


def _logged(encoder: Encoder, found: Mapping[bytes, tuple[int, datetime, str, bytes]]) -> Logged:
    keys = sorted(found, key=lambda key: found[key][:2])
    rows, _, labels, payloads = zip(*map(found.__getitem__, keys), strict=True)
    packed = np.frombuffer(b"".join(payloads), np.uint8).reshape(len(keys), -1)
    levels = packing.unpack(packed, encoder.d, encoder.bits)
    return Logged(levels, [*labels], np.frombuffer(b"".join(keys), "<u8"), _groups(rows, labels))


def read_results(
    paths: Sequence[str | Path], stretches: Sequence[Stretch], encoders: Sequence[Encoder]
) -> dict[str, Logged]:
    """The results that lie in the stretches, by profile. A repeated one counts once."""
    by_device, by_tag = _by_device(stretches), {f"{each.tag:06x}": each for each in encoders}
    found: dict[str, dict[bytes, tuple[int, datetime, str, bytes]]] = defaultdict(dict)
    unused: Counter[str] = Counter()
    for place, result in (each for path in paths for each in _results(Path(path))):
        if not (own := by_device.get(result["device"])):
            continue
        try:
            moment = datetime.fromisoformat(result.get("sample_time") or result["time"])
            at = bisect_right(own, moment, key=lambda each: each.start) - 1
            if at < 0 or moment > own[at].end:
                continue
            if "payload" not in result:
                unused["were logged with no payload, by an older server"] += 1
            elif not (encoder := by_tag.get(tag := result["tag"])):
                unused[f"have the tag {tag}, which is not this fleet's"] += 1
            elif len(payload := bytes.fromhex(result["payload"])) != encoder.payload_bytes:
                raise ValueError
            else:
                identity = repr(
                    (result["device"], tag, result["sequence"], result["sample"], payload)
                )
                key = hashlib.blake2b(identity.encode(), digest_size=8).digest()
                found[tag][key] = own[at].row, moment, own[at].label, payload
        except (ValueError, TypeError, LookupError):
            raise UserError(f"{place}, is a damaged result; restore the file or drop it.") from None

    reasons = [f"{count:,} of the named results {why}" for why, count in unused.items()]
    if not found:
        cause = "; ".join(reasons) or "check its devices' names, and its times against sample_time"
        raise UserError(f"No result that can be used lies in a stretch of the labels: {cause}.")
    for reason in reasons:
        note(f"{reason}; they are left out.")
    used = {row for own in found.values() for row, *_ in own.values()}
    if empty := sorted({each.row for own in by_device.values() for each in own} - used):
        note(f"These rows of the labels match no result: {list_names([*map(str, empty)])}.")
    return {by_tag[tag].name: _logged(by_tag[tag], own) for tag, own in found.items()}
