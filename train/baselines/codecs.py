"""What if the device sent all the bytes that W takes, as zlib or JPEG?"""

import io
import zlib
from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fewbytes.sample import SampleType
from fewbytes.schema import Schema
from train.baselines.task import Answers, Task
from train.baselines.validation import Indices
from train.data.datasets import Dataset
from train.fleet import Samples
from train.training import fit

Bytes = NDArray[np.uint8]
Classifier = Callable[[Bytes], NDArray[np.int64]]

_BOTTLENECK, _MOST_WEIGHTS = 64, 1 << 22
_QUICK_FROM = 8000  # samples
_SIZED_SAMPLES, _SIZED_VALUES = 2000, 1 << 24
_STRATEGIES = {"": zlib.Z_DEFAULT_STRATEGY, ", Huffman only": zlib.Z_HUFFMAN_ONLY}
_QUALITIES = (5, 10, 20, 35, 50, 75, 95)
_LEAST_SIDE, _MOST_SIDE = 8, 65_500


def whole_sample_classifier(task: Task, rows: Indices | None = None) -> Classifier:
    """The product's own MLP and recipe, behind a first layer so wide that it is no bottleneck.

    Given rows, it is a short trial on those.
    """
    preparation, m = task.preparation, task.x.shape[1]
    x, y = task.with_copies(np.arange(len(task.y)) if rows is None else rows)
    # The bytes of a spectrum must not pass for a picture, nor those of filters for a signal.
    sample = task.sample_type
    schema = Schema(kind=sample.kind, window=sample.rows if preparation.front_ends else None)
    whole = Samples(x.reshape(-1, *preparation.x_shape), y)
    data = Dataset(whole, None, tuple(map(str, range(task.classes))), reading=schema)
    # A scaled byte of 0 is not a reading of 0, which an uncentred recipe would take it for.
    recipe = replace(task.recipe, centre=True, lighting=0) if preparation.scaling else task.recipe
    fleet = fit(
        data,
        min(m, max(16, min(_BOTTLENECK, _MOST_WEIGHTS // m))),
        effort=task.effort if rows is None and len(y) < _QUICK_FROM else "quick",
        recipe=recipe,
        seed=task.seed,
    )
    profile = fleet.profile()
    return lambda x: np.asarray(fleet.logits(profile, profile.encoder.levels(x)).argmax(axis=1))


def _few(x: Bytes, most: int) -> Bytes:
    """Evenly spread, and enough for a mean size."""
    return x[:: 1 + len(x) // max(1, min(most, _SIZED_VALUES // x.shape[1]))]


def _deflated_bytes(x: Bytes, lag: int, strategy: int) -> float:
    """The mean size of raw deflate streams, of the samples' differences if there is a lag."""
    if lag:
        x = np.concatenate([x[:, :lag], x[:, lag:] - x[:, :-lag]], axis=1)
    total = 0
    for sample in x:
        deflate = zlib.compressobj(9, wbits=-15, strategy=strategy)
        total += len(deflate.compress(sample.tobytes()) + deflate.flush())
    return total / len(x)


def deflated(task: Task, classify: Classifier) -> Answers:
    sample, lags = task.sample_type, {"bytes": 0}
    if sample.kind != "features":
        lags["differences"] = sample.axes[-1]
    if sample.kind == "picture":
        lags["differences between rows"] = sample.columns * sample.axes[-1]
    settings = {
        name + how: (lag, strategy)
        for (name, lag), (how, strategy) in product(lags.items(), _STRATEGIES.items())
    }
    name = min(settings, key=lambda each: _deflated_bytes(_few(task.x, 64), *settings[each]))
    size = _deflated_bytes(_few(task.test_x, _SIZED_SAMPLES), *settings[name])
    loss = "; lossless"
    if task.preparation.front_ends:
        loss = f" of the front end's {task.x.shape[1]:,} values, not of the readings"
    elif task.preparation.scaling:
        loss = " of the readings, once they are scaled to 8 bits"
    return Answers(classify(task.test_x), size, None, None, f"deflate of the {name}{loss}")


def fits_jpeg(sample: SampleType) -> bool:
    longest = max(sample.rows, sample.columns)
    return sample.kind == "picture" and sample.channels in (1, 3) and longest <= _MOST_SIDE


def _scan_bytes(jpeg: bytes) -> int:
    """What is left of a file when the server already has the header, which never changes."""
    at = 2
    while True:
        is_scan = jpeg[at + 1] == 0xDA
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big")
        if is_scan:
            return len(jpeg) - at - 2


def through_jpeg(
    task: Task, x: Bytes, reduction: int, quality: int, brightest: int
) -> tuple[Bytes, float, int]:
    """The samples as the server would decode them, the mean size of a scan, and the header's."""
    order = task.maps(torch.arange(x.shape[1])[None])[0].squeeze(2).numpy()
    stretch = np.rint(np.arange(256) * 255 / brightest).clip(0, 255).astype(np.uint8)
    restore = np.rint(np.arange(256) * brightest / 255).astype(np.uint8)
    decoded, total = np.empty_like(x), 0
    for sample, result in zip(x, decoded, strict=True):
        image, file = Image.fromarray(stretch[sample[order]]), io.BytesIO()
        image.reduce(reduction).save(file, "JPEG", quality=quality)
        total += (scan := _scan_bytes(jpeg := file.getvalue()))
        box = 0, 0, image.width / reduction, image.height / reduction
        with Image.open(file, formats=["JPEG"]) as sent:
            result[order] = restore[np.asarray(sent.resize(image.size, box=box))]
    return decoded, total / len(x), len(jpeg) - scan


def jpeg(task: Task, classify: Classifier) -> Answers:
    """The fewest bytes that raise the validation error by no more than its standard error."""
    side, brightest = min(task.sample_type.map_shape[:2]), max(1, int(task.x.max()))
    reductions = [r for r in (1, 2, 4, 8, 16, 32) if r == 1 or side / r >= _LEAST_SIDE - 1]

    def through(x: Bytes, setting: tuple[int, int]) -> tuple[Bytes, float, int]:
        return through_jpeg(task, x, *setting, brightest)

    chosen = 1, _QUALITIES[-1]
    rows = task.some()
    for split in task.splits(rows)[:1]:
        trial = whole_sample_classifier(task, rows[split.trained])
        x, y = task.x[rows[split.held]], task.y[rows[split.held]]
        wrong = int(np.sum(trial(x) != y))
        by_size = sorted(product(reductions, _QUALITIES), key=lambda s: through(_few(x, 16), s)[1])
        harmless = (
            s for s in by_size if np.sum(trial(through(x, s)[0]) != y) <= wrong + max(1, wrong**0.5)
        )
        chosen = next(harmless, chosen)
    decoded, size, header = through(task.test_x, chosen)
    scale = "full size" if chosen[0] == 1 else f"1/{chosen[0]} of each side"
    note = f"quality {chosen[1]}, {scale}; without the {header} bytes that every file repeats"
    return Answers(classify(decoded), size, None, None, note)
