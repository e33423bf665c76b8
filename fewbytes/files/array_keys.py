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
    keys = [key for key, shape in shapes.items() if len(shape) > 1 and math.prod(shape) > 1]
    keys = [key for key in keys if key not in (schema.label, schema.group, *schema.ignore)]
    keys = [key for key in keys if not _words(key) & LABEL_WORDS]
    keys = [key for key in keys if not _is_vector(shapes[key])] or keys
    if not keys:
        held = list_names([*shapes]) or "nothing"
        raise UserError(f"{path} holds {held}, and no samples; save an array with a row for each.")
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


def label_and_group_keys(
    shapes: Shapes, samples: str, schema: Schema, path: str
) -> tuple[str, str | None]:
    """The key of these samples' labels, and any that says who or what made each."""
    counts = {shapes[samples][0], shapes[samples][-1]}  # MATLAB users often count samples last
    keys = [key for key in shapes if key not in (samples, *schema.ignore) and shapes[key]]
    keys = [key for key in keys if role_of(key) in (role_of(samples), None)]
    vectors = [key for key in keys if _is_vector(shapes[key])]
    named = [key for key in keys if _words(key) & LABEL_WORDS or key == schema.label]
    others = [key for key in vectors if math.prod(shapes[key]) in counts]
    groups = [key for key in others if _words(key) & GROUP_WORDS and key not in named]
    groups = _namesakes(schema.group, others) if schema.group else groups
    keys = [key for key in keys if key in (*vectors, *named)]
    if schema.label and schema.label in shapes:
        keys = _namesakes(schema.label, keys)
    else:
        keys = [key for key in keys if key not in groups[:1]] or keys
    fitting = [key for key in keys if shapes[samples][0] in shapes[key]]
    fitting = fitting or [key for key in keys if counts & set(shapes[key])]
    if not (fitting := fitting or [key for key in keys if key in named]):
        raise UserError(f"{path} has {samples} but not its labels; add an array with one for each.")
    fitting = [key for key in fitting if role_of(key) == role_of(samples)] or fitting
    labels = _one(fitting, LABEL_WORDS, path, "name the labels with --label")
    return labels, next((key for key in groups if key != labels), None)
