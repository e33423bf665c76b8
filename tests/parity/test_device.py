"""Every device runtime gives numpy's bytes. Add --fleet DIR to check a fleet of your own."""

import platform
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kernels.cores import request
from export.device.tflite import arena_bytes, tflite_model
from fewbytes.projection import Projection
from fewbytes.rounding import MAX_DIVISOR, exact_scale
from tests.parity import run_litert
from tests.parity.probes import ordinary_inputs, raw_inputs, staircase
from tests.toolchains import (
    UBSAN,
    answers_of,
    assert_answers,
    assert_events,
    call,
    encoder_of,
    heard,
)

OLD_PYTHON = Path(__file__).parents[2] / ".venv-tflite/bin/python"


def on_litert(kernel_set, projection, x, folder):
    from ai_edge_litert import interpreter

    return run_litert.run(interpreter, kernel_set, tflite_model(projection), x)


def on_an_old_wheel(script, projection, x, folder):
    if not OLD_PYTHON.exists():
        pytest.skip("the old runtimes need .venv-tflite, which make test creates")
    model = np.frombuffer(tflite_model(projection), np.uint8)
    np.savez(folder / "job.npz", model=model, x=x, arena_bytes=arena_bytes(projection))
    call(OLD_PYTHON, Path(__file__).with_name(script), folder / "job.npz", folder / "z.npy")
    return np.load(folder / "z.npy")


def on_old_tflite_micro(projection, x, folder):
    if platform.machine() != "x86_64":
        pytest.skip("tflite-micro has wheels only for x86-64")
    return on_an_old_wheel("run_old_micro.py", projection, x, folder)


def on_tflite_micro(projection, x, folder):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model = tflite_model(projection)
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena_bytes(projection))
    z = []
    for sample in x:
        interpreter.set_input(sample[None], 0)
        interpreter.invoke()
        z.append(interpreter.get_output(0)[0].copy())
    return np.array(z)


def in_c(projection, x, folder, **options):
    return answers_of(encoder_of(projection), folder, list(map(request, x)), **options)["z"]


TFLITE = {
    **{f"litert-{name}": partial(on_litert, name) for name in run_litert.KERNEL_SETS},
    "tflite-runtime": partial(on_an_old_wheel, "run_litert.py"),
    "tflite-micro": on_tflite_micro,
    "tflite-micro-2023": on_old_tflite_micro,
}
RUNTIMES = {
    **TFLITE,
    "c": partial(in_c, flags=["-O3"]),
    "c-ubsan": partial(in_c, flags=UBSAN),
    "cortex-m0": partial(in_c, target="cortex-m0", core="cortex-m0"),
    "cortex-m4": partial(in_c, target="cortex-m4", core="cortex-m4"),
    "cortex-m55": partial(in_c, target="cortex-m55", core="cortex-m55"),
    "rv32": partial(in_c, target="rv32", core="rv32"),
    "xtensa": partial(in_c, core="xtensa"),
    "raspberry-pi": partial(in_c, target="raspberry-pi", core="cortex-a53"),
}
every_runtime = pytest.mark.parametrize("runtime", RUNTIMES.values(), ids=RUNTIMES)
every_tflite = pytest.mark.parametrize("runtime", TFLITE.values(), ids=TFLITE)


def assert_same(z, expected):
    assert z.dtype == np.uint8 and z.size and z.shape[-2:] == expected.shape
    assert (z == expected).all(), f"{(z != expected).sum()} of {z.size} bytes differ"


def require_fit(runtime, projection):
    on_a_board = getattr(runtime, "keywords", {}).get("core", "").startswith("cortex-m")
    if on_a_board and (projection.m > 8192 or projection.weights.size > 200_000):
        pytest.skip("this profile does not fit the emulated board")


def projecting(fleet):
    profiles = [p for p in fleet.profiles if isinstance(p.encoder.projection, Projection)]
    if not profiles:
        pytest.skip("this fleet has only the raw profile, which projects nothing")
    return profiles


def samples_of(fleet, profile):
    """Some of its test samples, raw."""
    test, preparation = fleet.test_of(profile), profile.encoder.preparation
    return preparation.flatten(test.x[:50] if test else np.empty((0, *preparation.shape)))


@every_runtime
def test_each_profile_gives_the_reference_bytes(runtime, parity_fleet, tmp_path):
    for profile in projecting(parity_fleet):
        projection, x = profile.encoder.projection, ordinary_inputs(profile.encoder)
        require_fit(runtime, projection)
        x = np.concatenate([x, profile.encoder.preparation(samples_of(parity_fleet, profile))])
        assert_same(runtime(projection, x, tmp_path), projection(x))


@pytest.mark.parametrize(
    ("target", "core", "flags"),
    [
        ("portable", "host", UBSAN),
        ("cortex-m0", "cortex-m0", ["-O2"]),
        ("cortex-m4", "cortex-m4", ["-O2"]),
        ("cortex-m55", "cortex-m55", ["-O2"]),
        ("rv32", "rv32", ["-O2"]),
        ("raspberry-pi", "cortex-a53", ["-O2"]),
    ],
)
def test_raw_readings_go_through_the_same_preparation(target, core, flags, parity_fleet, tmp_path):
    """Scaling, front ends and trigger included, once for each preparation in the fleet."""
    for profile in {p.encoder.preparation: p for p in projecting(parity_fleet)}.values():
        encoder, preparation = profile.encoder, profile.encoder.preparation
        require_fit(partial(in_c, core=core), encoder.projection)
        if core == "cortex-m0" and preparation.costs.ram_bytes > 10_000:
            pytest.skip("this front end does not fit the emulated board")
        own = samples_of(parity_fleet, profile).astype(preparation.kind)
        raw = np.concatenate([raw_inputs(preparation), own])
        requests = [request(row, piece=1 + 37 * n % 200) for n, row in enumerate(raw)]
        answers = answers_of(encoder, tmp_path, requests, target, core, flags)
        assert_answers(answers, encoder, preparation(raw))
        if preparation.trigger:  # each sample follows two windows' time of stillness
            windows = raw.reshape(len(raw), -1, preparation.channels)
            stream = np.vstack(np.pad(windows, ((0, 0), (2 * windows.shape[1], 0), (0, 0)), "edge"))
            assert_events(heard(encoder, stream, tmp_path, target, core, flags), encoder, stream, 1)


@every_runtime
def test_both_sides_of_every_rounding_step_of_the_fleet(runtime, parity_fleet, tmp_path):
    divisors = [profile.encoder.projection.divisors for profile in projecting(parity_fleet)]
    projection, x = staircase(np.unique(np.concatenate(divisors)))
    assert_same(runtime(projection, x, tmp_path), projection(x))


@every_tflite
def test_both_sides_of_every_step_of_every_divisor_that_training_may_pick(runtime, tmp_path):
    projection, x = staircase([n for n in range(MAX_DIVISOR + 1) if exact_scale(n)])
    assert projection.d > 4000
    assert_same(runtime(projection, x, tmp_path), projection(x))


@every_tflite
@pytest.mark.parametrize("divisor", [2, 12968])
def test_one_row_alone_which_takes_the_per_tensor_path(runtime, divisor, tmp_path):
    projection, x = staircase([divisor])
    assert_same(runtime(projection, x, tmp_path), projection(x))


@every_tflite
def test_accumulators_near_the_limit_of_32_bits(runtime, tmp_path):
    m = 66_000
    weights = np.array([[127], [-127], [127], [-127]], np.int8).repeat(m, axis=1)
    projection = Projection(
        weights, np.zeros(4, np.int32), np.array([2, 2, 12968, 12968], np.int32)
    )
    x = np.array([[0], [1], [128], [255]], np.uint8).repeat(m, axis=1)
    assert projection.accumulate(x).max() > 0.99 * 2**31
    assert_same(runtime(projection, x, tmp_path), projection(x))


@every_runtime
def test_a_corrupted_weight_fails_the_comparison(runtime, parity_fleet, tmp_path):
    encoder = projecting(parity_fleet)[0].encoder
    projection, x = encoder.projection, ordinary_inputs(encoder)
    require_fit(runtime, projection)
    weights = projection.weights.copy()
    weights.flat[np.abs(weights).argmax()] *= -1
    z = runtime(replace(projection, weights=weights), x, tmp_path)
    with pytest.raises(AssertionError, match="bytes differ"):
        assert_same(z, projection(x))
