"""Inputs and projections that look for the places where a runtime could differ."""

import numpy as np

from export.device.selftest import with_selftest
from fewbytes.projection import Projection


def ordinary_inputs(encoder):
    """All 0, all 255, noise whose outputs are not clamped, plain noise, each row's extremes."""
    weights = encoder.projection.weights
    noise = np.random.default_rng(1).integers(0, 256, (24, weights.shape[1]))
    extremes = 255 * np.concatenate([weights[:24] > 0, weights[:24] < 0])
    selftest = with_selftest(encoder).selftest_inputs
    return np.concatenate([selftest, noise, extremes]).astype(np.uint8)


def staircase(divisors):
    """A projection with these divisors, and inputs that put every row's accumulator on each
    multiple of its divisor up to 255, and on one less."""
    divisors = np.asarray(divisors, np.int32)
    columns = np.arange(divisors.max() // 127 + 1)
    weights = (divisors[:, None] - 127 * columns).clip(0, 127)  # each row sums to its divisor
    weights = np.pad(weights, ((0, 0), (0, 1)), constant_values=-1).astype(np.int8)
    x = np.arange(256, dtype=np.uint8).repeat(2)[:, None].repeat(weights.shape[1], axis=1)
    x[:, -1] = np.arange(512) % 2
    projection = Projection(weights, np.zeros_like(divisors), divisors)
    wanted = x[:, :1].astype(np.int32) * divisors - x[:, -1:]
    assert np.array_equal(projection.accumulate(x), wanted)
    return projection, x


def raw_inputs(preparation):
    """Raw samples [n, raw_count]: square waves between the type's limits, which drive a transform
    hardest, a lone click, silence, and noise from all of the range down to its last bits."""
    kind, count, channels = preparation.kind, preparation.raw_count, preparation.channels
    limits = np.finfo(kind) if kind == "float32" else np.iinfo(kind)
    time, rng = np.arange(count) // channels, np.random.default_rng(2)
    frame = max((getattr(each, "frame", 16) for each in preparation.front_ends), default=16)
    waves = [time // half % 2 for half in (1, 2, 4, frame // 2)]
    waves += [(time + frame // 4) // (frame // 2) % 2, time == frame // 2, time < 0, time >= 0]
    low, high = (np.resize(end, count).astype(float) for end in (preparation.low, preparation.high))
    noise = rng.uniform(-0.5, 0.5, (4, count)) * [[1], [0.1], [1e-3], [3e-5]]
    noise = (low + high) / 2 + (high - low) * noise
    return np.concatenate([np.where(waves, limits.max, limits.min), noise]).astype(kind)
