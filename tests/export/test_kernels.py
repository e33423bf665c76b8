"""The generated C, on each core that it is for."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.kernels import cores
from benchmarks.kernels.cores import request
from benchmarks.kernels.measure import code_bytes, measure
from benchmarks.synthetic import random_encoder
from export.device.kernels import plan_kernel
from export.device.targets import TARGETS
from fewbytes.preparation import Preparation
from fewbytes.projection import Projection
from tests.parity.probes import ordinary_inputs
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

CORTEX_M = ["cortex-m0", "cortex-m0-small", "cortex-m4", "cortex-m55"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("m", "d"), [(1, 1), (15, 4), (131, 11), (96, 48)])
def test_any_shape_alignment_and_pieces(target, m, d, tmp_path):
    answers = check_projection(
        random_encoder(m, d), tmp_path, target=target, core=USUAL_CORES[target]
    )
    if target in (*CORTEX_M, "rv32"):
        assert 0 < 4 * int(answers["stack_words"].max()) < 256


@pytest.mark.parametrize(("target", "d"), [*((name, 7) for name in TARGETS), ("cortex-m4", 19)])
def test_worst_case_weights_and_inputs_overflow_nothing(target, d, tmp_path):
    """The bias brings each extreme sum to z = 128, where clamping hides no error."""
    m = 2100
    signs = np.random.default_rng(d).choice([-1, 1], d)
    signs[:6] = [1, 1, -1, -1, 1, -1]
    weights = (127 * signs[:, None]).repeat(m, axis=1).astype(np.int8)
    for level in (0, 255):
        bias = (257 - level * 127 * m * signs).astype(np.int32)
        encoder = encoder_of(Projection(weights, bias, np.full(d, 2, np.int32)))
        x = np.full((5, m), level, np.uint8)
        assert (encoder.projection(x) == 128).all()
        check_projection(encoder, tmp_path, x, target=target, core=USUAL_CORES[target])


def test_small_weights_over_more_blocks_than_the_m4_loop_can_count(tmp_path):
    weights = np.random.default_rng(0).integers(-1, 2, (3, 4500), dtype=np.int8)
    projection = Projection(weights, np.zeros(3, np.int32), np.full(3, 64, np.int32))
    assert plan_kernel(encoder_of(projection), TARGETS["cortex-m4"]).span == 256
    check_projection(encoder_of(projection), tmp_path, target="cortex-m4", core="cortex-m4")


@pytest.mark.parametrize(
    ("target", "core", "flags"),
    [
        ("portable", "host", UBSAN),
        ("portable", "cortex-m0", ["-Os"]),
        ("cortex-m0", "cortex-m0", ["-O0"]),
        ("cortex-m0", "cortex-m4", ["-Os", "-flto"]),
        ("cortex-m4", "cortex-m4", ["-O0"]),
        ("cortex-m4", "cortex-m7", ["-O3", "-flto"]),
        ("cortex-m4", "cortex-m33", ["-Os"]),
        ("cortex-m55", "cortex-m55", ["-O0"]),
        ("cortex-m55", "cortex-m55", ["-O3", "-flto"]),
        ("rv32", "rv32", ["-O0"]),
        ("raspberry-pi", "cortex-a7", ["-O2"]),
        ("raspberry-pi", "cortex-a76", ["-O3"]),
    ],
)
def test_other_cores_and_compiler_flags(target, core, flags, tmp_path):
    check_projection(random_encoder(203, 23, 5), tmp_path, target=target, core=core, flags=flags)


@pytest.mark.parametrize("target", [*CORTEX_M, "raspberry-pi"])
def test_a_kernel_for_another_core_does_not_compile(target, tmp_path):
    need("arm-none-eabi-gcc")
    cores.write_profile(random_encoder(16, 2), target, tmp_path)
    command = ["arm-none-eabi-gcc", "-mcpu=arm7tdmi", "-marm", "-E", tmp_path / "src/profile.c"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "--target" in done.stderr


@pytest.mark.parametrize("bits", range(1, 9))
def test_packing_equals_pythons_at_every_width(bits, tmp_path):
    check_projection(random_encoder(24, 13, bits), tmp_path, flags=UBSAN if bits == 7 else ["-O0"])


def prepared(kind, ranges, m=48):
    """An encoder of raw readings, and readings on and around the edges of its 256 steps."""
    rng = np.random.default_rng(ranges)
    if kind == "float32":
        scale = 10.0 ** rng.integers(-6, 7, ranges)
        low = (rng.normal(size=ranges) * scale).astype(kind)
        high = (low + rng.uniform(0.5, 3, ranges) * scale).astype(kind)
        limits = np.finfo(kind)
    else:
        limits = np.iinfo(kind)
        span = min(2**24 - 1, limits.max) >> rng.integers(0, 15, ranges)
        low = rng.integers(limits.min, limits.max - span).astype(np.int32)
        high = (low + span).astype(np.int32)
    preparation = Preparation((m,), kind, low, high, (0, 1))
    low, high = np.resize(low, m).astype(float), np.resize(high, m).astype(float)
    edges = (low + (high - low) * rng.integers(-2, 259, (12, m)) / 256).clip(limits.min, limits.max)
    edges = edges.astype(kind)
    if kind == "float32":
        near = [np.nextafter(edges, limits.min), np.nextafter(edges, limits.max)]
    else:
        near = [edges - (edges > limits.min), edges + (edges < limits.max)]
    extremes = np.array([[limits.min], [limits.max], [0]], kind).repeat(m, axis=1)
    # z = x, so that no reading's fault can hide.
    identity = Projection(2 * np.eye(m, dtype="i1"), np.zeros(m, "i4"), np.full(m, 2, "i4"))
    encoder = replace(encoder_of(identity), preparation=preparation)
    return encoder, np.concatenate([extremes, edges, *near])


@pytest.mark.parametrize("kind", ["int16", "int32", "float32"])
@pytest.mark.parametrize(
    ("ranges", "target", "core", "flags"),
    [
        (1, "portable", "host", UBSAN),
        (48, "portable", "host", UBSAN),
        (3, "cortex-m0", "cortex-m0", ["-O2"]),
        (48, "cortex-m4", "cortex-m7", ["-O2", "-ffp-contract=fast"]),
    ],
)
def test_readings_are_quantised_as_python_does(kind, ranges, target, core, flags, tmp_path):
    encoder, readings = prepared(kind, ranges)
    requests = [request(row, 1 + n * 5 % 48, n % 4) for n, row in enumerate(readings)]
    answers = answers_of(encoder, tmp_path, requests, target, core, flags)
    assert_answers(answers, encoder, encoder.preparation(readings))
    assert 4 * int(answers["stack_words"].max()) < 256


def test_a_reading_that_is_not_finite_spoils_its_sample_only(tmp_path):
    encoder, readings = prepared("float32", 3)
    readings = readings[:4]
    readings[[0, 1, 2], [0, 20, 47]] = [np.nan, np.inf, -np.inf]
    requests = [request(row, 9) for row in readings]
    answers = answers_of(encoder, tmp_path, requests, flags=["-O2", "-ffast-math"])
    assert answers["finished"].tolist() == [False, False, False, True]


def test_avr_streams_a_sample_larger_than_its_ram_with_the_weights_in_flash(tmp_path):
    encoder = random_encoder(3072, 5, 3)
    x = ordinary_inputs(encoder)[[1, 2, 3]]
    requests = [request(row, piece) for row, piece in zip(x, (32, 1, 61), strict=True)]
    answers, program = avr_answers(encoder, tmp_path, requests, buffer_readings=64)
    assert_answers(answers, encoder, x)
    _, data, bss = map(int, call("avr-size", program).splitlines()[1].split()[:3])
    assert data + bss < 128


def test_avr_projects_whole_samples(tmp_path):
    encoder = random_encoder(301, 6)
    x = ordinary_inputs(encoder)
    answers, _ = avr_answers(encoder, tmp_path, list(map(request, x)), buffer_readings=301)
    assert_answers(answers, encoder, x)


@pytest.mark.parametrize("kind", ["int16", "int32", "float32"])
def test_avr_quantises_as_python_does(kind, tmp_path):
    encoder, readings = prepared(kind, 24, m=24)
    answers, _ = avr_answers(encoder, tmp_path, [request(row, 5) for row in readings], 8)
    assert_answers(answers, encoder, encoder.preparation(readings))


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
@pytest.mark.parametrize(
    "place",
    [r"weights_0.*\n.*\n +-?\w*(\w),", r"rows\[D\].*\n +\{-?\d*(\d),", r"rows\[D\].*\n.*(\d)\},"],
    ids=["weight", "bias", "divisor"],
)
def test_the_selftest_notices_one_changed_digit(target, place, tmp_path):
    core = cores.CORES[USUAL_CORES[target]]
    need(*core.missing_tools)
    cores.write_profile(random_encoder(100, 6), target, tmp_path)
    assert_selftest_notices(place, core, tmp_path)


@pytest.mark.parametrize(
    ("target", "d", "most", "weight_bytes"),
    [
        ("cortex-m0", 6, 14_500, 2),
        ("cortex-m0", 20, 50_000, 2),
        ("cortex-m0-small", 6, 22_500, 1),
        ("cortex-m4", 6, 5_950, 1),
        ("cortex-m4", 20, 19_700, 1),
        ("cortex-m55", 6, 1_500, 1),
        ("cortex-m55", 20, 4_500, 1),
        ("rv32", 8, 27_000, 1),
    ],
)
def test_instruction_counts_which_no_load_on_this_machine_changes(target, d, most, weight_bytes):
    need(*cores.CORES[USUAL_CORES[target]].missing_tools)
    result = measure(random_encoder(1024, d), target, USUAL_CORES[target])
    assert 1024 * d / 16 < result["instructions"] <= most
    assert result["constant_bytes"] == d * (1024 * weight_bytes + 8)
    assert_counts_are_as_modelled(result)


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4"])
@pytest.mark.parametrize("d", [6, 10, 11, 38])
def test_code_stays_small_and_calls_no_library(target, d, tmp_path):
    need("arm-none-eabi-gcc")
    cores.write_profile(random_encoder(320, d, 3), target, tmp_path)
    assert code_bytes(cores.CORES[target], tmp_path) < 1536
    assert call("arm-none-eabi-nm", "--undefined-only", tmp_path / "profile.o") == b""
