"""Trains the learned filters with a classifier of their own, and rounds them to integers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbytes.front_ends.learned_filters import MAX_INPUTS, Convolution, LearnedFilters
from train.fitting.held_back import JOINING
from train.fitting.optimiser import Adam, Muon
from train.fitting.torch_setup import best_device, set_up_for_steps

_BATCH = 128
_RATE, _DECAY, _DROPOUT, _SMOOTHING = 0.015, 0.05, 0.1, 0.1
_MUON_RATE, _MIXED = 0.03, 0.5
_STEPS, _AT_SAMPLES, _LEAST_STEPS = 6500, 30_000, 60  # of a normal effort
_FILTERS, _NARROW, _POSITIONS = 32, 24, 24
_PACE, _DELAY, _PITCH_BANDS, _TILT_STEPS, _MASK = 0.1, 0.05, 0.5, 5, 0.08
_HIDDEN = 128
_CALIBRATION_SAMPLES = 2048
_SLICES = 3


class Layer(NamedTuple):
    filters: int
    taps: int
    stride: int


def _layers(time: int, channels: int, is_spectrum: bool) -> list[Layer]:
    """One layer strides so far that the last has a few dozen positions."""
    layers = []
    if is_spectrum and time >= _POSITIONS:
        layers.append(Layer(_NARROW, min(3, MAX_INPUTS // channels), 1))
        time, channels = time - layers[0].taps + 1, _NARROW
    most_taps = MAX_INPUTS // channels
    stride = max(1, min(round(time / _POSITIONS + 0.1), most_taps // 2))
    filters, taps = (_NARROW, 4) if layers else (_FILTERS, 5)
    middle = Layer(filters, min(max(taps, 2 * stride), most_taps), stride)
    positions = (time - middle.taps) // stride + 1
    return [*layers, middle, Layer(_FILTERS, min(5, positions // 2), 1)]


class _Network(nn.Module):
    """Standardised samples [n, time, channels] to logits."""

    def __init__(self, layers: Sequence[Layer], time: int, channels: int, classes: int) -> None:
        super().__init__()
        self.layers = layers
        self.filters, self.norms = nn.ModuleList(), nn.ModuleList()
        for layer in layers:
            self.filters.append(nn.Linear(layer.taps * channels, layer.filters, bias=False))
            self.norms.append(nn.BatchNorm1d(layer.filters))
            time, channels = (time - layer.taps) // layer.stride + 1, layer.filters
        self.slices = min(_SLICES, time)
        members = torch.zeros(self.slices, time)
        for s in range(self.slices):
            members[s, time * s // self.slices : time * (s + 1) // self.slices] = 1
        self.means: Tensor
        self.register_buffer("means", members / members.sum(dim=1, keepdim=True))
        pooled = (self.slices + 1) * channels
        self.head = nn.Sequential(
            nn.Dropout(_DROPOUT), nn.Linear(pooled, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, classes)
        )

    def forward(self, x: Tensor) -> Tensor:
        for layer, filters, norm in zip(self.layers, self.filters, self.norms, strict=True):
            channels = x.shape[2]
            windows = x.flatten(1).unfold(1, layer.taps * channels, layer.stride * channels)
            x = norm(filters(windows.flatten(0, 1))).relu().unflatten(0, windows.shape[:2])
        pooled = torch.cat([self.means @ x, x.amax(dim=1, keepdim=True)], dim=1)
        logits: Tensor = self.head(pooled.flatten(1))
        return logits


def _interpolation(size: int, stretch: Tensor, shift: Tensor) -> Tensor:
    """[n, size, size]: resamples an axis linearly about its middle, holding its ends."""
    steps = torch.arange(size, device=shift.device, dtype=torch.float32)
    at = ((steps - (size - 1) / 2) * stretch + (size - 1) / 2 + shift).clamp(0, size - 1)
    return (at[:, :, None] - steps).abs_().neg_().add_(1).relu_()


def _augmented_spectra(x: Tensor) -> Tensor:
    """[n, time, bands] in half decibels, as another speaker and microphone might have made them."""
    count, time, bands = x.shape
    pace, delay, pitch, tilt, bend = torch.randn(5, count, 1, device=x.device)
    x = _interpolation(time, (_PACE * pace).exp(), _DELAY * time * delay) @ x
    x = x @ _interpolation(bands, torch.ones_like(pitch), _PITCH_BANDS * pitch).mT
    across = torch.linspace(0, torch.pi, bands, device=x.device)
    colour = _TILT_STEPS * (tilt * across.cos() + bend * (2 * across).cos())
    x = torch.where(x > 0, x + colour[:, None], x).relu_()
    # One stretch of time and one of frequency are masked, after SpecAugment (Park et al., 2019).
    middle, reach = torch.rand(2, 2, count, 1, device=x.device)
    reach *= _MASK
    in_time = (torch.linspace(0, 1, time, device=x.device) - middle[0]).abs() < reach[0]
    in_band = (across / torch.pi - middle[1]).abs() < reach[1]
    return torch.where(in_time[:, :, None] | in_band[:, None], x.mean(dim=(1, 2), keepdim=True), x)


def _mixed(x: Tensor, odds: Tensor) -> tuple[Tensor, Tensor]:
    """Each sample and its class blended with a little of another's: mixup (Zhang et al., 2018)."""
    share = _MIXED * torch.rand(len(x), 1, device=x.device).square()
    return x.lerp(x.roll(1, 0), share[:, :, None]), odds.lerp(odds.roll(1, 0), share)


def varied_spectra(x: NDArray[np.uint8], seed: int) -> NDArray[np.uint8]:
    """Varied as in the filters' training, since they have learned the plain ones by heart."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        varied = _augmented_spectra(torch.tensor(x).float())
    return varied.round().clamp(0, 255).byte().numpy()


def _floats(tensor: Tensor) -> NDArray[np.float64]:
    return np.asarray(tensor.detach().cpu().double().numpy())


def _folded(filters: Any, norm: Any, taps: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Weights [filters, taps, channels] and a bias that do what these do with their batch norm."""
    gain = _floats(norm.weight * (norm.running_var + norm.eps).rsqrt())
    weights = _floats(filters.weight).reshape(len(gain), taps, -1) * gain[:, None, None]
    return weights, _floats(norm.bias) - gain * _floats(norm.running_mean)


def _rounded(
    weights: NDArray[Any], bias: NDArray[Any], stride: int, x: NDArray[np.uint8]
) -> tuple[Convolution, NDArray[Any]]:
    """The integer layer, and what 1 in each filter's byte stands for.

    The weights use all of int8. The shift is the least that leaves room for the outputs on x.
    """
    windows = sliding_window_view(x, weights.shape[1], axis=1)[:, ::stride]
    inputs = windows.swapaxes(2, 3).reshape(-1, weights[0].size).astype(np.float32)
    rows = weights.reshape(len(weights), -1)
    reach = np.quantile(inputs @ rows.T + bias, 0.9999, axis=0)
    steps = np.abs(rows).max(axis=1).clip(1e-12) / 127
    shifts = np.ceil(np.log2(reach.clip(1e-6) / steps / 255)).clip(0, 24)
    exact = rows / steps[:, None]
    lost_by_rounding = (exact - np.rint(exact)) @ inputs.mean(axis=0)
    whole_bias = np.rint(bias / steps + lost_by_rounding + 2 ** (shifts - 1)).clip(-(2**30), 2**30)
    whole = np.rint(exact).astype(np.int8).reshape(weights.shape)
    layer = Convolution(whole, whole_bias.astype(np.int32), shifts.astype(np.uint8), stride)
    return layer, steps * 2**shifts


def _in_integers(
    network: _Network, x: NDArray[np.uint8], mean: Tensor, scale: Tensor
) -> LearnedFilters:
    """The network took (x - mean) * scale. The integer layers take bytes, such as these."""
    units, offsets = _floats(scale), -_floats(mean * scale)
    layers = []
    for layer, filters, norm in zip(network.layers, network.filters, network.norms, strict=True):
        weights, bias = _folded(filters, norm, layer.taps)
        bias += (weights * offsets).sum(axis=(1, 2))
        convolution, units = _rounded(weights * units, bias, layer.stride, x)
        layers.append(convolution)
        x, offsets = convolution(x), np.zeros(layer.filters)
    return LearnedFilters(tuple(layers), network.slices)


def train_filters(
    x: NDArray[np.uint8],
    y: NDArray[np.int64],
    held: NDArray[np.bool_],
    share: float,
    seed: int,
    *,
    is_spectrum: bool,
) -> tuple[LearnedFilters, LearnedFilters]:
    """For bytes [n, time, channels] and their classes, with this share of a normal effort.

    The held samples join late. Returns the filters just before that, and at the end.
    """
    device, (_, time, channels) = best_device(), x.shape
    layers = _layers(time, channels, is_spectrum)
    steps = max(_LEAST_STEPS, round(share * _STEPS * min(1.5, (len(x) / _AT_SAMPLES) ** 0.75)))
    with set_up_for_steps(_BATCH, time * channels, _HIDDEN):
        torch.manual_seed(seed)
        samples, labels = torch.from_numpy(x).to(device), torch.from_numpy(y).to(device)
        some = torch.randperm(len(x))[:_CALIBRATION_SAMPLES]
        mean = samples[some].float().mean(dim=(0, 1))
        scale = 1 / samples[some].float().std(dim=(0, 1)).clamp(min=2)
        network = _Network(layers, time, channels, int(y.max()) + 1).to(device)
        odds = nn.functional.one_hot(labels).float()
        rest = [*network.norms.parameters(), *network.head.parameters()]
        adam = Adam((rest, _RATE), decay=_DECAY)
        muon = Muon(network.filters.parameters(), _MUON_RATE, _DECAY)
        order = torch.from_numpy(np.argsort(held, kind="stable")).to(device)
        count, early = int((~held).sum()), None
        for step in range(steps):
            if held.any() and step == int(JOINING * steps):
                count, early = len(x), _in_integers(network, x[some.numpy()], mean, scale)
            rows = order[torch.randint(count, (_BATCH,), device=device)]
            batch, wanted = samples[rows].float(), odds[rows]
            if is_spectrum:
                batch, wanted = _mixed(_augmented_spectra(batch), wanted)
            logits = network((batch - mean) * scale)
            nn.functional.cross_entropy(logits, wanted, label_smoothing=_SMOOTHING).backward()
            for optimiser in (adam, muon):
                optimiser.advance((step + 0.5) / steps)
        filters = _in_integers(network, x[some.numpy()], mean, scale)
    return early or filters, filters
