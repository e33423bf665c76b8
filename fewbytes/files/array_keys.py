"""Which of a file's named arrays are samples and which are labels, by name or else by shape."""

import math
from collections.abc import Mapping

from fewbytes.errors import UserError
from fewbytes.files.columns import list_names
from fewbytes.files.listing import role_of, words
from fewbytes.schema import Schema

Shapes = Mapping[str, tuple[int, ...]]
SAMPLE_WORDS = {"x", "fea", "data", "features", "images", "samples", "inputs", "signals"}
LABEL_WORDS = {"y", "gnd", "labels", "label", "target", "targets", "class", "classes"}
GROUP_WORDS = {"group", "groups", "subject", "subjects", "user", "users", "speaker", "speakers"}


def _words(key: str) -> set[str]:
    found = set(words(key.rpartition(".")[2]))  # a struct's field, not the struct
    return found | {word[0] for word in found if role_of(word) and word[0] in "xy"}


def _is_vector(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) == max(shape, default=1)


def _one(keys: list[str], names: set[str], path: str, cure: str) -> str:
    named = [key for key in keys if _words(key) & names]
    named = [key for key in named if not role_of(key) and _words(key) <= names] or named or keys
    if len(named) > 1:
        raise UserError(f"{path} has both {named[0]} and {named[1]}; {cure}.")
    return named[0]


def sample_keys(shapes: Shapes, schema: Schema, path: str) -> dict[str, str]:
    """The key of the samples of each part: train, validation or test."""
    keys = [
        key
        for key, shape in shapes.items()
        if key not in (schema.label, schema.group, *schema.ignore)
        and not _words(key) & LABEL_WORDS
        and len(shape) > 1
        and math.prod(shape) > 1
    ]
    keys = [key for key in keys if not _is_vector(shapes[key])] or keys
    if not keys:
        raise UserError(
            f"{path} holds {list_names(list(shapes)) or 'nothing'}, and no samples; "
            "save an array with a row for each sample."
        )
    by_role: dict[str, list[str]] = {}
    for key in keys:
        by_role.setdefault(role_of(key) or "", []).append(key)
    unnamed = by_role.pop("", [])
    if len(unnamed) == 2 and not by_role:  # as numpy.savez(x, y, x, y) leaves them
        small, large = sorted(unnamed, key=shapes.__getitem__)
        if shapes[small][1:] == shapes[large][1:] and shapes[small] != shapes[large]:
            counts = {math.prod(shape) for shape in shapes.values() if _is_vector(shape)}
            if {shapes[small][0], shapes[large][0]} <= counts:
                return {"train": large, "test": small}
    if unnamed and "train" not in by_role:
        by_role["train"] = unnamed
    cure = "name the one that is not the samples with --ignore"
    return {role: _one(found, SAMPLE_WORDS, path, cure) for role, found in by_role.items()}


def _namesakes(asked: str, keys: list[str]) -> list[str]:
    """The key itself or, for another part, its like: ids_test for ids_train."""
    stem = {word for word in _words(asked) if not role_of(word)}
    return [key for key in keys if key == asked] or [key for key in keys if stem <= _words(key)]


def group_key(shapes: Shapes, samples: str, schema: Schema) -> str | None:
    """The key that says who or what made each of these samples, if there is one."""
    counts = {shapes[samples][0], shapes[samples][-1]}
    keys = [
        key
        for key, shape in shapes.items()
        if key not in (samples, schema.label, *schema.ignore)
        and role_of(key) in (role_of(samples), None)
        and _is_vector(shape)
        and math.prod(shape) in counts
    ]
    named = [key for key in keys if _words(key) & GROUP_WORDS and not _words(key) & LABEL_WORDS]
    return next(iter(_namesakes(schema.group, keys) if schema.group else named), None)


def label_key(shapes: Shapes, samples: str, schema: Schema, path: str) -> str:
    """The key of the labels that go with these samples."""
    counts = {shapes[samples][0], shapes[samples][-1]}  # MATLAB users often count samples last
    keys = [
        key
        for key, shape in shapes.items()
        if key != samples
        and key not in schema.ignore
        and role_of(key) in (role_of(samples), None)
        and shape
        and (_is_vector(shape) or _words(key) & LABEL_WORDS or key == schema.label)
    ]
    if schema.label and schema.label in shapes:
        keys = _namesakes(schema.label, keys)
    else:
        keys = [key for key in keys if key != group_key(shapes, samples, schema)] or keys
    fitting = [key for key in keys if shapes[samples][0] in shapes[key]]
    fitting = fitting or [key for key in keys if counts & set(shapes[key])]
    fitting = fitting or [key for key in keys if _words(key) & LABEL_WORDS]
    if not fitting:
        raise UserError(f"{path} has {samples} but not its labels; add an array with one for each.")
    fitting = [key for key in fitting if role_of(key) == role_of(samples)] or fitting
    return _one(fitting, LABEL_WORDS, path, "name the labels with --label")
