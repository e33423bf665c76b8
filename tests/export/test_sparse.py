"""The generated C for a W that is mostly zeros, on each core that it is for."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.kernels import cores
from benchmarks.kernels.cores import request
from benchmarks.kernels.matrices import pruned_encoder
from benchmarks.kernels.measure import measure
from benchmarks.synthetic import noise_windows, ranged
from export.device.__main__ import _summary
from export.device.costs import matrix_costs
from export.device.folder import write_device_folder
from export.device.kernels import plan_kernel
from export.device.targets import TARGETS
from fewbytes import sparse
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from fewbytes.projection import Projection
from fewbytes.rounding import MAX_DIVISOR
from fewbytes.schema import Schema
from tests.parity.probes import ordinary_inputs, staircase
from tests.toolchains import (
    UBSAN,
    USUAL_CORES,
    answers_of,
    assert_answers,
    assert_counts_are_as_modelled,
    assert_selftest_notices,
    avr_answers,
    call,
    check_projection,
    encoder_of,
    need,
)


def awkward(m=1100):
    """Rows of every length at which a loop is entered, empty ones at both ends and between, gaps on
    both sides of the longest step, and the worst weights, whose extreme sums give z = 128."""
    projection = pruned_encoder(m, 48, [0, *range(1, 37), *[0] * 11]).projection
    weights, bias, divisors = projection.arrays().values()
    gaps = [[255], [256], [0, 510], [0, 511], [m - 1], [0, m - 1]]
    for row, columns in enumerate(gaps, 38):
        weights[row, columns], bias[row] = 1, 0
    for row, weight in ((45, 127), (46, -127)):
        weights[row], bias[row] = weight, 257 - 255 * weight * m
    return encoder_of(Projection(weights, bias, divisors), bits=3)


def is_sparse(encoder, target):
    return plan_kernel(encoder, TARGETS[target]).form == "sparse"


@pytest.mark.parametrize(
    ("target", "core", "flags"),
    [
        ("portable", "host", UBSAN),
        ("cortex-m0", "cortex-m0", ["-O0"]),
        ("cortex-m0-small", "cortex-m4", ["-Os", "-flto"]),
        ("cortex-m4", "cortex-m33", ["-O3", "-flto"]),
        ("cortex-m55", "cortex-m55", ["-Os"]),
        ("rv32", "rv32", ["-O2"]),
        ("portable", "xtensa", ["-Os"]),
        ("raspberry-pi", "cortex-a7", ["-O2"]),
    ],
)
def test_uneven_empty_and_worst_case_rows(target, core, flags, tmp_path):
    encoder = awkward()
    assert is_sparse(encoder, target)
    answers = check_projection(encoder, tmp_path, target=target, core=core, flags=flags)
    assert (answers["z"][1, 45:47] == 128).all() and 4 * int(answers["stack_words"].max()) < 256


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m0-small", "cortex-m4"])
def test_division_in_assembly_on_both_sides_of_every_step_and_of_both_clamps(target, tmp_path):
    stairs, x = staircase([2, 6, 254, 1022, 12968, MAX_DIVISOR - 2, MAX_DIVISOR])
    weights = np.pad(np.tile(stairs.weights, (3, 1)), ((0, 0), (0, 200)))
    bias = np.concatenate([steps * stairs.divisors for steps in (-2, 0, 2)])
    encoder = encoder_of(Projection(weights, bias, np.tile(stairs.divisors, 3)))
    assert is_sparse(encoder, target)
    x = np.pad(x, ((0, 0), (0, 200)))
    answers = answers_of(encoder, tmp_path, list(map(request, x)), target, "cortex-m4")
    np.testing.assert_array_equal(answers["z"], encoder.projection(x))


@pytest.mark.parametrize(
    ("target", "core", "m", "kept", "template"),
    [
        ("cortex-m0", "cortex-m4", 65_536, 40, "cortex-m0"),
        ("cortex-m0", "cortex-m4", 65_537, 40, "cortex-m0-small"),
        ("cortex-m55", "cortex-m55", 65_536, 40, "cortex-m55"),
        ("cortex-m55", "cortex-m55", 70_000, 40, "cortex-m4"),
        ("cortex-m4", "cortex-m4", 70_000, 17_000, "portable"),
    ],
)
def test_more_columns_or_entries_than_16_bits_count(target, core, m, kept, template, tmp_path):
    encoder = pruned_encoder(m, 4, kept)
    encoder.projection.weights[0, -1] = 100
    assert plan_kernel(encoder, TARGETS[target]).method.template == template
    x = np.random.default_rng(0).integers(0, 256, (2, m), dtype=np.uint8)
    answers = answers_of(encoder, tmp_path, [request(x[0]), request(x[1], 999)], target, core)
    assert_answers(answers, encoder, x)


def test_avr_keeps_the_entries_in_flash(tmp_path):
    encoder = awkward(1000)
    x = ordinary_inputs(encoder)[[1, 1, 2, 3, 4]]
    requests = [request(row, piece) for row, piece in zip(x, (0, 32, 0, 1, 61), strict=True)]
    answers, program = avr_answers(encoder, tmp_path, requests, buffer_readings=1000)
    assert_answers(answers, encoder, x)
    assert int(call("avr-size", program).splitlines()[1].split()[1]) < 32  # .data


@pytest.mark.parametrize(
    ("target", "shape", "most"),
    [
        ("portable", (1024, 48, 28), 14_500),
        ("cortex-m0", (1024, 48, 28), 8_500),
        ("cortex-m0-small", (1024, 48, 28), 10_500),
        ("cortex-m4", (1024, 48, 28), 5_500),
        ("cortex-m4", (784, 36, 68), 10_000),
        ("cortex-m55", (1024, 48, 28), 2_000),
        ("rv32", (1024, 48, 28), 9_600),
        ("raspberry-pi", (784, 36, 68), 15_000),
    ],
)
def test_the_compiled_code_costs_what_the_export_prints(target, shape, most):
    need(*cores.CORES[USUAL_CORES[target].replace("host", "cortex-m0")].missing_tools)
    encoder = pruned_encoder(*shape)
    result, printed = measure(encoder, target), matrix_costs(encoder.projection.weights, target)
    assert result["instructions"] <= most and result["code_bytes"] < 1024
    assert_counts_are_as_modelled(result)
    assert result["constant_bytes"] == printed.flash_bytes
    assert result["modelled_instructions"] == printed.instructions
    assert printed.multiply_adds == shape[1] * shape[2]


def test_every_target_keeps_to_the_flash_that_training_allows():
    rng = np.random.default_rng(0)
    for m, d, kept in [(3, 1, 1), (64, 6, 28), (300, 9, 4), (1024, 12, 28), (3000, 5, 7)]:
        far = np.zeros((d, m), np.int8)
        far[:, m - kept :] = 1  # behind the most bridges
        for weights in (far, rng.permuted(far, axis=1), 0 * far):
            limit = sparse.flash_bytes(weights)
            assert limit <= sparse.pruned_flash_bytes(d, m, kept)
            assert all(matrix_costs(weights, name, limit).flash_bytes <= limit for name in TARGETS)
        assert sparse.flash_bytes(far) == sparse.pruned_flash_bytes(d, m, kept)


def test_the_cheaper_form_is_taken_unless_only_the_other_fits():
    half_full = pruned_encoder(1024, 48, 480).projection.weights
    assert matrix_costs(half_full, "cortex-m4").form == "dense"
    assert matrix_costs(half_full, "cortex-m4", 48_000).form == "sparse"
    with pytest.raises(UserError, match="needs 46,464 bytes"):
        matrix_costs(half_full, "cortex-m4", 46_000)


SKIPPING_SENSOR = """
#include <stdio.h>
#include "a.h"
static const uint8_t needed[] = A_NEEDED_MASK;
int main(void) {
    uint8_t x[A_READINGS], z[A_D];
    for (size_t i = 0; i < A_READINGS; i++)
        x[i] = needed[i / 8] >> i % 8 & 1 ? (uint8_t)getchar() : 0;
    a_project(x, z);
    return fwrite(z, A_D, 1, stdout) != 1;
}
"""


def test_a_sensor_may_skip_the_readings_that_the_export_names(tmp_path):
    encoder = pruned_encoder(150, 6, 24)
    encoder.projection.weights[:, 1::3] = 0
    schema = Schema(window=50, width=3, header=("x", "*/ {y}", "z"))
    preparation = replace(Preparation.of_bytes((50, 3)), reading=schema)
    report = write_device_folder(replace(encoder, preparation=preparation), tmp_path, c_name="a")
    used = encoder.projection.weights.any(axis=0)
    line = f"{150 - used.sum()} of the 150 readings, with all of */ {{y}}; see A_NEEDED_MASK"
    assert line in _summary(report | {"profile": "d6", "out": "here"})
    (tmp_path / "main.c").write_text(SKIPPING_SENSOR)
    call("gcc", "-Wall", "-Werror", "-Isrc", "main.c", "src/a.c", cwd=tmp_path)
    x = np.random.default_rng(0).integers(0, 256, (1, 150), dtype=np.uint8)
    assert call(tmp_path / "a.out", input=x[0, used].tobytes()) == encoder.projection(x).tobytes()


def test_entries_of_three_bytes_need_room_and_a_whole_sample():
    encoder, target = pruned_encoder(1024, 48, 28), TARGETS["cortex-m0"]
    streamed = replace(encoder, preparation=ranged(noise_windows((1024,), "int16")))
    cases = [(encoder, 5000), (encoder, 4000), (streamed, None)]
    widths = [plan_kernel(each, target, limit).method.is_wide for each, limit in cases]
    assert widths == [True, False, False]


@pytest.mark.parametrize("place", [r"\},\n  \{\n +\{-?\d*(\d),", r"\},\n  \{\n +\{.*?(\d)\}"])
def test_the_selftest_notices_a_changed_weight_or_step(place, tmp_path):
    cores.write_profile(pruned_encoder(200, 6, 12), "portable", tmp_path)
    assert_selftest_notices(place, cores.CORES["host"], tmp_path)
