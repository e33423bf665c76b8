"""Untrained encoders and fleets of any size, for measuring and testing what does not learn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.encoder import Encoder, profile_name
from fewbytes.front_ends.fixed_filters import TAPS, FixedFilters, Kernel, kernel_outputs
from fewbytes.front_ends.learned_filters import Convolution, LearnedFilters
from fewbytes.front_ends.relative import Relative
from fewbytes.front_ends.scaling import Scaling
from fewbytes.front_ends.spectrum import Spectrum
from fewbytes.front_ends.trigger import Trigger
from fewbytes.preparation import Preparation
from fewbytes.sample import signal_type
from train.fleet import Fleet, Profile
from train.model.architecture import ClassifierSpec
from train.model.quantise import quantise


def random_encoder(m: int, d: int, bits: int = 8, *, classes: int = 10, seed: int = 0) -> Encoder:
    """Takes m bytes. Uniformly random ones spread over the whole range of z."""
    rng = np.random.default_rng([seed, m, d, bits])
    weights = rng.normal(size=(d, m))
    weights *= 0.6 / np.linalg.norm(weights, axis=1, keepdims=True)
    x = rng.integers(0, 256, (16, m), dtype=np.uint8)
    projection = quantise(weights, 128 - 127.5 * weights.sum(axis=1), x)
    names = tuple(map(str, range(classes)))
    return Encoder(profile_name(d, bits), Preparation.of_bytes((m,)), projection, bits, names)


def noise_windows(shape: tuple[int, ...], kind: str, swells: bool = False) -> NDArray[Any]:
    """32 windows of noise that fill a fair part of the kind's range."""
    noise = np.random.default_rng(0).normal(size=(32, *shape))
    if swells:
        noise = (noise.T * np.hanning(shape[0])[:, None] ** 2).T
    centre, spread = {"uint8": (128, 20), "int32": (0, 1e8)}.get(kind, (0, 2000))
    return np.asarray(centre + spread * noise, kind)


def ranged(windows: NDArray[Any]) -> Preparation:
    """For windows [n, time, ...]: each channel's own range, and no front end yet."""
    readings = windows.reshape(len(windows) * windows.shape[1], -1)
    low, high = np.array([readings.min(axis=0), readings.max(axis=0)]).astype(
        np.float32 if windows.dtype.kind == "f" else np.int32
    )
    kind: Any = windows.dtype.name
    return Preparation(windows.shape[1:], kind, low, high, (float(low.min()), float(high.max())))


def _levels(before: Preparation, windows: NDArray[Any], bits: int) -> NDArray[Any]:
    """What would reach one more front end: [n, time, channels]."""
    if before.front_ends:
        return before(windows).reshape(len(windows), before.x_shape[0], -1)
    scaling = Scaling(before.kind, before.low, before.high, bits, before.raw_count)
    return scaling(before.flatten(windows)).reshape(*windows.shape[:2], -1)


def with_fixed_filters(
    windows: NDArray[Any], count: int, dilations: Sequence[int], each: int = 4, stride: int = 1
) -> Preparation:
    """Random kernels, each with this many thresholds, which are among its outputs."""
    plain, rng = ranged(windows), np.random.default_rng(0)
    places = zip(rng.choice(plain.channels, count), rng.choice(dilations, count), strict=True)
    taps = np.sort(rng.random((count, TAPS)).argsort()[:, :3]).tolist()
    kernels = tuple(
        Kernel(int(channel), int(dilation), tuple(three))
        for (channel, dilation), three in zip(sorted(places), taps, strict=True)
    )
    outputs = kernel_outputs(kernels, _levels(plain, windows, FixedFilters.level_bits), stride)
    thresholds = tuple(tuple(sorted(rng.choice(own.ravel(), each).tolist())) for own in outputs)
    return replace(plain, front_ends=(FixedFilters(kernels, thresholds, stride),))


def with_learned_filters(
    before: Preparation, windows: NDArray[Any], sizes: Sequence[tuple[int, int, int]]
) -> Preparation:
    """Random layers of these filters, taps and strides, whose outputs spread over their bytes."""
    layers, rng = [], np.random.default_rng(0)
    x = _levels(before, windows, LearnedFilters.level_bits)
    for filters, taps, stride in sizes:
        weights = rng.integers(-127, 128, (filters, taps, x.shape[2]), dtype=np.int8)
        inputs = np.lib.stride_tricks.sliding_window_view(x, taps, axis=1)[:4]
        sums = np.einsum("npct,ftc->fnp", inputs, weights, dtype=float).reshape(filters, -1)
        shifts = np.log2(1 + sums.std(axis=1) / 40).astype(np.uint8)
        bias = (64 * 2.0**shifts - sums.mean(axis=1)).astype(np.int32)
        layers.append(Convolution(weights, bias, shifts, stride))
        x = layers[-1](x)
    learned = LearnedFilters(tuple(layers), min(3, x.shape[1]))
    return replace(before, front_ends=(*before.front_ends, learned))


def keyword_case() -> tuple[Preparation, NDArray[Any]]:
    """A trigger and front ends of the size that spoken words at 16 kHz take, and windows."""
    windows = noise_windows((11_840,), "int16", swells=True)[:4]
    edges = np.arange(26) + np.rint(np.geomspace(1, 231, 26)).astype(int)
    spectrum = Spectrum(512, 320, 36, 1, tuple(edges.tolist()), floor=100)
    preparation = replace(
        ranged(windows),
        front_ends=(spectrum, Relative(2, 100)),
        trigger=Trigger(11_840, 2405, 185, 8, (1,), 18, 150, 3, 6, 3),
        settled_type=signal_type((11_840,), 16_000),
    )
    layers = [(24, 3, 1), (32, 5, 2), (32, 5, 1)]
    return with_learned_filters(preparation, windows, layers), windows


def encoder_for(preparation: Preparation, d: int = 16) -> Encoder:
    return replace(random_encoder(preparation.m, d), preparation=preparation)


def random_fleet(
    m: int, shapes: Sequence[tuple[int, int]], spec: ClassifierSpec | None = None, *, seed: int = 0
) -> Fleet:
    """One profile for each (d, bits) in shapes."""
    import torch

    from train.model.classifiers import build_classifier

    spec, rng = spec or ClassifierSpec(classes=10), np.random.default_rng(seed)
    profiles = []
    for d, bits in shapes:
        encoder = random_encoder(m, d, bits, classes=spec.classes, seed=seed)
        weight = (rng.normal(size=(d, spec.width)) * 6 / 2**bits / d**0.5).astype(np.float32)
        profiles.append(Profile(encoder, weight, weight.sum(axis=0) * (0.5 - 2 ** (bits - 1))))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        weights = {k: v.numpy() for k, v in build_classifier(spec).state_dict().items()}
    first = profiles[0].encoder
    return Fleet(first.classes, first.preparation, spec, weights, tuple(profiles))
