"""Finds the training data's columns again in a later file."""

import math

from fewbytes.errors import UserError
from fewbytes.files.column_roles import BOOKKEEPING, column_roles
from fewbytes.files.columns import Columns, list_names
from fewbytes.files.lines import plain
from fewbytes.schema import Schema

Match = tuple[list[int], int | None]  # the readings in the order of training, and any label


def _by_name(schema: Schema, table: Columns) -> Match:
    trained, names = [*map(plain, schema.header)], [*map(plain, table.header)]
    if names == trained:
        return schema.used, schema.label_at
    places: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        places.setdefault(name, []).append(at)
    used = []
    for at in schema.used:
        if not places.get(trained[at]):
            raise UserError(
                f"{table.path} has no column {schema.header[at]!r}; "
                f"give it those of the training data: {list_names(schema.column_names)}."
            )
        used.append(places[trained[at]].pop(0))
    label = [] if schema.label_at is None else places.get(trained[schema.label_at])
    return used, label[0] if label else None


def _by_place(schema: Schema, present: list[int]) -> list[Match]:
    """Each way in which these could be the training data's columns, less some unneeded ones."""
    label, unused, ways = {schema.label_at}, set(schema.unused), []
    blank_end = {schema.width - 1} & unused
    for gone in (set(), label, unused, label | unused, blank_end, label | blank_end):
        kept = [at for at in range(schema.width) if at not in gone]
        if len(kept) == len(present):
            place: dict[int | None, int] = dict(zip(kept, present, strict=True))
            ways.append(([place[at] for at in schema.used], place.get(schema.label_at)))
    return ways


def match_columns(schema: Schema, table: Columns) -> Match:
    if table.header and schema.header:
        return _by_name(schema, table)
    present = [*range(table.width)] if table.width == schema.width else table.present
    wanted = len(schema.used) or math.prod(schema.shape) // (schema.window or 1)
    ways, labels = _by_place(schema, present), table.named_labels
    if not ways or (labels and ways[0][1] not in labels):
        labels = labels or table.texts
        roles = column_roles([table]) if table.head and table.width > wanted else {}
        used = [at for at in present if at not in labels and roles.get(at) not in BOOKKEEPING]
        if len(used) == wanted:
            return used, labels[0] if len(labels) == 1 else None
    if not ways:
        whole = f", or all {schema.width} of the training data" if schema.width > wanted else ""
        raise UserError(
            f"{table.path} has {len(present)} columns but the model takes {wanted}; "
            f"give just those{whole}."
        )
    if len(ways) > 1:
        ways = [way for way in ways if set(table.texts).isdisjoint(way[0])] or ways
    if any(way[0] != ways[0][0] for way in ways):
        raise UserError(
            f"{table.path} has {len(present)} of the training data's {schema.width} columns, and "
            f"nothing says which; give all of them, or just the {wanted} readings."
        )
    return ways[0]
