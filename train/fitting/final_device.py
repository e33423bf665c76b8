"""The device's side of the fit that a fleet keeps. The search's trials need none of this."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbytes.projection import Identity, Projection
from train.data.copies import fingerprints
from train.fitting import reconstruction
from train.fitting.device_side import DeviceSide
from train.fitting.held_back import held_back, steps_before_joining
from train.fitting.initialisation import initial_projections
from train.fitting.made_up import made_up_junk, quietened, with_junk
from train.fitting.request import Request
from train.fitting.schedule import Schedule
from train.fitting.sending import sent, training_payloads
from train.fitting.torch_setup import seed_torch
from train.fitting.training_set import Plan
from train.model.projection import FloatProjection
from train.model.quantise import quantise
from train.payloads import NO_CLASS, Payloads, Role, sample_keys

_CALIBRATION_SAMPLES = 512
_CHUNK_VALUES = 1 << 22
_LEAST_HELD, _MOST_HELD = 8, 4096  # fewer tell nothing; of more, only so many are scored
_DRAWS_FOR_A_PAYLOAD = 8


@dataclass(frozen=True)
class TrainedProjection:
    """The classifier was trained on levels * scale + offset."""

    projection: Projection | Identity
    scale: NDArray[np.float32]
    offset: NDArray[np.float32]
    payloads: Payloads  # numbered by the training set's classes
    unrounded: NDArray[Any]  # the levels of the test part, if neither W nor z were rounded
    clipped: NDArray[np.int64]  # [1]: how many of its values fell outside 0..255


class FinalDeviceSide(DeviceSide):
    """It holds samples back, adds junk to each batch, and trains W for classes yet to come.

    devices is how many share the server's loss.
    """

    def __init__(
        self,
        request: Request,
        plan: Plan,
        schedule: Schedule,
        seed: int,
        *,
        devices: int,
        in_epochs: bool,
    ) -> None:
        assert request.raw
        samples, self._request, self._raw = request.samples, request, request.raw
        held, self._unseen_x = samples.held or (
            held_back(samples.y[: samples.count], samples.groups, seed),
            samples.x,
        )
        self.held = held = held & (held.sum() >= _LEAST_HELD)
        super().__init__(
            samples, plan, schedule, seed, in_epochs=in_epochs, held=np.tile(held, samples.copies)
        )
        statistics = self.statistics
        self._validated = self._validation_rows(held)
        self._validation_levels: list[Tensor] = []
        self._junk = made_up_junk(self._raw.x, plan.preparation, statistics, seed)
        self._junk_values = statistics.standardise(torch.tensor(self._junk).to(statistics.x.device))
        if in_epochs:
            self._junk_values = quietened(self._junk_values)

        self._decoders = nn.ModuleDict()  # by the number of the profile
        roomy = {
            str(number): size.d
            for number, size in enumerate(plan.sizes)
            if size.d >= reconstruction.LEAST_VALUES and not size.is_raw
        }
        if roomy and self.projections.rows.requires_grad:
            self._axes = axes = reconstruction.component_axes(statistics)
            weight = reconstruction.WEIGHT / len(plan.sizes) / devices
            if not reconstruction.is_mostly_nuisance(axes, statistics):
                for number, d in roomy.items():
                    decoder = reconstruction.Reconstruction(d, axes.shape[1], weight)
                    self._decoders[number] = decoder.to(axes.device)

    def _validation_rows(self, held: NDArray[np.bool_]) -> NDArray[np.int64]:
        rows = np.flatnonzero(held)
        return np.random.default_rng(self._seed).permutation(rows)[:_MOST_HELD]

    def _projected(self, x: Tensor, y: Tensor) -> tuple[list[Tensor], Tensor]:
        amplitudes = self.statistics.amplitudes(x)
        x, y, real = with_junk(x, y, self._junk_values, amplitudes)
        values = self.projections(x, real)
        if self._decoders:
            targets = x[:real] @ self._axes / amplitudes[:real]
            targets -= targets.mean(dim=0)
            for number, decoder in self._decoders.items():
                assert isinstance(decoder, reconstruction.Reconstruction)
                decoder.attach(values[int(number)], targets)
        return values, y

    def update(self, step: int) -> None:
        super().update(step)
        if step + 1 == steps_before_joining(self._schedule):
            self._validation_levels = [
                torch.from_numpy(z.clip(0, 255).astype(np.uint8)) >> 8 - size.bits
                for z, size in zip(self._validation_z(), self._plan.sizes, strict=True)
            ]

    def _validation_z(self) -> list[NDArray[Any]]:
        """For each profile, as a W gives it that has not met the samples which are held back.

        A fixed W has met them all. It is found again without them, and mapped to this one's units.
        """
        folded, x = self._folded(), self._unseen_x[self._validated]
        found = [_z(floats, x) for floats in folded]
        if self.projections.rows.requires_grad or not (self.projections.row_counts and len(x)):
            return found
        seen = self._request.samples.take(~self.held)
        recipe, sizes = self._plan.recipe, self._plan.sizes
        statistics = seen.statistics(recipe.centre)
        early = initial_projections(statistics, recipe, sizes, seen.fixed_rows(sizes))
        some = seen.x[statistics.subset.cpu().numpy()]
        for number, own in enumerate(early.folded(statistics.origin, statistics.gain)):
            if own.weights is not None:
                known, asked = (np.c_[_z(own, each), np.ones(len(each))] for each in (some, x))
                found[number] = asked @ np.linalg.lstsq(known, _z(folded[number], some), None)[0]
        return found

    def state_dict(self) -> dict[str, Any]:
        own = {"decoders": self._decoders.state_dict(), "validation": self._validation_levels}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._decoders.load_state_dict(state["decoders"])
        self._validation_levels = state["validation"]

    def _folded(self) -> list[FloatProjection]:
        return self.projections.folded(self.statistics.origin, self.statistics.gain)

    def finish(self) -> list[TrainedProjection]:
        """Round each profile's W to int8, and send all that the fleet keeps through it."""
        statistics, samples, test = self.statistics, self._request.samples, self._request.test
        some = statistics.x[statistics.subset[:_CALIBRATION_SAMPLES]].cpu().numpy()
        folded, origin = self._folded(), statistics.origin.clamp(0, 255).double().cpu().numpy()
        senders = [
            (_in_integers(floats, some, origin), size.bits)
            for floats, size in zip(folded, self._plan.sizes, strict=True)
        ]
        keys = sample_keys(fingerprints(self._raw.x))
        draws = self._schedule.steps * self._schedule.batch
        count = max(1, draws // _DRAWS_FOR_A_PAYLOAD)
        seed_torch(self._seed, statistics.x.device)
        trained = training_payloads(samples.x, keys, self._batches, senders, count)

        test = test or self._raw.take(np.arange(0))
        test_x, test_keys = self._plan.preparation(test.x), sample_keys(fingerprints(test.x))
        rows, finished = self._validated, []
        groups = None if samples.groups is None else samples.groups[rows]
        for floats, by, own, held in zip(
            folded, senders, trained, self._validation_levels, strict=True
        ):
            parts = (
                own,
                Payloads.of(Role.VALIDATION, held.numpy(), samples.y[rows], keys[rows], groups),
                Payloads.of(Role.JUNK, sent(self._junk, by), NO_CLASS, 0),
                Payloads.of(Role.TEST, sent(test_x, by), test.y, test_keys, test.groups),
            )
            tested = _before_rounding(floats, *by, test_x)
            finished.append(TrainedProjection(by[0], *floats[:2], Payloads.joined(parts), *tested))
        return finished


def _z(floats: FloatProjection, x: NDArray[np.uint8]) -> NDArray[Any]:
    """Before it is rounded down and clipped."""
    if floats.weights is None or floats.bias is None:
        return x
    chunks = np.array_split(x, 1 + x.size // _CHUNK_VALUES)
    return np.asarray(np.concatenate([chunk @ floats.weights.T for chunk in chunks]) + floats.bias)


def _in_integers(
    floats: FloatProjection, some: NDArray[np.uint8], origin: NDArray[Any]
) -> Projection | Identity:
    """Exact at the origin. For uncentred samples that is a blank one, and faint ones lie near."""
    if floats.weights is None or floats.bias is None:
        return Identity(len(floats.scale))
    return quantise(floats.weights, floats.bias, some, exact_at=origin)


def _before_rounding(
    floats: FloatProjection, projection: Projection | Identity, bits: int, x: NDArray[np.uint8]
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The levels of x by the float W, and how many values the integer W puts out of range."""
    if isinstance(projection, Identity):
        return x, np.zeros(1, np.int64)
    z, step = projection.accumulate(x) // projection.divisors, 2 ** (8 - bits)
    unrounded = (_z(floats, x) / step - 0.5).clip(0, 255 // step)
    return unrounded, np.array([np.count_nonzero((z < 0) | (z > 255))])
