"""Compiling exports, and running them on real and emulated cores."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kernels import cores
from benchmarks.synthetic import encoder_for, random_encoder
from fewbytes.front_ends.trigger import EventCutter
from fewbytes.packet import build_packet
from fewbytes.packing import pack
from fewbytes.projection import Projection
from tests.parity.probes import ordinary_inputs, raw_inputs
from train.fleet import Fleet, Profile
from train.model.architecture import ClassifierSpec

UBSAN = ("-O1", "-fsanitize=undefined,address", "-fno-sanitize-recover=all")
USUAL_CORES = cores.USUAL_CORES


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, timeout=120, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout


def compiled_constant_bytes(source, core):
    need(*core.missing_tools)
    compiled = source.with_suffix(".o")
    call(*core.compiler, "-O0", "-fdata-sections", "-c", source, "-o", compiled)
    sections = call(core.binutil("size"), "-A", compiled).decode()
    return sum(map(int, re.findall(r"^\.s?(?:ro)?data\S* +(\d+)", sections, re.MULTILINE)))


def encoder_of(projection, bits=8):
    return replace(random_encoder(projection.m, 1, bits), projection=projection)


def fleet_of(*encoders, **training):
    """As much of a fleet as a device export reads."""
    profiles = tuple(Profile(each, None, None, training=training) for each in encoders)
    classes = encoders[0].classes
    return Fleet(classes, encoders[0].preparation, ClassifierSpec(len(classes)), {}, profiles)


def answers_of(
    encoder, folder, requests, target="portable", core="host", flags=("-O2",), max_flash=None
):
    """Runs the self-test and then these requests: see benchmarks/kernels/driver.c."""
    core = cores.CORES[core]
    need(*core.missing_tools)
    cores.write_profile(encoder, target, folder, max_flash)
    output = cores.run(core, cores.build(core, folder, flags), b"".join(requests))
    answers = cores.parse_answers(output, encoder)
    assert len(answers) == len(requests)
    return answers


def assert_answers(answers, encoder, x):
    z = encoder.projection(x)
    np.testing.assert_array_equal(answers["z"], z)
    assert answers["finished"].all()
    payloads = pack(z, encoder.bits)
    packets = [build_packet(encoder.tag, n, row.tobytes()) for n, row in enumerate(payloads)]
    assert [packet.tobytes() for packet in answers["packet"]] == packets


def check_projection(encoder, folder, x=None, **options):
    """Whole and streamed, at every alignment, in pieces that start and end all over the blocks."""
    x = ordinary_inputs(encoder) if x is None else x
    pieces = [0, 1, 0, 7, 0, 28, 0, 45, x.shape[1]]
    requests = [
        cores.request(row, pieces[n % len(pieces)], n % 16) for n, row in enumerate([*x, *x])
    ]
    answers = answers_of(encoder, folder, requests, **options)
    assert_answers(answers, encoder, np.concatenate([x, x]))
    return answers


def assert_counts_are_as_modelled(result):
    """What the export prints, against what benchmarks.kernels.measure counted."""
    assert result["modelled_instructions"] == pytest.approx(result["instructions"], rel=0.1)
    assert result["modelled_streamed"] == pytest.approx(result["streamed_instructions"], rel=0.1)


def telling(preparation, windows, most_rows=1024):
    """An encoder, and raw samples for it that include the worst.

    Each z adds a few bytes of x up, less their mean, so that a change of one step shows.
    """
    rows = min(preparation.m, max(16, 30_000 // preparation.m), most_rows)
    weights = 2 * (np.arange(preparation.m) % rows == np.arange(rows)[:, None]).astype(np.int8)
    bias = 256 - weights @ preparation(windows).mean(axis=0)
    if rows == preparation.m:
        bias[:] = 0  # z is x
    projection = Projection(weights, bias.astype(np.int32), np.full(rows, 2, np.int32))
    encoder = replace(encoder_for(preparation), projection=projection)
    return encoder, np.concatenate([windows[:3].reshape(3, -1), raw_inputs(preparation)])


def check_front_ends(encoder, raw, folder, *build):
    """Streamed and one front end at a time, in pieces that start and end all over the sample."""
    sizes = (1, 7, 64, 1000, 33)
    requests = [cores.request(row, sizes[n % 5], n % 4) for n, row in enumerate(raw)]
    answers = answers_of(encoder, folder, requests, *build)
    assert_answers(answers, encoder, encoder.preparation(raw))
    return answers


def assert_events(output, encoder, stream, least=8):
    """Those that numpy cuts, each at its last reading, but none that holds NaN or infinity."""
    cut = EventCutter(encoder.preparation.trigger).feed(stream)
    starts, windows = zip(*(each for each in cut if np.isfinite(each[1]).all()), strict=True)
    events = cores.parse_events(output, encoder)
    ends = [start * stream.shape[1] + windows[0].size for start in starts]
    assert len(ends) >= least and events["end"].tolist() == ends
    np.testing.assert_array_equal(events["z"], encoder.projection(encoder.preparation(windows)))
    return events


def heard(encoder, stream, folder, target="portable", core="host", flags=UBSAN):
    """What benchmarks/kernels/listener.c makes of a stream."""
    core = cores.CORES[core]
    need(*core.missing_tools)
    cores.write_profile(encoder, target, folder)
    program = cores.build(core, folder, flags, "listener.c")
    return cores.run(core, program, cores.in_pieces(stream, (1, 7, 0, 64, 500, 2, 33)))


def assert_selftest_notices(place, core, folder):
    """Change the digit that this pattern captures in the library, which must then refuse to run."""
    source = folder / "src/profile.c"
    text = source.read_text()
    at = re.search(place, text).start(1)
    source.write_text(text[:at] + ("2" if text[at] != "2" else "4") + text[at + 1 :])
    program = cores.build(core, folder)
    with pytest.raises(subprocess.CalledProcessError):
        cores.run(core, program, b"")


def on_an_avr(encoder, folder, sensed, buffer_readings, driver="driver.c"):
    """What a simulated ATmega328P writes: it has a 16-bit int, 2 KB of RAM, and flash apart."""
    need("avr-gcc", "simavr")
    cores.write_profile(encoder, "portable", folder)
    (folder / "samples.inc").write_text(",".join(map(str, sensed)))
    board = str(Path(__file__).with_name("avr_board.c"))
    core = cores.Core(("avr-gcc", "-mmcu=atmega328p"), (f"-I{folder}", board, "-lm"), ())
    program = cores.build(core, folder, ["-Os", f"-DBUFFER_READINGS={buffer_readings}"], driver)
    command = ["simavr", "-m", "atmega328p", "-f", "16000000", program]
    log = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    return bytes.fromhex("".join(re.findall("<(..)>", log.stdout + log.stderr))), program


def avr_answers(encoder, folder, requests, buffer_readings):
    output, program = on_an_avr(encoder, folder, b"".join(requests), buffer_readings)
    answers = cores.parse_answers(output, encoder)
    assert len(answers) == len(requests)
    return answers, program
