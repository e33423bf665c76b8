"""The references for relative levels and both kinds of filters, against plain loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.errors import UserError
from fewbytes.front_ends import FixedFilters, LearnedFilters, Relative
from fewbytes.front_ends.fixed_filters import TAPS, Kernel
from fewbytes.front_ends.interface import Signal
from fewbytes.front_ends.learned_filters import MAX_INPUTS, Convolution

generators = st.integers(0, 2**32).map(np.random.default_rng)


def levels_of(rng, bits, time, channels):
    """Noise, noise of the two extremes, and the highest level throughout."""
    noise = rng.integers(0, 2**bits, (time, channels))
    return np.array([noise, noise % 2 * (2**bits - 1), 0 * noise + 2**bits - 1], np.uint32)


def assert_gives(front_end, levels, by_loops):
    x = front_end(levels)
    assert x.dtype == np.uint8 and x.shape[1:] == front_end.output_shape(Signal(*levels.shape[1:]))
    assert x.tolist() == [by_loops(sample) for sample in levels.tolist()]


@given(generators, st.integers(0, 3), st.integers(1, 255))
def test_relative_levels(rng, skip, span):
    def by_loops(sample):
        greatest = max(max(row[skip:]) for row in sample)
        return [[max(0, value - greatest + span) for value in row[skip:]] for row in sample]

    assert_gives(Relative(skip, span), levels_of(rng, 8, 5, 4), by_loops)


def test_a_gain_does_not_change_relative_levels():
    levels, relative = np.random.default_rng(0).integers(0, 200, (4, 6, 5)), Relative(1, 100)
    np.testing.assert_array_equal(relative(levels + 24), relative(levels))


@given(generators, st.integers(1, 5), st.integers(1, 6), st.sampled_from([37, 38, 64, 300]))
def test_fixed_filters(rng, stride, each, time):
    places = sorted(rng.integers((0, 1), (2, 5), (6, 2)).tolist())
    kernels = tuple(Kernel(*at, tuple(sorted(rng.permutation(TAPS)[:3].tolist()))) for at in places)
    some = rng.choice([-(2**20), -24_570, -4095, -1, 0, 0, 1200, 8190, 24_569, 2**20], (6, each))
    thresholds = tuple(map(tuple, np.sort(some).tolist()))

    def by_loops(sample):
        x = []
        for (channel, dilation, taps), own in zip(kernels, thresholds, strict=True):
            outputs = [
                sum(
                    (2 if tap in taps else -1) * sample[last - (8 - tap) * dilation][channel]
                    for tap in range(TAPS)
                )
                for last in range(8 * dilation, time)
                if last % stride == 0
            ]
            x += [255 * sum(y > threshold for y in outputs) // len(outputs) for threshold in own]
        return [x + [sum(column) // time >> 4 for column in zip(*sample, strict=True)]]

    assert_gives(FixedFilters(kernels, thresholds, stride), levels_of(rng, 12, time, 2), by_loops)


def convolved(layer, sample):
    rows = layer.weights.reshape(layer.filters, -1).tolist()
    filters = list(zip(rows, layer.bias.tolist(), layer.shifts.tolist(), strict=True))
    outputs = []
    for start in range(0, len(sample) - layer.taps + 1, layer.stride):
        window = [value for instant in sample[start : start + layer.taps] for value in instant]
        sums = [
            (sum(map(int.__mul__, row, window)) + bias) >> shift for row, bias, shift in filters
        ]
        outputs.append([min(max(y, 0), 255) for y in sums])
    return outputs


@given(generators, st.lists(st.tuples(*[st.integers(1, 4)] * 3), min_size=1, max_size=2))
def test_learned_filters(rng, sizes):
    layers, channels, slices = [], 3, int(rng.integers(1, 4))
    for filters, taps, stride in sizes:
        weights = rng.integers(-127, 128, (filters, taps, channels), dtype=np.int8)
        bias = rng.integers(-20_000, 20_000, filters, dtype=np.int32)
        layers.append(Convolution(weights, bias, rng.integers(5, 11, filters, np.uint8), stride))
        channels = filters

    def by_loops(y):
        for layer in layers:
            y = convolved(layer, y)
        parts = [y[len(y) * s // slices : len(y) * (s + 1) // slices] for s in range(slices)]
        means = [[sum(own) // len(own) for own in zip(*part, strict=True)] for part in parts]
        return [*means, [max(own) for own in zip(*y, strict=True)]]

    assert_gives(LearnedFilters(tuple(layers), slices), levels_of(rng, 8, 61, 3), by_loops)


def test_the_largest_sums_are_exact_and_larger_filters_are_refused():
    weights = np.full((1, MAX_INPUTS, 1), 127, np.int8)
    bias, shifts = np.array([200 - 127 * 255 * MAX_INPUTS], np.int32), np.zeros(1, np.uint8)
    x = np.full((2, MAX_INPUTS, 1), 255, np.uint8)
    x[1, 7] = 254
    assert Convolution(weights, bias, shifts, 1)(x).ravel().tolist() == [200, 73]
    with pytest.raises(UserError, match="up to 512 weights"):
        Convolution(weights.repeat(2, axis=2), bias, shifts, 1)


def test_thresholds_that_fall_are_refused():
    with pytest.raises(UserError, match="must rise"):
        FixedFilters((Kernel(0, 1, (0, 1, 2)),), ((5, 4),))
