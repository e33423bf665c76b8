"""The log spectrum in C gives numpy's bytes, on each core that it is for."""

import pytest

from benchmarks.kernels import cores
from benchmarks.kernels.cores import request
from benchmarks.kernels.front_ends import measure_front_ends
from benchmarks.synthetic import encoder_for, noise_windows
from tests.toolchains import (
    UBSAN,
    assert_answers,
    assert_selftest_notices,
    avr_answers,
    call,
    check_front_ends,
    need,
    telling,
)
from train.scaling import choose_preparation

# The spectrum's stream is far larger than this, so the bound shows that none of it is on the stack.
STACK_BYTES = 448


def telling_encoder(shape, kind, swells=False, spectrum=True, most_rows=1024):
    windows = noise_windows(shape, kind, swells)
    return telling(choose_preparation(windows, spectrum), windows, most_rows)


@pytest.mark.parametrize(
    ("shape", "kind", "swells", "frame"),
    [
        ((16,), "uint8", False, True),
        ((100,), "int32", False, True),
        ((125, 3), "float32", False, True),
        ((700, 2), "int16", True, 32),
        ((4000,), "int16", True, True),
        ((5000,), "int16", False, 2048),
        ((70_001,), "float32", False, 64),
    ],
)
def test_any_window_and_the_worst_inputs_under_the_sanitisers(shape, kind, swells, frame, tmp_path):
    check_front_ends(
        *telling_encoder(shape, kind, swells, frame), tmp_path, "portable", "host", UBSAN
    )


@pytest.mark.parametrize(
    ("target", "core", "flags", "shape", "kind", "frame"),
    [
        ("cortex-m0", "cortex-m0", ["-O2"], (500,), "int16", True),
        ("cortex-m0-small", "cortex-m0", ["-Os"], (90, 3), "float32", True),
        ("cortex-m4", "cortex-m4", ["-O2"], (2100,), "uint8", 2048),
        ("cortex-m4", "cortex-m4", ["-O2"], (1100,), "int16", 1024),
        ("cortex-m4", "cortex-m4", ["-Os"], (900,), "int16", 512),
        ("cortex-m4", "cortex-m33", ["-O1"], (50,), "int16", 16),
        ("cortex-m4", "cortex-m7", ["-O2", "-ffp-contract=fast"], (125, 3), "float32", True),
        ("cortex-m55", "cortex-m55", ["-O3"], (333,), "int32", True),
        ("cortex-m55", "cortex-m55", ["-O2"], (1100, 2), "int16", 1024),
        ("cortex-m55", "cortex-m55", ["-Os"], (2100,), "int16", 2048),
        ("cortex-m55", "cortex-m55", ["-O1"], (50, 3), "uint8", 16),
        ("rv32", "rv32", ["-O2"], (200, 2), "int16", True),
        ("raspberry-pi", "cortex-a53", ["-O3"], (4500,), "int16", 2048),
        ("raspberry-pi", "cortex-a7", ["-O2"], (125, 3), "float32", True),
    ],
)
def test_every_target(target, core, flags, shape, kind, frame, tmp_path):
    encoder, raw = telling_encoder(shape, kind, spectrum=frame)
    answers = check_front_ends(encoder, raw, tmp_path, target, core, flags)
    assert 4 * int(answers["stack_words"].max()) < STACK_BYTES


@pytest.mark.parametrize(
    ("shape", "kind", "swells", "frame"),
    [((200,), "int16", False, True), ((100, 2), "float32", True, 16)],
)
def test_an_avr_whose_int_has_16_bits(shape, kind, swells, frame, tmp_path):
    encoder, raw = telling_encoder(shape, kind, swells, frame, most_rows=32)
    requests = [request(row, 1 + n % 8, n % 2) for n, row in enumerate(raw)]
    answers, _ = avr_answers(encoder, tmp_path, requests, buffer_readings=8)
    assert_answers(answers, encoder, encoder.preparation(raw))


def test_integer_readings_need_no_float_no_heap_and_no_long_product(tmp_path):
    need("arm-none-eabi-gcc")
    cores.write_profile(telling_encoder((1000,), "int32")[0], "cortex-m0", tmp_path)
    compiler = (*cores.CORES["cortex-m0"].compiler, "-O2", "-c")
    call(*compiler, tmp_path / "src/profile.c", "-o", tmp_path / "profile.o")
    needed = call("arm-none-eabi-nm", "--undefined-only", "-j", tmp_path / "profile.o").split()
    assert set(needed) <= {b"memset", b"__aeabi_uidiv", b"__aeabi_uidivmod"}


MISCOUNTED = """
#include <math.h>
#include <stdio.h>
#include "profile.h"

static profile_stream stream;
static profile_reading readings[PROFILE_READINGS + 1];

static int finishes(size_t first, size_t second)
{
    uint8_t z[PROFILE_D];
    profile_begin(&stream);
    profile_feed(&stream, readings, first);
    profile_feed(&stream, readings, second);
    return profile_finish(&stream, z);
}

int main(void)
{
    size_t all = PROFILE_READINGS;
    printf("%zu ", sizeof stream.spectrum);
    printf("%d", finishes(0, 0));
    printf("%d", finishes(all - 1, 0));
    printf("%d", finishes(all, 1));
    printf("%d", finishes(all + 1, all));
    printf("%d", finishes(all - 1, 1));
    readings[all - 1] = NAN; /* which lies beyond the last frame */
    printf("%d", finishes(all, 0));
}
"""


def test_only_a_whole_finite_sample_finishes_and_the_ram_is_as_reported(tmp_path):
    need("gcc")
    encoder = telling_encoder((125, 3), "float32")[0]
    cores.write_profile(encoder, "portable", tmp_path)
    (tmp_path / "src/main.c").write_text(MISCOUNTED)
    call("gcc", *UBSAN, "main.c", "profile.c", "-o", "main", cwd=tmp_path / "src")
    assert call(tmp_path / "src/main") == b"%d 000010" % encoder.preparation.costs.ram_bytes


@pytest.mark.parametrize("place", [r"cosines\[.*\n.*\n +(\d)", r"define FLOOR \d*(\d)"])
def test_the_selftest_notices_one_changed_digit(place, tmp_path):
    core = cores.CORES["host"]
    need(*core.missing_tools)
    preparation = choose_preparation(noise_windows((512,), "int16"), spectrum=True)
    cores.write_profile(encoder_for(preparation, 4), "portable", tmp_path)
    assert_selftest_notices(place, core, tmp_path)


@pytest.mark.parametrize(
    ("target", "instants", "most"),
    [("cortex-m0", 300, 95_000), ("cortex-m4", 512, 54_000), ("cortex-m55", 512, 25_000)],
)
def test_the_instructions_are_few_and_near_those_reported(target, instants, most):
    need(*cores.CORES[target].missing_tools)
    windows = noise_windows((instants,), "int16")
    case = choose_preparation(windows, spectrum=True), windows
    (counted,) = measure_front_ends(case, target, target)
    assert counted["instructions"] < most
    assert counted["modelled_instructions"] == pytest.approx(counted["instructions"], rel=0.06)
    assert 0.75 < counted["code_bytes"] / counted["modelled_code_bytes"] <= 1
