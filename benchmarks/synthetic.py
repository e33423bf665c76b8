"""Untrained encoders and fleets of any size, for measuring and testing what does not learn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.encoder import Encoder, profile_name
from fewbytes.preparation import Preparation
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
