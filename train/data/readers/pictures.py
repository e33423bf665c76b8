"""Picture files with known classes, brought to one shape."""

import math

import numpy as np

from fewbytes.files import pictures
from fewbytes.files.samples import read_picture
from fewbytes.preparation import describe_shape
from train.data.readers.load import ByRole, DataLoad, Labelled, LabelledArray, Parts, require_size

_SIDE = 64  # unless a shape is asked for, its square bounds the pixels: each costs flash
_SURVEYED = 64


def _survey(entries: list[Labelled], load: DataLoad) -> None:
    """Choose the shape and the depth from some pictures of every class."""
    some = {entry.label: entry for entry in entries}
    looks = []
    for entry in (*entries[:: 1 + len(entries) // _SURVEYED], *some.values()):
        with entry.file.open() as stream:
            looks.append(pictures.look_at(stream, entry.file.path, _SIDE))
    shape = load.schema.shape
    if not shape:
        height, width = map(int, np.median([look.size for look in looks], axis=0))
        shrink = min(1, math.sqrt(_SIDE**2 / (height * width)))
        shape = (max(1, round(height * shrink)), max(1, round(width * shrink)))
        shape += (3,) if any(look.has_colour for look in looks) else ()
        if any(look.size != shape[:2] for look in looks):
            size = describe_shape(shape)
            load.notes.append(f"The pictures are resized to {size}; --shape gives another size.")
    is_deep = pictures.picture_shape(shape)[2] == 1 and all(look.is_deep for look in looks)
    kind = load.schema.kind or "picture"
    load.set(shape=shape, kind=kind, full_scale=0xFFFF if is_deep else None)


def read_pictures(by_role: ByRole, load: DataLoad) -> Parts:
    load.refuse("pictures", "label", "ignore", "columns", "window", "order")
    if load.is_first:
        _survey(next(iter(by_role.values())), load)
    shape, is_deep = load.schema.shape, (load.schema.full_scale or 0) > 255
    parts: Parts = {}
    with load.bar(sum(map(len, by_role.values())), " pictures") as bar:
        for role, entries in by_role.items():
            require_size(len(entries), math.prod(shape))
            x = np.empty((len(entries), *shape), np.uint16 if is_deep else np.uint8)
            for row, entry in enumerate(entries):
                x[row] = read_picture(entry.file, load.schema)
                bar.update()
            parts[role] = LabelledArray.of(x, entries)
    return parts
