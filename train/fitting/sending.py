"""Samples, and augmented copies of them, as the payloads that a finished W makes of them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fewbytes.encoder import Encoder
from fewbytes.projection import Identity, Projection
from train.fitting.augmentation import Batches
from train.payloads import Payloads, Role, kept_rows

Sender = tuple[Projection | Identity, int]  # with its bits

_MOST_COPIES = 64  # augmented ones, of each sample
_MOST_AUGMENTED, _AUGMENTED_VALUES = 1 << 16, 1 << 26
_CHUNK_VALUES = 1 << 22


def sender(encoder: Encoder) -> Sender:
    return encoder.projection, encoder.bits


def sent(x: NDArray[np.uint8], by: Sender) -> NDArray[np.uint8]:
    """The levels of prepared bytes."""
    return by[0](x) >> np.uint8(8 - by[1])


def _sent_unclipped(by: Sender) -> Callable[[NDArray[np.float32]], NDArray[np.uint8]]:
    """The same for augmented bytes, which training does not round or clip either."""
    projection, bits = by
    if isinstance(projection, Identity):
        return lambda x: x.round().clip(0, 255).astype(np.uint8)
    weights = (projection.weights / projection.divisors[:, None]).astype(np.float32).T
    bias = projection.bias / projection.divisors
    return lambda x: (x @ weights + bias).clip(0, 255).astype(np.uint8) >> np.uint8(8 - bits)


def most_augmented(samples: int, values_each: int) -> int:
    """How many augmented copies of so many samples are made at most."""
    return min(_MOST_COPIES * samples, _MOST_AUGMENTED, _AUGMENTED_VALUES // values_each)


def training_payloads(
    x: NDArray[np.uint8],
    keys: NDArray[np.uint64],
    batches: Batches,
    senders: Sequence[Sender],
    augmented: int = _MOST_AUGMENTED,
) -> list[Payloads]:
    """For each sender, these prepared samples and at most so many augmented ones.

    x begins with a row for each key, and may go on with their varied copies.
    """
    statistics, count = batches.statistics, len(keys)
    y, origin, gain = statistics.y.cpu().numpy(), statistics.origin, statistics.gain
    draws = -(-min(augmented, most_augmented(count, statistics.m)) // batches.size)
    senders_of_floats = [_sent_unclipped(each) for each in senders]
    parts: list[list[Payloads]] = [[] for _ in senders]
    for draw in range(draws):
        rows = torch.randint(len(y), (batches.size,), device=batches.device)
        u = batches.augmented(rows, 0.5 + draw / draws / 2)
        floats = torch.where(gain > 0, u / gain + origin, statistics.x[0]).cpu().numpy()
        at = rows.cpu().numpy()
        for own, send in zip(parts, senders_of_floats, strict=True):
            own.append(Payloads.of(Role.AUGMENTED, send(floats), y[at], keys[at % count]))
    for own, each in zip(parts, senders, strict=True):
        kept = kept_rows(y[:count], each[0].d * each[1])
        for at in np.array_split(kept, 1 + len(kept) * x.shape[1] // _CHUNK_VALUES):
            own.append(Payloads.of(Role.TRAINING, sent(x[at], each), y[at], keys[at]))
    return [Payloads.joined(own) for own in parts]
