"""A table's rows in bulk, and a log's rows as recordings."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.files.arrays import MAX_READINGS
from fewbytes.files.clock import clock_step, clock_unit_s
from fewbytes.files.column_roles import column_roles
from fewbytes.files.lines import is_number, open_text, plain, to_number
from fewbytes.files.listing import File
from fewbytes.files.matching import match_columns
from fewbytes.files.table_cells import PIECE_CHARACTERS, Cells
from fewbytes.files.table_layout import Table, open_table
from fewbytes.schema import Schema
from train.data.labels import Labels, join_labels, require_classes
from train.data.readers.bulk import narrowed, parse_pieces
from train.data.readers.columns import has_several_classes
from train.data.readers.load import DataLoad, Labelled, Recording, require_size

Names = Labels | str | None  # one for each row, one for all, or none


class Content(NamedTuple):
    x: NDArray[Any]
    texts: dict[int, Labels]  # by column
    breaks: Sequence[int]
    text: str = ""  # that it was read from, if that is at hand


def _group_column(table: Table, schema: Schema) -> int | None:
    """Where this table says who made each row, if it does so as the training data did."""
    if schema.group_at is None or not (table.header and schema.header):
        return schema.group_at if table.width == schema.width else None
    name, names = plain(schema.header[schema.group_at]), [*map(plain, table.header)]
    return names.index(name) if name in names else None


def _sortable(cells: list[str]) -> NDArray[Any]:
    return np.array([*map(to_number, cells)] if all(map(is_number, cells)) else cells)


class TableReader:
    """For one table, and for others that are laid out alike."""

    def __init__(self, table: Table, load: DataLoad, *, has_label: bool) -> None:
        self.table, self.load, schema = table, load, load.schema
        used, label_at = match_columns(schema, table)
        self.label_at, self.group_at = label_at if has_label else None, _group_column(table, schema)
        named = [at for at in (self.label_at, self.group_at) if at is not None]
        is_bare = len(used) + len(named) == table.width
        roles = {} if is_bare else column_roles([table], is_log=table.is_capture)
        roles = {at: role for at, role in roles.items() if at not in (*used, *named)}
        self._clocks = [at for at in roles if roles[at] == "clock"]
        roles = roles if table.is_capture else {}
        ids = (at for at in roles if roles[at] in ("id", "who"))  # a new trial is a new recording
        named += [at for at in ids if 0 < 8 * len({*table.column(at)} - {""}) <= len(table.head)]
        may_ask = load.is_first and not (has_label or schema.ignore or schema.columns)
        self._hints = [at for at in roles if may_ask and roles[at] in ("label", "text")]
        self.cells = Cells(table, used, named + self._hints, self.label_at is not None)

    def read(self) -> Content:
        cells, load = self.cells, self.load
        pieces, texts, breaks, count = [], [], list[int](), 0
        with load.bar(self.table.file.size, "B") as bar:
            for piece in parse_pieces(cells, load.remarks.append):
                breaks += [count + at for at in piece.breaks]
                count += len(piece.x)
                require_classes(0 if self.label_at is None else len(set(piece.texts[0][0])))
                if not self.table.is_capture or count * len(cells.used) > MAX_READINGS:
                    require_size(count, len(cells.used))
                pieces.append(piece.x)
                texts.append([Labels(*text) for text in piece.texts])
                bar.update(piece.size)
        joined = np.empty((count, len(cells.used)), np.result_type(*{x.dtype for x in pieces}))
        while pieces:  # each is freed once it is copied
            x = pieces.pop()
            joined[count - len(x) : count] = x
            count -= len(x)
        columns = map(join_labels, zip(*texts, strict=True))
        return Content(joined, dict(zip(cells.named, columns, strict=True)), breaks)

    def read_alike(self, file: File) -> Content | None:
        """A small table that starts as this one does needs no survey, which takes the most time."""
        if file.kind not in ("table", "text"):
            return None
        with open_text(file) as source:
            text, above = source.read(PIECE_CHARACTERS), self.table.above
        if len(text) == PIECE_CHARACTERS or not text.startswith(above):
            return None
        piece = self.cells.convert_regular(text := self.table.dialect.bare(text[len(above) :]))
        may_be_cut = not above or not text.endswith("\n")
        if not piece or (may_be_cut and self.cells.with_sound_ends(text, len) != text):
            return None
        named = {at: Labels(*own) for at, own in zip(self.cells.named, piece.texts, strict=True)}
        return Content(narrowed(piece.x), named, piece.breaks, text)

    def time_order(self, count: int) -> NDArray[np.int64] | None:
        """The table's rows, so many, from earliest to latest, if it has a clock."""
        if not self._clocks:
            return None
        head = _sortable(self.table.column(self._clocks[0]))
        rises, falls = np.sum(head[1:] > head[:-1]), np.sum(head[1:] < head[:-1])
        if 4 * min(rises, falls) <= max(rises, falls):  # written in order, give or take a restart
            return np.arange(count)
        pieces = parse_pieces(Cells(self.table, [], self._clocks[:1], has_label=False))
        cells = [names[at] for piece in pieces for names, index in piece.texts for at in index]
        return np.argsort(_sortable(cells), kind="stable") if all(cells) else np.arange(count)

    def runs(self, content: Content, label: Names, group: Names) -> Iterator[Recording]:
        """A recording ends where the label, the group or the number of a trial changes."""
        x, breaks = content.x, np.array(content.breaks, int)
        step, clock = clock_step(self.table, self._clocks, content.text or self.cells.first_text())
        if step and not self.load.clock_unit_s:
            self.load.clock_unit_s = clock_unit_s(self.table, clock)
        for at in self._hints:
            if 1 < len(names := content.texts.pop(at).names) <= len(x) / 10 and all(names):
                raise has_several_classes(self.load.path, self.table, at)
        if group is None and self.group_at is not None:
            group = content.texts[self.group_at]
        marks = [own for own in (label, group, *content.texts.values()) if isinstance(own, Labels)]
        cuts = {at + 1 for own in marks for at in np.flatnonzero(np.diff(own.index)).tolist()}
        for a, b in pairwise([0, *sorted(cuts), len(x)]):
            name, who = (o.name_of(a) if isinstance(o, Labels) else o for o in (label, group))
            gaps = (breaks[slice(*breaks.searchsorted([a, b]))] - a).tolist() if len(breaks) else ()
            yield Recording(x[a:b], name or "", who, gaps, step)


def read_logs(entries: list[Labelled], load: DataLoad) -> Iterator[Recording]:
    """Tables whose classes are known."""
    reader = None
    with load.bar(len(entries), " recordings") as bar:
        for entry in entries:
            if not (reader and (content := reader.read_alike(entry.file))):
                table = open_table(entry.file, load.schema, is_capture=True)
                content = (reader := TableReader(table, load, has_label=False)).read()
            yield from reader.runs(content, entry.label, entry.group)
            bar.update()
