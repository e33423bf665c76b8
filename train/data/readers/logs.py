"""A table's rows in bulk, and a log's rows as recordings."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.files.arrays import MAX_READINGS
from fewbytes.files.clock import clock_columns, clock_step, rate_of
from fewbytes.files.column_roles import column_roles
from fewbytes.files.columns import match_columns
from fewbytes.files.lines import open_text
from fewbytes.files.listing import File
from fewbytes.files.table_cells import PIECE_CHARACTERS, Cells
from fewbytes.files.table_layout import Table, open_table
from train.data.labels import Labels, join_labels, require_classes
from train.data.readers.bulk import narrowed, parse_pieces
from train.data.readers.columns import group_column, has_several_classes
from train.data.readers.load import DataLoad, Labelled, Recording, require_size


class Content(NamedTuple):
    x: NDArray[Any]
    texts: dict[int, Labels]  # by column
    breaks: Sequence[int]


class TableReader:
    """For one table, and for others that are laid out alike."""

    def __init__(self, table: Table, load: DataLoad, *, has_label: bool) -> None:
        self.load, schema = load, load.schema
        used, label_at = match_columns(schema, table.header, table.width, table.file.path, table)
        self.label_at, self.group_at = label_at if has_label else None, group_column(table, schema)
        named = [at for at in (self.label_at, self.group_at) if at is not None]
        is_bare = not table.is_capture or len(used) + len(named) == table.width
        roles = {} if is_bare else column_roles([table], is_log=True)
        roles = {at: role for at, role in roles.items() if at not in (*used, *named)}
        ids = (at for at in roles if roles[at] in ("id", "who"))  # a new trial is a new recording
        named += [at for at in ids if 0 < 8 * len({*table.column(at)} - {""}) <= len(table.head)]
        may_ask = load.is_first and not (has_label or schema.ignore or schema.columns)
        self._hints = [at for at in roles if may_ask and roles[at] in ("label", "text")]
        self.cells = Cells(table, used, named + self._hints, self.label_at is not None)
        self.clocks = clock_columns(table, {*used, *named})

    def read(self) -> Content:
        cells, load = self.cells, self.load
        pieces, texts, breaks, count = [], [], list[int](), 0
        with load.bar(cells.table.file.size, "B") as bar:
            for characters, piece in parse_pieces(cells):
                breaks += [count + at for at in piece.breaks]
                count += len(piece.x)
                require_classes(0 if self.label_at is None else len(set(piece.texts[0][0])))
                if not cells.table.is_capture or count * len(cells.used) > MAX_READINGS:
                    require_size(count, len(cells.used))
                pieces.append(piece.x)
                texts.append([Labels(*text) for text in piece.texts])
                bar.update(characters)
        joined = np.empty((count, len(cells.used)), np.result_type(*{x.dtype for x in pieces}))
        while pieces:  # each is freed once it is copied
            x = pieces.pop()
            joined[count - len(x) : count] = x
            count -= len(x)
        load.remarks += cells.table.remarks
        columns = map(join_labels, zip(*texts, strict=True))
        return Content(joined, dict(zip(cells.named, columns, strict=True)), breaks)

    def read_alike(self, file: File) -> tuple[Content, str] | None:
        """A small table that starts as this one does needs no survey, which takes the most time."""
        cells, table = self.cells, self.cells.table
        if not table.dialect.delimiter or file.kind not in ("table", "text"):
            return None
        with open_text(file) as source:
            text, above = source.read(PIECE_CHARACTERS), "".join(table.above)
        if len(text) == PIECE_CHARACTERS or not text.startswith(above):
            return None
        try:
            x, texts, breaks = cells.parse_regular(text := table.dialect.bare(text[len(above) :]))
        except ValueError:
            return None
        named = {at: Labels(*own) for at, own in zip(cells.named, texts, strict=True)}
        return None if cells.may_be_cut(text) else (Content(narrowed(x), named, breaks), text)

    def _step(self, text: str | None) -> float | None:
        table, load = self.cells.table, self.load
        for at in self.clocks:
            if step := clock_step(table, at, text or next(self.cells.uncut())):
                if load.clock_unit_s is None and (rate_hz := rate_of(table, at, step)):
                    load.clock_unit_s = 10.0 ** round(-math.log10(rate_hz * step))
                return step
        return None

    def runs(
        self,
        content: Content,
        label: Labels | str,
        group: Labels | str | None,
        text: str | None = None,
    ) -> Iterator[Recording]:
        """A recording ends where the label, the group or the number of a trial changes."""
        x, step, breaks = content.x, self._step(text), np.array(content.breaks, int)
        for at in self._hints:
            if 1 < len(names := content.texts.pop(at).names) <= len(x) / 10 and all(names):
                raise has_several_classes(self.load.path, self.cells.table, at)
        if group is None and self.group_at is not None:
            group = content.texts[self.group_at]
        marks = [own for own in (label, group, *content.texts.values()) if isinstance(own, Labels)]
        cuts = {at + 1 for own in marks for at in np.flatnonzero(np.diff(own.index)).tolist()}
        for a, b in pairwise([0, *sorted(cuts), len(x)]):
            name, who = (
                o.names[o.index[a]] if isinstance(o, Labels) else o for o in (label, group)
            )
            gaps = (breaks[slice(*breaks.searchsorted([a, b]))] - a).tolist() if len(breaks) else ()
            yield Recording(x[a:b], name or "", who, gaps, step)


def read_logs(entries: list[Labelled], load: DataLoad) -> Iterator[Recording]:
    """Tables whose classes are known."""
    reader = None
    with load.bar(len(entries), " recordings") as bar:
        for entry in entries:
            if reader and (found := reader.read_alike(entry.file)):
                yield from reader.runs(found[0], entry.label, entry.group, found[1])
            else:
                table = open_table(entry.file, load.schema, is_capture=True)
                reader = TableReader(table, load, has_label=False)
                yield from reader.runs(reader.read(), entry.label, entry.group)
            bar.update()
