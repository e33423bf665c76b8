"""Answers as text."""

import json
import sys
from collections.abc import Iterable
from functools import lru_cache

from edge_runtime.client import Result
from edge_runtime.pipeline import Answered
from fewbytes.cli import note


@lru_cache(1 << 12)
def _line(name: str) -> str:
    """Exactly one line, whatever the name holds."""
    return f"{name if name.splitlines() == [name] else json.dumps(name)}\n"


@lru_cache(1 << 12)
def _members(result: Result) -> str:
    label, nearest = json.dumps(result.label), json.dumps(result.nearest)
    return f'"label": {label}, "confidence": {result.confidence:.3f}, "nearest": {nearest}'


def _records(answered: Answered) -> str:
    entry, source = answered.entry, json.dumps(answered.entry.source)
    return "".join(
        f'{{"source": {source}, "index": {entry.first + sample}, "sequence": {entry.sequence}, '
        f'"sample": {sample}, {_members(result)}}}\n'
        for sample, result in enumerate(answered.answers.results)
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
        print("".join(map(_line, result.answers.labels)), end="", flush=True)


def print_records(results: Iterable[Answered]) -> None:
    for result in results:
        print(_records(result), end="", flush=True)


def print_object(results: Iterable[Answered], fields: dict[str, str]) -> None:
    labels, members = list[str](), list[str]()
    for result in _this_run(results):
        labels += result.answers.labels
        members += map(_members, result.answers.results)
    print(json.dumps({**fields, "labels": labels})[:-1], end=', "results": [')
    sys.stdout.writelines(f"{', ' if n else ''}{{{text}}}" for n, text in enumerate(members))
    print("]}", flush=True)
