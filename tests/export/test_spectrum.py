"""The log spectrum in C gives numpy's bytes, on each core that it is for."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.kernels import cores
from benchmarks.kernels.cores import request
from benchmarks.kernels.spectra import measure_spectrum
from benchmarks.synthetic import encoder_for, noise_windows
from export.device.__main__ import _summary
from export.device.folder import write_device_folder
from fewbytes.projection import Projection
from tests.parity.probes import raw_inputs
from tests.toolchains import (
    UBSAN,
    answers_of,
    assert_answers,
    assert_selftest_notices,
    avr_answers,
    call,
    need,
)
from train.scaling import choose_preparation

# The spectrum's stream is far larger than this, so the bound shows that none of it is on the stack.
STACK_BYTES = 448


def telling_encoder(shape, kind, swells=False, spectrum=True):
    """Each z adds a few bytes of x up, less their mean, so that a change of one step shows."""
    windows = noise_windows(shape, kind, swells)
    preparation = choose_preparation(windows, spectrum)
    rows = min(preparation.m, max(16, 30_000 // preparation.m))
    weights = 2 * (np.arange(preparation.m) % rows == np.arange(rows)[:, None]).astype(np.int8)
    bias = 256 - weights @ preparation(windows).mean(axis=0)
    if rows == preparation.m:
        bias[:] = 0  # z is x
    projection = Projection(weights, bias.astype(np.int32), np.full(rows, 2, np.int32))
    encoder = replace(encoder_for(preparation), projection=projection)
    return encoder, np.concatenate([windows[:3].reshape(3, -1), raw_inputs(preparation)])


def check(encoder, raw, folder, *build):
    """Streamed and by way of a whole x, in pieces that start and end all over the frames."""
    requests = [request(row, (1, 7, 64, 1000, 33)[n % 5], n % 4) for n, row in enumerate(raw)]
    answers = answers_of(encoder, folder, requests, *build)
    assert_answers(answers, encoder, encoder.preparation(raw))
    return answers


@pytest.mark.parametrize(
    ("shape", "kind", "swells", "frame"),
    [
        ((16,), "uint8", False, True),
        ((100,), "int32", False, True),
        ((125, 3), "float32", False, True),
        ((512,), "int16", False, True),
        ((700, 2), "int16", True, 32),
        ((16000,), "int16", True, True),
        ((5000,), "int16", False, 2048),
        ((70_001,), "float32", False, 64),
    ],
)
def test_any_window_and_the_worst_inputs_under_the_sanitisers(shape, kind, swells, frame, tmp_path):
    check(*telling_encoder(shape, kind, swells, frame), tmp_path, "portable", "host", UBSAN)


@pytest.mark.parametrize(
    ("target", "core", "flags", "shape", "kind", "frame"),
    [
        ("cortex-m0", "cortex-m0", ["-O2"], (500,), "int16", True),
        ("cortex-m0-small", "cortex-m0", ["-Os"], (90, 3), "float32", True),
        ("cortex-m4", "cortex-m4", ["-O2"], (2100,), "uint8", 2048),
        ("cortex-m4", "cortex-m7", ["-O2", "-ffp-contract=fast"], (125, 3), "float32", True),
        ("cortex-m55", "cortex-m55", ["-O3"], (333,), "int32", True),
        ("raspberry-pi", "cortex-a53", ["-O3"], (4500,), "int16", 2048),
        ("raspberry-pi", "cortex-a7", ["-O2"], (125, 3), "float32", True),
    ],
)
def test_every_target(target, core, flags, shape, kind, frame, tmp_path):
    encoder, raw = telling_encoder(shape, kind, spectrum=frame)
    answers = check(encoder, raw, tmp_path, target, core, flags)
    assert 4 * int(answers["stack_words"].max()) < STACK_BYTES


@pytest.mark.parametrize(
    ("shape", "kind", "swells", "frame"),
    [((200,), "int16", False, True), ((100, 2), "float32", True, 16)],
)
def test_an_avr_whose_int_has_16_bits(shape, kind, swells, frame, tmp_path):
    encoder, raw = telling_encoder(shape, kind, swells, frame)
    encoder = encoder_for(encoder.preparation, 8) if encoder.d > 64 else encoder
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


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4"])
def test_the_reported_cost_is_near_the_counted_one(target, tmp_path):
    need(*cores.CORES[target].missing_tools)
    windows = noise_windows((300,), "int16")
    counted = measure_spectrum(windows, target, target)
    encoder = encoder_for(choose_preparation(windows, spectrum=True))
    report = write_device_folder(encoder, tmp_path, target=target)
    assert report["spectrum_instructions"] == pytest.approx(counted["instructions"], rel=0.06)
    assert counted["code_bytes"] < report["spectrum_code_bytes"]
    summary = _summary(report | {"profile": "d16", "out": "here"})
    assert f"{report['spectrum_instructions']:,} instructions" in summary
