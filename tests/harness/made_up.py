"""Fleets of any size with random weights, for what does not depend on training."""

from dataclasses import replace

import numpy as np
import torch

from fewbytes.encoder import RAW, Encoder
from fewbytes.front_ends.fixed_filters import FixedFilters, Kernel
from fewbytes.front_ends.learned_filters import Convolution, LearnedFilters
from fewbytes.front_ends.relative import Relative
from fewbytes.projection import Identity
from harness.measure import errors_by_group, stages_of
from harness.results import Latency, Measurement, ProfileResult
from harness.uncertainty import error_interval
from server_runtime.benchmark.sweep import Percentiles
from train.fleet import Fleet, Profile, Samples
from train.model.architecture import ClassifierSpec
from train.model.classifiers import ResidualMLP
from train.model.quantise import quantise
from train.scaling import choose_preparation


def made_up_fleet(shape=(8, 8), classes=3, d=(2, 6), samples=60, spectrum=False, **preparation):
    """classes is a count or the names. A d of None is the raw profile."""
    generator, width = np.random.default_rng(0), 16
    names = tuple(map(str, range(classes))) if isinstance(classes, int) else classes
    x = generator.integers(0, 256, (samples, *shape), np.uint8)
    prepare = replace(choose_preparation(x, spectrum), **preparation)
    profiles = []
    for size in d:
        if size is None:
            encoder = Encoder(RAW, prepare, Identity(prepare.m), 8, names)
        else:
            rows = generator.normal(0, 0.5 / prepare.m**0.5, (size, prepare.m))
            bias = 128 - rows @ prepare(x[:8]).mean(axis=0)
            encoder = Encoder(f"d{size}", prepare, quantise(rows, bias, prepare(x[:8])), 8, names)
        weight = generator.normal(0, 0.02, (encoder.d, width)).astype(np.float32)
        profiles.append(Profile(encoder, weight, -128 * weight.sum(axis=0)))
    torch.manual_seed(0)
    spec = ClassifierSpec(len(names), width, hidden=16, blocks=1)
    weights = {name: value.numpy() for name, value in ResidualMLP(spec).state_dict().items()}
    test = Samples(x, np.arange(samples) % len(names))
    return Fleet(names, prepare, spec, weights, tuple(profiles), test)


def front_ends(name):
    """For made_up_fleet(**front_ends(name)), whose samples are then 128 instants of 2 channels."""
    generator = np.random.default_rng(0)
    plain = choose_preparation(generator.integers(0, 256, (9, 128, 2), np.uint8), 32)
    sliced = replace(plain.front_ends[0], slices=3)
    kernels = tuple(Kernel(c, d, (0, 4, 5)) for c in (0, 1) for d in (1, 2, 4))
    weights = generator.integers(-20, 21, (8, 5, 2), np.int8)
    layer = Convolution(weights, np.zeros(8, np.int32), np.full(8, 6, np.uint8), 2)
    chains = {
        "spectrum": plain.front_ends,
        "relative": (sliced, Relative(2, 100)),
        "fixed_filters": (FixedFilters(kernels, ((-9000, -900, 900, 9000),) * 6),),
        "learned_filters": (LearnedFilters((layer,), 3),),
    }
    return {"shape": (128, 2), "spectrum": 32, "front_ends": chains[name]}


def made_up_measurement(fleet, wrong, tests=None):
    """As if each profile had got these rows of its test part wrong."""
    tests = tests or {profile.name: fleet.test for profile in fleet.profiles}
    results, served, times = [], {}, Percentiles(0.1, 0.2)
    for profile, rows in zip(fleet.profiles, wrong, strict=True):
        encoder, test, rows = profile.encoder, tests[profile.name], list(rows)
        served[encoder.name] = test.y.astype(np.uint16)
        served[encoder.name][rows] = (test.y[rows] + 1) % len(fleet.classes)
        error_percent = 100 * len(rows) / len(test)
        result = ProfileResult(
            *(encoder.name, encoder.d, 8, "numpy"),
            *(encoder.preparation.raw_bytes, encoder.payload_bytes, 1, 1, 1, 1, 1, 100, 20, 300),
            test_samples=len(test),
            effective_samples=len(test),
            wrong=len(rows),
            error_percent=error_percent,
            error_interval_percent=error_interval(error_percent, len(test)),
            samples_by_class=np.bincount(test.y).tolist(),
            wrong_by_class=[],
            timed_samples=1,
            latency_ms=Latency(0.1, 0.2, times, times, times),
            groups=errors_by_group(test, served[encoder.name] != test.y),
            stages=stages_of(encoder.preparation),
        )
        results.append(result)
    return Measurement("onnxruntime", results, tests, served)
