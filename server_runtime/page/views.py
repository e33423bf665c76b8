"""From the record to what the templates show. Only one page's devices are looked at one by one."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from server_runtime.page import health, history
from server_runtime.page.health import State
from server_runtime.page.history import BARS, SPANS_S, Array
from server_runtime.page.notes import ProfileFacts
from server_runtime.page.record import Record

PAGE_ROWS = 40
_COLOURS = 10  # in page.css
_SUGGESTED_LABELS = 200
_WHOLE_BARS = [f"M{x} 0h1v10h-1z" for x in range(BARS)]


class Label(NamedTuple):
    number: int  # the record's
    name: str
    colour: int


@dataclass(frozen=True)
class Strip:
    """A span of one device's time, as SVG paths in a box of BARS by 10."""

    labels: list[tuple[Label, str]]
    unknown: str  # it covers each bar from below, as far as its share of "?"
    samples: int
    unknown_share: float | None


@dataclass(frozen=True)
class Device:
    name: str
    state: State
    quiet_s: float
    usual_gap_s: float
    tag: int
    profile: ProfileFacts | None
    label: Label | None
    is_refused: bool
    odd_share: float | None
    recent_unknown_share: float | None
    stretches: int


def _label(record: Record, number: int) -> Label:
    return Label(number, record.labels[number], (number - 1) % _COLOURS)


def _strips(record: Record, span: str, slots: Array) -> list[Strip]:
    bars, strips = record.timeline.bars(span, slots), []
    tenths = np.rint(10 * bars.unknown / np.maximum(bars.samples, 1)).astype(int)
    totals = bars.samples.sum(axis=1).tolist(), bars.unknown.sum(axis=1).tolist()
    for labels, heights, samples, unknown in zip(
        bars.labels.tolist(), tenths.tolist(), *totals, strict=True
    ):
        paths: defaultdict[int, str] = defaultdict(str)
        for label, bar in zip(labels, _WHOLE_BARS, strict=True):
            paths[label] += bar
        drawn = [(_label(record, label), path) for label, path in sorted(paths.items()) if label]
        cover = "".join(f"M{x} 10h1v-{height}h-1z" for x, height in enumerate(heights) if height)
        strips.append(Strip(drawn, cover, samples, unknown / samples if samples else None))
    return strips


def _legend(strips: list[Strip]) -> list[Label]:
    """The labels that fill most bars, in the order of the classes."""
    sizes: defaultdict[Label, int] = defaultdict(int)
    for strip in strips:
        for label, path in strip.labels:
            sizes[label] += len(path)
    return sorted(sorted(sizes, key=sizes.__getitem__, reverse=True)[:_COLOURS])


def _devices(record: Record, slots: Array, now: float) -> list[Device]:
    fields = record.devices(slots)
    columns = [
        slots,
        health.states(fields, now),
        now - fields["last_heard"],
        health.usual_gap_s(fields),
        fields["tag"],
        fields["label"],
        fields["status"] > 0,
        health.odd_share(fields),
        health.unknown_share(fields),
        record.stretches.counts(len(record.names))[slots],
    ]
    return [
        Device(
            record.names[slot],
            State(state),
            quiet_s,
            gap_s,
            tag,
            None if state == State.STALE else record.profiles.get(tag),
            _label(record, label) if label else None,
            refused,
            None if math.isnan(odd) else odd,
            None if math.isnan(unknown) else unknown,
            stretches,
        )
        for slot, state, quiet_s, gap_s, tag, label, refused, odd, unknown, stretches in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]


def _fitting_span(fields: health.Devices, slots: Array, now: float) -> str:
    """The shortest that holds all there is to see, or else the shortest that the devices fill."""
    if not len(slots):
        return next(iter(SPANS_S))
    filled_s = max(SPANS_S["hour"], BARS / 4 * np.median(health.usual_gap_s(fields)[slots]))
    wanted_s = min(now - fields["first_heard"][slots].min(), filled_s)
    return next((span for span, span_s in SPANS_S.items() if span_s >= wanted_s), "day")


def _link(given: Mapping[str, str], **changes: object) -> str:
    """To the list as it is, but for these changes. Any change but of the page begins at the top."""
    query = {key: given.get(key) for key in ("q", "state", "span")} | changes
    return "./?" + urlencode({key: value for key, value in query.items() if value})


def fleet(record: Record, given: Mapping[str, str], now: float) -> dict[str, Any]:
    fields, slots = record.devices(), record.by_name()
    states = health.states(fields, now)
    counts = dict(
        zip(State, np.bincount(states[slots], minlength=len(State)).tolist(), strict=True)
    )
    span = given["span"] if given.get("span") in SPANS_S else _fitting_span(fields, slots, now)
    if (wanted := State.__members__.get(given.get("state", "").upper())) is not None:
        slots = slots[states[slots] == wanted]
    if needle := given.get("q", "").strip().casefold():
        slots = slots[np.array([needle in name.casefold() for name in record.names], bool)[slots]]
    has_none = record.stretches.counts(len(record.names))[slots] == 0
    slots = slots[np.argsort((2 * states[slots] + has_none).astype(np.uint8), kind="stable")]
    pages, number = max(1, math.ceil(len(slots) / PAGE_ROWS)), given.get("page", "")[:9]
    page = min(max(1, int(number)), pages) if number.isdecimal() else 1
    shown = slots[(page - 1) * PAGE_ROWS :][:PAGE_ROWS]
    strips = _strips(record, span, shown)
    return {
        "rows": list(zip(_devices(record, shown, now), strips, strict=True)),
        "legend": _legend(strips),
        "counts": counts,
        "total": len(record.slots),
        "forgotten": record.forgotten,
        "found": len(slots),
        "first_row": (page - 1) * PAGE_ROWS + 1,
        "page": page,
        "pages": pages,
        "span": span,
        "spans": SPANS_S,
        "wanted": wanted,
        "given": given,
        "link": partial(_link, given),
    }


def device(record: Record, name: str, now: float) -> dict[str, Any]:
    slots = np.array([record.slots[name]])
    (shown,), fields = _devices(record, slots, now), record.devices(slots)
    strips = {span: _strips(record, span, slots)[0] for span in SPANS_S}
    stretches = [
        {
            "start": each[history.FROM],
            "end": each[history.TO],
            "samples": each[history.END] - each[history.START],
            "unknown": each[history.UNKNOWN],
        }
        for each in record.stretches.of(slots[0]).tolist()
    ]
    return {
        "device": shown,
        "samples": fields["samples"].item(),
        "known_for_s": now - fields["first_heard"].item(),
        "patience_s": health.patience_s(fields).item() if fields["is_named"].item() else None,
        "strips": strips,
        "legend": _legend(list(strips.values())),
        "stretches": stretches,
        "least_unknown": history.MIN_UNKNOWN,
        "drifted_share": health.DRIFTED_SHARE,
        "classes": shown.profile.classes[:_SUGGESTED_LABELS] if shown.profile else (),
    }
