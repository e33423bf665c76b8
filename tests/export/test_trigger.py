"""The trigger in C cuts the events that numpy's does, and firmware sends only those."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kernels import cores
from benchmarks.kernels.front_ends import measure_front_ends
from benchmarks.synthetic import noise_windows, ranged, with_fixed_filters
from edge_runtime.serial_frames import serial_frame
from export.device import export_device
from export.device.folder import write_device_folder
from export.device.selftest import with_selftest
from export.server import export_server
from fewbytes.errors import UserError
from fewbytes.front_ends import Relative, Spectrum
from fewbytes.front_ends.trigger import EventCutter, Trigger
from fewbytes.packet import build_packet
from fewbytes.preparation import Preparation
from server_runtime.process import server_process
from tests.toolchains import (
    UBSAN,
    assert_events,
    assert_selftest_notices,
    call,
    heard,
    need,
    on_an_avr,
    telling,
)

TRIGGER = Trigger(96, 24, 6, 3, (0,), margin=18, least_level=20, least_blocks=3, rise=5, fall=2)


def eventful(kind, channels, instants=6000):
    """Noise with clicks, bursts, bursts that louder ones follow, and the type's extremes."""
    rng, strength = np.random.default_rng(channels), np.ones(instants)
    for start in rng.choice(instants - 200, instants // 150):
        strength[start : start + rng.choice([1, 4, 30, 60])] = rng.choice([4, 10, 100])
    centre, unit = {"uint8": (128, 0.6), "int16": (-900, 20), "int32": (0, 1e6)}.get(
        kind, (1, 1e-3)
    )
    limits = np.finfo(kind) if kind == "float32" else np.iinfo(kind)
    stream = centre + unit * strength[:, None] * rng.normal(size=(instants, channels))
    stream = stream.clip(limits.min, limits.max).astype(kind)
    stream[-180:-150] = rng.choice([limits.min, limits.max], (30, channels))
    return stream


def listening(kind, front_end=None, instants=6000, **settings):
    """An encoder with this trigger, and a stream for it."""
    trigger = replace(TRIGGER, **settings)
    stream = eventful(kind, len(trigger.shifts), instants)
    windows = stream[: 4 * trigger.window].reshape(4, trigger.window, -1)
    preparation = ranged(windows)
    if front_end == "filters":
        preparation = with_fixed_filters(windows, 4, (1, 3))
    elif front_end:
        spectrum = Spectrum(32, 16, 5, 1, (1, 2, 5, 16), floor=100)
        preparation = replace(preparation, front_ends=(spectrum, Relative(1, 200)))
    elif kind == "uint8":
        preparation = Preparation.of_bytes(windows.shape[1:])
    return telling(replace(preparation, trigger=trigger), windows)[0], stream


@pytest.mark.parametrize(
    ("kind", "front_end", "settings"),
    [
        ("uint8", None, {"shifts": (-3, -3), "lag": 24}),
        ("int16", "spectrum", {"shifts": (-2, 0, 100), "pre_roll": 48, "block": 1}),
        ("int32", "filters", {"shifts": (14, 32), "pre_roll": 90, "lag": 1}),
        ("float32", None, {"shifts": (-12, -15, 100), "pre_roll": 6, "least_blocks": 1}),
    ],
)
def test_any_settings_and_pieces_under_the_sanitisers(kind, front_end, settings, tmp_path):
    encoder, stream = listening(kind, front_end, **settings)
    assert_events(heard(encoder, stream, tmp_path), encoder, stream)


@pytest.mark.parametrize(
    ("target", "core", "flags", "kind", "front_end", "settings"),
    [
        ("cortex-m0", "cortex-m0", ["-Os"], "int16", "spectrum", {}),
        ("cortex-m4", "cortex-m4", ["-O2"], "int16", None, {"lag": 1, "shifts": (2,)}),
        ("cortex-m4", "cortex-m4", ["-O0"], "int16", "filters", {"lag": 24, "shifts": (-4,) * 3}),
        ("cortex-m55", "cortex-m55", ["-O3"], "int16", "spectrum", {"block": 3, "lag": 23}),
        ("cortex-m55", "cortex-m55", ["-O0"], "int16", None, {"pre_roll": 48, "shifts": (-2, -2)}),
        ("portable", "xtensa", ["-Os"], "int16", "spectrum", {}),
        ("rv32", "rv32", ["-O2"], "float32", "filters", {"shifts": (-12, -13)}),
        ("raspberry-pi", "cortex-a53", ["-O3"], "float32", "filters", {"shifts": (-12, -13)}),
    ],
)
def test_every_target(target, core, flags, kind, front_end, settings, tmp_path):
    encoder, stream = listening(kind, front_end, **settings)
    events = assert_events(heard(encoder, stream, tmp_path, target, core, flags), encoder, stream)
    assert 4 * int(events["stack_words"].max()) < 768


@pytest.mark.parametrize(("kind", "shifts"), [("int16", (-2,)), ("float32", (-12, -13))])
def test_an_avr_whose_int_has_16_bits(kind, shifts, tmp_path):
    encoder, stream = listening(kind, "filters", instants=1500, shifts=shifts)
    output, _ = on_an_avr(encoder, tmp_path, cores.in_pieces(stream, (7, 16)), 16, "listener.c")
    assert_events(output, encoder, stream, least=3)


@pytest.mark.parametrize(
    "build",
    [("portable", "host", UBSAN), ("cortex-m4", "cortex-m4", ["-O2", "-ffast-math"])],
    ids=["sanitised", "fast-math"],
)
def test_readings_that_are_not_finite_cost_only_their_own_events(build, tmp_path):
    encoder, stream = listening("float32", "filters", shifts=(-12, -12))
    clean = EventCutter(encoder.preparation.trigger).feed(stream)
    stream[0], stream[clean[1][0] + 50, 1], stream[1000:1200] = np.nan, np.nan, np.nan
    stream[1500:1510] = np.inf
    events = assert_events(heard(encoder, stream, tmp_path, *build), encoder, stream)
    assert events["end"][-5:].tolist() == [2 * (start + 96) for start, _ in clean[-5:]]


def test_the_loudest_stream_in_the_longest_blocks_overflows_nothing(tmp_path):
    trigger = Trigger(16_384, 8192, 8192, 1, (0,), 18, 0, 1, rise=8, fall=0)
    stream = np.resize(np.array([[-(2**15)], [2**15 - 1]], np.int16), (130 * 8192, 1))
    stream[:20_000] = stream[60 * 8192 : 125 * 8192] = 0
    windows = stream[: 4 * 16_384].reshape(4, -1, 1)
    preparation = replace(with_fixed_filters(windows, 2, (1,), stride=64), trigger=trigger)
    encoder = telling(preparation, windows)[0]
    assert_events(heard(encoder, stream, tmp_path), encoder, stream, least=2)


@pytest.mark.parametrize("place", [r"define RISE (\d)", r"define LAST_BLOCK \d(\d)"])
def test_the_firmwares_selftest_notices_a_changed_trigger(place, tmp_path):
    need("gcc")
    cores.write_profile(listening("int16")[0], "portable", tmp_path)
    assert_selftest_notices(place, cores.CORES["host"], tmp_path)


def test_pythons_selftest_notices_it_too():
    encoder = listening("int16")[0]
    model, other = with_selftest(encoder), listening("int16", lag=4)[0]
    model.selftest(encoder.projection, "numpy")
    with pytest.raises(UserError, match="failed its self-test"):
        replace(model, encoder=other).selftest(encoder.projection, "numpy")


def test_a_quiet_second_at_16_khz_costs_an_m4_little():
    need(*cores.CORES["cortex-m4"].missing_tools)
    trigger = Trigger(2960, 2405, 185, 8, (1,), 18, 150, 3, 6, 3)  # a keyword's, but for its window
    windows = noise_windows((trigger.window,), "int16")
    case = replace(ranged(windows), trigger=trigger), windows
    (row,) = measure_front_ends(case, "cortex-m4", "cortex-m4")
    assert 16_000 < row["instructions"] * 16_000 / trigger.window < 150_000


# Stands in for an Arduino core whose pin gives the readings on standard input.
ARDUINO_CORE = """
#include <cstdint>
#include <cstdio>
#include <cstdlib>
static const int A0 = 0;
static int analogRead(int) {
    int16_t reading;
    if (std::fread(&reading, 2, 1, stdin) != 1) std::exit(0);
    return reading;
}
static void delay(int) { std::abort(); }
static struct {
    void begin(long) {}
    void write(uint8_t byte) { std::putchar(byte); }
    void println(const char *text) { std::puts(text); }
} Serial;
#include "examples/SerialSensor/SerialSensor.ino"
int main() { for (setup();;) loop(); }
"""


def frames_of(encoder, stream):
    windows = [window for _, window in EventCutter(encoder.preparation.trigger).feed(stream)]
    payloads = enumerate(encoder.payloads(windows))
    return b"".join(serial_frame(build_packet(encoder.tag, n, z.tobytes())) for n, z in payloads)


def test_the_sketch_sends_each_event_and_never_waits(tmp_path):
    need("g++")
    encoder, stream = listening("int16", "spectrum", instants=3200)
    write_device_folder(encoder, tmp_path)
    (tmp_path / "core.cpp").write_text(ARDUINO_CORE)
    call("g++", "-Isrc", "core.cpp", *tmp_path.glob("src/*.c"), "-o", "sketch", cwd=tmp_path)
    assert call(tmp_path / "sketch", input=stream.tobytes()) == frames_of(encoder, stream)


def beeps(pitches, rng):
    """A stream of faint noise with a beep of each pitch, at uneven times, lengths and strengths."""
    parts = [np.zeros(600)]
    for pitch in pitches:
        time = np.arange(rng.integers(120, 180))
        beep = rng.uniform(2000, 8000) * np.sin((0.5 + pitch) * 0.9 * time + rng.uniform(0, 7))
        parts += [beep, np.zeros(rng.integers(900, 1200))]
    stream = np.concatenate(parts)
    return (stream + rng.normal(0, 20, len(stream))).astype(np.int16)[:, None]


@pytest.mark.usefixtures("brief_trials")
def test_a_stream_goes_through_firmware_and_a_server_to_the_right_labels(tmp_path, monkeypatch):
    from train import fit, load_dataset

    need("cmake", "arm-none-eabi-gcc", "qemu-system-arm")
    rng, classes = np.random.default_rng(0), ("low", "middle", "high")
    for take in range(90):
        (folder := tmp_path / "beeps" / classes[take % 3]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{take}.npy", beeps([take % 3], rng))
    fleet = fit(load_dataset(tmp_path / "beeps", events=True), d=2, effort="quick")
    (profile,) = fleet.profiles

    device, core = tmp_path / "device", cores.CORES["cortex-m4"]
    export_device(fleet, profile, device, target="cortex-m4")
    call("cmake", "-S", device / "examples/BareMetal", "-B", tmp_path / "build")
    call("cmake", "--build", tmp_path / "build")
    firmware, played = tmp_path / "build/firmware.elf", rng.integers(0, 3, 20)
    assert cores.run(core, firmware, rng.normal(0, 20, 20_000).astype(np.int16).tobytes()) == b""
    stream = beeps(played, rng)
    line = cores.run(core, firmware, stream.tobytes())
    assert line == frames_of(profile.encoder, stream)

    export_server(fleet, tmp_path / "server")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with server_process(tmp_path / "server") as server:
        gateway = [sys.executable, "-m", "edge_runtime.gateway", "--model", device]
        options = {"input": line, "cwd": Path(__file__).parents[2]}
        labels = call(*gateway, "--server", server.url, "-", **options)
    assert labels.decode().split() == [classes[pitch] for pitch in played]
