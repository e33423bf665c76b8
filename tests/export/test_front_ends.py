"""A new front end needs only its own class, its own two templates and a row in the table."""

import json
from dataclasses import asdict, dataclass, replace

import jinja2
import numpy as np
import pytest

from benchmarks.kernels.cores import request
from benchmarks.synthetic import encoder_for, noise_windows
from export.device import c_source
from export.device.folder import write_device_folder
from fewbytes import preparation as preparation_module
from fewbytes.front_ends import FRONT_ENDS
from fewbytes.front_ends.interface import Costs
from fewbytes.preparation import Preparation
from tests.parity.probes import raw_inputs
from tests.toolchains import UBSAN, answers_of, assert_answers
from train.scaling import choose_preparation

STATE = "    uint8_t highest[{{ signal.channels }}];\n"
CODE = """
static void peaks_reset({{ name }}_peaks *state)
{
    for (size_t i = 0; i < sizeof state->highest; i++)
        state->highest[i] = {{ stage.least }};
}

static void peaks_run({{ name }}_peaks *state, const {{ input_type }} *inputs, uint32_t position,
                      size_t count, uint8_t *x, {{ name }}_stream *stream)
{
    for (; count > 0; count--, position++, inputs++) {
        size_t channel = position % {{ signal.channels }};
        uint8_t value = {{ "(uint8_t)level(*inputs, channel)" if is_first else "*inputs" }};
        uint8_t *highest = state->highest + channel;
        *highest = value > *highest ? value : *highest;
        if (position < {{ (signal.time - 1) * signal.channels }})
            continue;
        if (x)
            x[channel] = *highest;
        else
            {{ emit }}(stream, highest, 1);
    }
}
"""


@dataclass(frozen=True)
class Peaks:
    """The highest value of each channel."""

    name, level_bits, keeps_time = "peaks", 8, True
    least: int

    def output_shape(self, signal):
        return 1, signal.channels

    def __call__(self, levels):
        return levels.max(axis=1, keepdims=True, initial=self.least).astype(np.uint8)

    def costs(self, signal):
        return Costs(ram_bytes=4 + signal.channels, instructions=10 * signal.time * signal.channels)

    def to_json(self):
        return asdict(self)

    @classmethod
    def from_json(cls, fields):
        return cls(**fields)


@pytest.mark.parametrize("after_the_spectrum", [False, True])
def test_alone_and_after_the_spectrum(after_the_spectrum, tmp_path, monkeypatch):
    environment = c_source._environment()
    templates = {"front_ends/peaks.h.jinja": STATE, "front_ends/peaks.c.jinja": CODE}
    loaders = [environment.loader, jinja2.DictLoader(templates)]
    monkeypatch.setattr(environment, "loader", jinja2.ChoiceLoader(loaders))
    monkeypatch.setattr(preparation_module, "FRONT_ENDS", [*FRONT_ENDS, Peaks])
    windows = noise_windows((700, 4), "int16", swells=True)
    spectrum = choose_preparation(windows, spectrum=32)
    front_ends = (*spectrum.front_ends * after_the_spectrum, Peaks(least=3))
    stored = json.dumps(replace(spectrum, front_ends=front_ends).to_json())
    preparation = Preparation.from_json(json.loads(stored))
    assert preparation.front_ends == front_ends
    assert preparation.x_shape == ((16 * 4,) if after_the_spectrum else (4,))

    encoder = encoder_for(preparation, 4)
    raw = np.concatenate([windows[:4].reshape(4, -1), raw_inputs(preparation)])
    requests = [request(row, piece=1 + 37 * n) for n, row in enumerate(raw)]
    answers = answers_of(encoder, tmp_path / "c", requests, flags=UBSAN)
    assert_answers(answers, encoder, preparation(raw))

    report = write_device_folder(encoder, tmp_path / "export")
    parts = report["peaks_ram_bytes"] + report.get("spectrum_ram_bytes", 0)
    assert report["ram_bytes"] - 20 == report["front_end_ram_bytes"] == parts
