import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewbytes.drift import drift_reference
from fewbytes.packet import Status
from fewbytes.packing import pack
from server_runtime.page import views
from server_runtime.page.health import State
from server_runtime.page.history import MAX_STRETCHES
from server_runtime.page.record import Record
from tests.server_runtime.page.made_up import START, Fed

HOUR, DAY = 3600, 86400


def stretches(fed, name):
    found = fed.device(name)["stretches"]
    return [(s["start"] - START, s["end"] - START, s["samples"], s["unknown"]) for s in found][::-1]


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.02, 0.3]), st.sampled_from([0.2, 0.5]))
def test_stretches_and_counts_do_not_depend_on_where_digests_end(route, seed, flushes, unknown):
    fed, rng, sent = Fed(route), np.random.default_rng(seed), {"x": [], "y": [], "z": []}
    for second in range(240):
        name, answer = "xyz"[rng.integers(3)], "?" if rng.random() < unknown else "a"
        fed.now = START + second
        fed.note(name, answer)
        sent[name].append((second, answer))
        if rng.random() < flushes:
            fed.notes.flush()
    for name, packets in sent.items():
        seconds, text = [each[0] for each in packets], "".join(each[1] for each in packets)
        assert stretches(fed, name) == [
            (seconds[run.start()], seconds[run.end() - 1], len(run[0]), run[0].count("?"))
            for run in re.finditer(r"\?(a{0,4}\?){3,}", text)
        ]
        for strip in fed.device(name)["strips"].values():
            assert (strip.samples, strip.unknown_share) == (len(text), text.count("?") / len(text))


def test_packets_of_many_samples_and_refused_ones_are_told_apart(fed):
    fed.note("x", "ab?c??")
    fed.note("stale", status=Status.UNKNOWN_TAG)
    fed.note("y", "????")
    fed.notes.add(["short"], [b"\1"], [bytes([Status.MALFORMED, 0])], fed.routes, fed.now)
    fed.note("z", "d" * 99 + "?")
    fed.note("z", "????", status=Status.OVERLOADED)  # it will be sent again
    x, y, z = map(fed.device, "xyz")
    assert (x["samples"], y["samples"], z["samples"]) == (6, 4, 100)
    assert (x["device"].label.name, y["device"].label) == ("c", None)
    assert (stretches(fed, "y"), stretches(fed, "z")) == ([(0, 0, 4, 4)], [])
    assert [*map(fed.state, ["stale", "short", "z"])] == [State.STALE, State.MALFORMED, State.OK]


def test_a_long_pause_or_a_step_back_in_time_ends_a_stretch(fed):
    for second in [0, 1, 2, 3, 1000, 1001, 1000, 1002, 500, 501, 502, 503]:
        fed.note("x", "?", at=START + second)
    assert stretches(fed, "x") == [(0, 3, 4, 4), (1000, 1002, 4, 4), (500, 503, 4, 4)]


def test_small_stretches_do_not_push_out_a_large_one(fed):
    fed.note("x", "?" * 500)
    for _ in range(3 * MAX_STRETCHES):
        fed.send("x", "a", 60)
        fed.note("x", "aaaa")
        fed.note("x", "????")
    kept = stretches(fed, "x")
    assert len(kept) == MAX_STRETCHES + 1 == fed.device("x")["device"].stretches
    assert (kept[0][3], kept[-1][0]) == (500, fed.now - START)


def test_labels_stand_at_their_samples_time_and_age_out(fed):
    for answers, age_s in ("a", 2 * DAY), ("b", 30 * 60), ("c?", 60), ("d", -HOUR):
        fed.note("x", answers, at=fed.now - age_s)
    strips = fed.device("x")["strips"]
    assert [strip.samples for strip in strips.values()] == [3, 4, 4]
    drawn = {label.name: path.split()[0] for label, path in strips["hour"].labels}
    assert (drawn, strips["hour"].unknown) == (
        {"b": "M29", "c": "M58", "d": "M59"},
        "M58 10h1v-5h-1z",
    )
    for later_s, samples in (45 * 60, [0, 3, 4]), (DAY, [0, 0, 0]):
        fed.now += later_s
        assert [strip.samples for strip in fed.device("x")["strips"].values()] == samples


def test_a_label_keeps_its_name_when_a_reload_gives_its_number_to_another(fed, route):
    fed.note("x", "c", at=fed.now - 60)
    fed.serve(route, ["a", "b", "rattle"])
    fed.note("x", "c")
    assert [label.name for label in fed.device("x")["legend"]] == ["c", "rattle"]


@pytest.mark.parametrize(
    ("gaps_s", "well_s", "silent_s"),
    [
        ([1] * 40, 50, 70),
        ([900, 900, 1800, 900, 900, 900, 900, 900, 900], HOUR, 2 * HOUR),  # one packet was lost
        ([5] * 20 + [HOUR] + [5] * 40, 50, 120),  # after an outage
        ([5] * 20 + [HOUR] + [5] * 20 + [HOUR] + [5] * 40, HOUR, 2 * HOUR),  # it has pauses
        ([3, 400, 20, 2000, 90, 5, 700, 3000, 40, 200], 20 * HOUR, 2 * DAY),  # events
        ([1] * 12, 20 * HOUR, 2 * DAY),  # one burst
        ([1], 20 * HOUR, 2 * DAY),
    ],
)
def test_a_device_is_silent_by_its_own_rhythm(fed, gaps_s, well_s, silent_s):
    for gap_s in gaps_s:
        fed.send("x", "a", gap_s)
    assert (fed.state("x", well_s), fed.state("x", silent_s)) == (State.OK, State.SILENT)


def test_a_trigger_or_a_closed_connection_may_be_quiet(fed, route):
    fed.send("127.0.0.1:40000", "a" * 12, 5)
    fed.send("::1:40000", "a" * 12, 5)
    fed.serve(route, sends_events=True)
    fed.send("a4:cf:12:00:00:11", "a" * 12, 5)
    assert {fed.state(name, 20 * HOUR) for name in fed.listed()} == {State.OK}
    fed.now += 2 * DAY
    assert fed.listed(state="silent") == ["a4:cf:12:00:00:11"]


@pytest.fixture
def payload(fed, route):
    """Training saw levels up to 2. Gives payloads like those, or far above."""
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 3, (400, 16), np.uint8)
    fed.serve(route, drift_reference=drift_reference(levels, np.arange(400) % 2))
    return lambda raised, count=1: pack(
        rng.integers(0, 3, (count, 16), np.uint8) + np.uint8(5 * raised) << 5, 3
    ).tobytes()


def test_those_that_need_attention_come_first(fed, payload):
    fed.send("silent", "a" * 12, 5, payloads=payload(False))
    fed.now += HOUR
    for name in "well-10", "Well-9", "with a stretch":
        fed.note(name, "a" * 40, payloads=payload(False, 40))
    fed.note("with a stretch", "????", payloads=payload(False, 4))
    fed.note("unknown", "?" * 40, payloads=payload(False, 40))
    fed.note("drifted", "a" * 40, payloads=payload(True, 40))
    fed.note("too soon to tell", "a" * 5, payloads=payload(True, 5))
    fed.note("stale", status=Status.UNKNOWN_TAG)
    first = ["silent", "stale", "drifted", "unknown", "with a stretch"]
    assert fed.listed() == [*first, "too soon to tell", "Well-9", "well-10"]
    assert fed.listed(q=" WELL") == ["Well-9", "well-10"]
    fed.note("drifted", "a" * 100, payloads=payload(False, 100))  # mended
    fed.note("stale", payloads=payload(False))  # flashed
    assert fed.listed(state="drifted") == fed.listed(state="stale") == []


def test_a_slow_device_is_judged_beside_a_flood(fed, payload):
    for _ in range(30):
        fed.note("fast", "a" * 2000, payloads=payload(False, 2000))
        fed.send("slow", payloads=payload(True))
    assert (fed.state("slow"), fed.state("fast")) == (State.DRIFTED, State.OK)


def test_a_flood_of_names_neither_grows_the_record_nor_hides_a_silent_device(route):
    fed = Fed(route, Record(200))
    fed.send("silent", "????????????", 5)
    for wave in range(20):
        fed.now += 60
        for number in range(50):
            fed.note(f"{wave}-{number}", "????" if wave < 10 else "a")
        fed.notes.flush()
    listed = [name for page in "12345" for name in fed.listed(page=page)]
    assert (listed[0], fed.state("silent")) == ("silent", State.SILENT)
    assert len(set(listed)) == len(fed.record.names) == 200 == 1001 - fed.record.forgotten
    for name in listed[1:]:  # nothing is inherited with a slot
        shown = fed.device(name)
        assert (shown["samples"], shown["strips"]["day"].samples, shown["stretches"]) == (1, 1, [])


def test_10_000_devices_are_paged_and_searched(route):
    fed = Fed(route, Record())
    names = [f"pump-{number}" for number in range(10_000)]
    for name in names[::-1]:
        fed.note(name)
    assert fed.record.slots  # what is noted is bounded too: nobody has asked for a flush
    rows = views.PAGE_ROWS
    assert fed.listed(page="2") == names[rows : 2 * rows]
    assert fed.listed(page="9" * 5000) == names[-rows:]
    assert fed.listed(page="²", span="week", state="odd") == names[:rows]
    assert fed.listed(q="p-999") == [names[999], *names[9990:]]
