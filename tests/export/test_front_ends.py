"""Chains of front ends in C give numpy's bytes on each core, at the cost that is printed."""

import json
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.kernels import cores
from benchmarks.kernels.fleet import measure_export
from benchmarks.kernels.front_ends import encoder_reading, measure_front_ends
from benchmarks.kernels.front_ends import fixed_case as fixed
from benchmarks.kernels.front_ends import learned_case as learned
from benchmarks.synthetic import (
    encoder_for,
    keyword_case,
    noise_windows,
    ranged,
    with_learned_filters,
)
from export.device.__main__ import _summary
from export.device.c_source import write_c_library
from export.device.folder import write_device_folder
from fewbytes.device_model import load_device_model
from fewbytes.front_ends import LearnedFilters, Relative, Spectrum
from fewbytes.front_ends.learned_filters import MAX_INPUTS, Convolution
from fewbytes.front_ends.trigger import Trigger
from fewbytes.preparation import Preparation
from tests.toolchains import (
    UBSAN,
    USUAL_CORES,
    assert_answers,
    assert_selftest_notices,
    avr_answers,
    call,
    check_front_ends,
    compiled_constant_bytes,
    need,
    telling,
)


def spectral(shape, kind, relative=None, layers=None, frame=32):
    windows, hop = noise_windows(shape, kind, swells=True)[:4], frame * 5 // 8
    edges = (1, 2, 3, 5, 8, 11, frame // 2)
    spectrum = Spectrum(frame, hop, (shape[0] - frame) // hop + 1, 1, edges, floor=100)
    preparation = replace(ranged(windows), front_ends=(spectrum, *filter(None, [relative])))
    return with_learned_filters(preparation, windows, layers) if layers else preparation, windows


def small_keyword():
    preparation, windows = spectral((640,), "int16", Relative(2, 100), [(12, 3, 1), (16, 5, 2)], 64)
    return replace(preparation, trigger=Trigger(640, 160, 80, 4, (1,), 18, 150, 1, 6, 3)), windows


def triggered_motion():
    preparation, windows = fixed((128, 3), "float32", 24, (1, 2, 4, 8))
    trigger = Trigger(128, 24, 2, 2, (1, 0, 1), 18, 99, 1, 6, 3)
    return replace(preparation, trigger=trigger).pruned(np.arange(99) % 11 < 7), windows


CHAINS = {
    "relative": partial(spectral, (300, 2), "float32", Relative(3, 255)),
    "relative-of-all": partial(spectral, (90,), "uint8", Relative(0, 40)),
    "relative-learned": partial(
        spectral, (333,), "int16", Relative(2, 100), [(6, 3, 1), (5, 5, 2)]
    ),
    "spectrum-learned": partial(spectral, (200, 3), "int32", None, [(9, 2, 1)]),
    "activity": partial(fixed, (128, 6), "float32", 40, (1, 2, 4, 8)),
    "fixed-shortest": partial(fixed, (9,), "uint8", 3, (1,), 1),
    "fixed-strided": partial(fixed, (333, 2), "int16", 9, (1, 3, 20), 6, 5),
    "fixed-sparser-than-a-batch": partial(fixed, (1000,), "int32", 5, (2, 32), 3, 70),
    "fixed-past-16-bits": partial(fixed, (70_000,), "int16", 2, (1, 300)),
    "learned": partial(learned, (101, 3), "float32", [(7, 5, 2), (10, 3, 1), (3, 4, 3)]),
    "learned-with-gaps": partial(learned, (200, 2), "uint8", [(5, 2, 5), (4, 1, 3)]),
    "learned-shortest": partial(learned, (7,), "int16", [(2, 7, 1)]),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_any_chain_and_the_worst_inputs_under_the_sanitisers(chain, tmp_path):
    preparation, windows = CHAINS[chain]()
    stored = Preparation.from_json(json.loads(json.dumps(preparation.to_json())))
    np.testing.assert_array_equal(stored(windows), preparation(windows))
    check_front_ends(*telling(stored, windows), tmp_path, "portable", "host", UBSAN)


@pytest.mark.parametrize(
    ("target", "core", "flags", "chain"),
    [
        ("cortex-m0", "cortex-m0", ["-O2"], "relative-learned"),
        ("cortex-m0-small", "cortex-m0", ["-Os"], "activity"),
        ("cortex-m4", "cortex-m4", ["-O0"], "relative-learned"),
        ("cortex-m4", "cortex-m7", ["-O3", "-flto", "-ffp-contract=fast"], "activity"),
        ("cortex-m4", "cortex-m4", ["-Os"], "fixed-strided"),
        ("cortex-m55", "cortex-m55", ["-O3"], "relative-learned"),
        ("cortex-m55", "cortex-m55", ["-O0"], "relative"),
        ("rv32", "rv32", ["-Os"], "activity"),
        ("portable", "xtensa", ["-O2"], "relative-learned"),
        ("portable", "xtensa", ["-Os"], "fixed-strided"),
        ("cortex-m55", "cortex-m55", ["-O2"], "fixed-strided"),
        ("raspberry-pi", "cortex-a53", ["-O3"], "spectrum-learned"),
        ("raspberry-pi", "cortex-a7", ["-O2"], "fixed-strided"),
    ],
)
def test_every_target(target, core, flags, chain, tmp_path):
    check_front_ends(*telling(*CHAINS[chain]()), tmp_path, target, core, flags)


@pytest.mark.parametrize(
    "case",
    [
        CHAINS["relative-learned"],
        CHAINS["learned-with-gaps"],
        partial(fixed, (150, 2), "float32", 6, (1, 5), 5),
    ],
    ids=["spectral", "learned", "fixed"],
)
def test_an_avr_whose_int_has_16_bits(case, tmp_path):
    encoder, raw = telling(*case())
    raw = raw[[0, 1, 3, 9, 10, 11]]
    requests = [cores.request(row, 3 + n, n % 2) for n, row in enumerate(raw)]
    answers, _ = avr_answers(encoder, tmp_path, requests, buffer_readings=8)
    assert_answers(answers, encoder, encoder.preparation(raw))


@pytest.mark.parametrize(
    ("target", "flags"), [("portable", UBSAN), ("cortex-m4", ["-O2"]), ("cortex-m55", ["-O2"])]
)
def test_the_largest_learned_filters_overflow_nothing(target, flags, tmp_path):
    """The first two biases bring the extreme sums to 128, where clamping hides no error."""
    weights = np.array([127, -127, 127, -127], np.int8).repeat(MAX_INPUTS).reshape(4, -1, 1)
    most = 127 * 255 * MAX_INPUTS
    bias = np.array([128 - most, 128 + most, 2**30, -(2**30)], np.int32)
    layer = Convolution(weights, bias, np.array([0, 0, 24, 0], np.uint8), 1)
    windows = noise_windows((MAX_INPUTS,), "int16")
    preparation = replace(ranged(windows), front_ends=(LearnedFilters((layer,), 1),))
    encoder, raw = telling(preparation, windows)
    assert [128, 128, 64, 0] in preparation(raw)[:, :4].tolist()
    check_front_ends(encoder, raw, tmp_path, target, USUAL_CORES[target], flags)


@pytest.mark.parametrize(
    ("case", "most_bytes"),
    [(keyword_case, 12_000), (partial(fixed, (128, 6), "float32", 96, (1, 2, 4, 10)), 4000)],
    ids=["keyword", "activity"],
)
def test_the_state_and_the_stack_of_a_real_size_are_small(case, most_bytes, tmp_path):
    preparation, windows = case()
    encoder, raw = encoder_for(preparation, 28), windows[:1]
    answers = check_front_ends(encoder, raw, tmp_path, "cortex-m4", "cortex-m4")
    stack_bytes = 4 * int(answers["stack_words"].max())
    assert stack_bytes < 768 and 116 + preparation.costs.ram_bytes + stack_bytes < most_bytes


@pytest.mark.parametrize(
    ("chain", "place"),
    [
        ("relative", r"define TOP \d(\d)"),
        ("activity", r"tap_groups\[.*\n +0x0(\d)"),
        ("learned", r"filter_shifts\[.*\n +0x0(\w)"),
    ],
)
def test_the_selftest_notices_one_changed_digit(chain, place, tmp_path):
    need("gcc")
    cores.write_profile(telling(*CHAINS[chain]())[0], "portable", tmp_path)
    assert_selftest_notices(place, cores.CORES["host"], tmp_path)


def test_every_setting_is_in_the_tag():
    preparation, _ = small_keyword()
    spectrum, relative, filters = preparation.front_ends
    layer = replace(filters.layers[0], bias=filters.layers[0].bias + 1)
    relearned = replace(filters, layers=(layer, *filters.layers[1:]))
    others = [
        replace(preparation, trigger=replace(preparation.trigger, margin=19)),
        replace(preparation, front_ends=(spectrum, replace(relative, span=99), filters)),
        replace(preparation, front_ends=(spectrum, relative, relearned)),
    ]
    assert len({encoder_for(each).tag for each in [preparation, *others]}) == 4


@pytest.mark.parametrize("chain", CHAINS)
def test_the_printed_ram_is_the_size_of_the_stream(chain, tmp_path):
    need("arm-none-eabi-gcc")
    encoder = encoder_for(CHAINS[chain]()[0], 3)
    report = write_c_library(encoder, tmp_path, "cortex-m4", "a", b"\0")
    assert stream_bytes(tmp_path) == report["ram_bytes"]


def stream_bytes(folder):
    command = "arm-none-eabi-gcc", "-include", folder / "src/a.h", "-S", "-o-", "-xc", "-"
    return int(re.search(rb"\.size\s+stream, (\d+)", call(*command, input=b"a_stream stream;"))[1])


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "cortex-m55", "rv32"])
@pytest.mark.parametrize("make", [small_keyword, triggered_motion])
def test_the_printed_costs_are_those_of_the_compiled_code(make, target, tmp_path):
    """Neither case is among those to which the rates were fitted."""
    case, core = make(), cores.CORES[target]
    report = write_c_library(encoder_reading(case[0]), tmp_path, target, "a", b"\0")
    # A trigger and a spectrum each count the table of logarithms that they share.
    assert 0 <= report["flash_bytes"] - compiled_constant_bytes(tmp_path / "src/a.c", core) <= 32
    assert report["front_end_flash_bytes"] <= case[0].flash_bytes
    assert stream_bytes(tmp_path) == report["ram_bytes"]
    counts = measure_front_ends(case, target, target)
    assert 0.75 < counts[0]["code_bytes"] / report["front_end_code_bytes"] <= 1
    for row in counts:
        assert report[f"{row['part']}_instructions"] == pytest.approx(row["instructions"], rel=0.15)
    total = sum(row["instructions"] for row in counts)
    assert report["front_end_instructions"] == pytest.approx(total, rel=0.06)


def test_a_whole_window_of_motion_fits_an_m4_with_no_fpu():
    need(*cores.CORES["cortex-m4"].missing_tools)
    preparation, _ = fixed((128, 6), "float32", 96, (1, 2, 3, 6, 10), 4, 2)
    counted = measure_export(encoder_for(preparation, 28), "cortex-m4")
    assert counted["floats"] == "software" and 80_000 < counted["instructions"] < 100_000
    assert 2000 < counted["flash_with_code"] - counted["constant_bytes"] < 7000


def test_the_export_describes_every_part(tmp_path):
    preparation, windows = keyword_case()
    encoder = encoder_for(preparation, 4)
    report = write_device_folder(encoder, tmp_path, target="cortex-m4")
    summary = _summary(report | {"profile": "d4", "out": "here"})
    header = (tmp_path / "src/fewbytes_d4.h").read_text()
    parts = preparation.describe_parts()
    assert len(parts) == 4 and all(part in summary and part in header for part in parts)
    assert f"{report['front_end_instructions']:,} instructions a sample" in summary
    assert f"{report['quiet_second_instructions']:,} a second of quiet" in summary
    model = load_device_model(tmp_path)
    model.selftest(model.encoder.projection, "numpy")
    np.testing.assert_array_equal(model.encoder.payloads(windows), encoder.payloads(windows))
