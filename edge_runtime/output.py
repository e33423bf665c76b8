"""Answers as text."""

import json
from collections.abc import Iterable
from functools import cache

from edge_runtime.pipeline import Answered
from fewbytes.cli import note


@cache
def _lines(classes: tuple[str, ...]) -> list[str]:
    """Each name on exactly one line, whatever it holds."""
    return [f"{name if name.splitlines() == [name] else json.dumps(name)}\n" for name in classes]


def _records(result: Answered) -> str:
    entry, source = result.entry, json.dumps(result.entry.source)
    return "".join(
        f'{{"source": {source}, "index": {entry.first + sample}, "sequence": {entry.sequence}, '
        f'"sample": {sample}, "label": {json.dumps(result.classes[label])}, '
        f'"confidence": {confidence / 255:.3f}}}\n'
        for sample, (label, confidence) in enumerate(result.answers.tolist())
    )


def _this_run(results: Iterable[Answered]) -> Iterable[Answered]:
    """Answers to an earlier run's samples would shift the labels, so they go to stderr."""
    for result in results:
        if result.is_left_over:
            note(_records(result).rstrip())
        else:
            yield result


def print_labels(results: Iterable[Answered]) -> None:
    for result in _this_run(results):
        lines = map(_lines(result.classes).__getitem__, result.answers["label"].tolist())
        print("".join(lines), end="", flush=True)


def print_records(results: Iterable[Answered]) -> None:
    for result in results:
        print(_records(result), end="", flush=True)


def print_object(results: Iterable[Answered], fields: dict[str, str]) -> None:
    labels: list[str] = []
    for result in _this_run(results):
        labels += map(result.classes.__getitem__, result.answers["label"].tolist())
    print(json.dumps({**fields, "labels": labels}), flush=True)
