"""A front end computes only what W reads, and the payloads stay as they were."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.kernels.front_ends import fixed_case, learned_case, spectrum_case
from benchmarks.synthetic import encoder_for
from export.device.costs import exported_preparation
from fewbytes.front_ends.costs import CORES
from tests.export.test_front_ends import small_keyword, spectral
from tests.toolchains import UBSAN, USUAL_CORES, check_front_ends, telling


def some_of_the_spectrum(shape):
    used = np.zeros(shape, bool)
    used[2:-1, 3:5, 1] = used[3, 0, 2] = True
    return used


def some_counts(shape):
    """Kernels lose one to all six of their thresholds, and channel 0 loses everything."""
    used = np.random.default_rng(0).random(shape) < 0.55
    used[:60], used[60:66], used[-3] = False, True, False
    return used


CASES = {
    "bands": (partial(spectral, (160, 3), "int32"), some_of_the_spectrum),
    "bins": (
        partial(spectrum_case, (125, 3), "int16"),
        lambda shape: (np.arange(shape[0])[:, None] // 5 == 4) & [True, False, True],
    ),
    "counts": (partial(fixed_case, (200, 3), "float32", 20, (1, 3, 8), 6, 2), some_counts),
    "only means": (
        partial(fixed_case, (40, 2), "int16", 4, (1,)),
        lambda shape: np.arange(shape[0]) == 17,
    ),
    "filters": (
        partial(learned_case, (101, 3), "int16", [(7, 5, 2), (14, 3, 4)]),
        lambda shape: np.resize([False, True, False, False, False, False, True], shape),
    ),
}


def pruned(name):
    """An encoder whose z shows each byte that it reads, and raw samples."""
    make, choose = CASES[name]
    preparation, windows = make()
    encoder, raw = telling(preparation, windows)
    used = choose(preparation.x_shape).ravel()
    assert encoder.d == preparation.m
    projection = replace(encoder.projection, weights=encoder.projection.weights * used)
    return replace(encoder, projection=projection), raw


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, "portable") for name in CASES),
        ("bands", "cortex-m55"),
        ("bins", "cortex-m55"),
        ("counts", "cortex-m4"),
        ("filters", "cortex-m4"),
    ],
)
def test_the_payloads_do_not_change(name, target, tmp_path):
    flags = UBSAN if target == "portable" else ["-O2"]
    check_front_ends(*pruned(name), tmp_path, target, USUAL_CORES[target], flags)


@pytest.mark.parametrize("name", CASES)
def test_it_costs_less_and_unneeded_readings_do_not_count(name):
    encoder, raw = pruned(name)
    whole, exported = encoder.preparation, exported_preparation(encoder)
    assert replace(encoder, preparation=exported).tag == encoder.tag
    assert exported.to_json() == whole.to_json()
    for core in CORES:
        assert exported.costs_on(core).instructions < 0.8 * whole.costs_on(core).instructions
        assert exported.costs_on(core).flash_bytes <= whole.flash_bytes
    needed = exported.needed_readings
    assert needed.any() and not needed.all()
    others = np.where(needed, raw, raw[::-1])
    np.testing.assert_array_equal(encoder.levels(others), encoder.levels(raw))


def test_a_trigger_needs_every_reading_and_plain_bytes_only_their_own():
    preparation = small_keyword()[0]
    used = np.arange(preparation.m) == 0
    assert preparation.pruned(used).needed_readings.all()
    plain = replace(preparation, trigger=None, front_ends=())
    used = np.arange(plain.m) % 3 == 0
    assert plain.pruned(used).needed_readings.tolist() == used.tolist()
    assert exported_preparation(encoder_for(plain)).needed_readings.all()
