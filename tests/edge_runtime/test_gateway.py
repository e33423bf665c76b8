"""Firmware on an emulated core, a serial line, the gateway and a real server."""

import json
import os
import pty
import signal
import subprocess
import sys
import tty
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kernels import cores
from benchmarks.synthetic import random_encoder
from edge_runtime.serial_frames import serial_frame
from export.device import export_device
from export.device.folder import write_device_folder
from export.server import export_server
from fewbytes.packet import build_packet
from server_runtime.process import server_process
from tests.edge_runtime.conftest import url_of
from tests.toolchains import call, need

ROOT = Path(__file__).parents[2]
GATEWAY = [sys.executable, "-m", "edge_runtime.gateway"]


@pytest.fixture(scope="module")
def exports(digits_fleet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    export_server(digits_fleet, folder / "server")
    for name in ("d6", "d16b3"):
        export_device(digits_fleet, name, folder / name)
    return folder


@pytest.fixture(scope="module")
def url(exports):
    with server_process(exports / "server") as server:
        yield server.url


def gateway(stream, *options):
    done = subprocess.run([*GATEWAY, *options], input=stream, cwd=ROOT, capture_output=True)
    return done.returncode, done.stdout.decode().splitlines(), done.stderr.decode()


def frames(encoder, samples, first=0):
    payloads = enumerate(encoder.payloads(samples), first)
    return [serial_frame(build_packet(encoder.tag, n, row.tobytes())) for n, row in payloads]


def build_firmware(export, folder):
    need("cmake", "arm-none-eabi-gcc", "qemu-system-arm")
    call("cmake", "-S", export / "examples/BareMetal", "-B", folder)
    call("cmake", "--build", folder)
    return folder / "firmware.elf"


@pytest.mark.parametrize(
    ("core", "name"), [("cortex-m0", "d6"), ("cortex-m4", "d16b3"), ("cortex-m55", "d6")]
)
def test_the_whole_chain_through_a_serial_port(core, name, digits_fleet, url, tmp_path):
    export_device(digits_fleet, name, tmp_path / name, target=core)
    firmware = build_firmware(tmp_path / name, tmp_path / "build")
    test = digits_fleet.test.take(np.arange(300))
    test.x.astype(digits_fleet.preparation.kind).tofile(tmp_path / "samples.bin")
    board_end, host_end = pty.openpty()
    tty.setraw(host_end)
    command = [*GATEWAY, "--model", tmp_path / name, "--server", url, os.ttyname(host_end)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        try:
            assert "Reading" in process.stderr.readline()
            os.write(board_end, b"boot noise \xdb\x00\xff")
            qemu = [*cores.CORES[core].emulator, firmware]
            subprocess.run(
                qemu, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=board_end, check=True
            )
            labels = [process.stdout.readline().strip() for _ in range(len(test))]
        finally:
            os.close(board_end)  # as when the cable is pulled
            os.close(host_end)
        assert "300 classified, 0 refused, 0 missing" in process.stderr.read()
    assert process.returncode == 2
    assert labels == digits_fleet.predict(test.x, name).tolist()
    assert np.mean(labels == np.array(digits_fleet.classes)[test.y]) > 0.85


def test_firmware_that_fails_its_selftest_sends_no_packet(digits_fleet, tmp_path):
    export_device(digits_fleet, "d6", tmp_path / "d6", target="cortex-m4")
    source = tmp_path / "d6/src/fewbytes_d6.c"
    source.write_text(source.read_text().replace("  {\n    0x", "  {\n    1 ^ 0x", 1))
    firmware = build_firmware(tmp_path / "d6", tmp_path / "build")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        cores.run(cores.CORES["cortex-m4"], firmware, bytes(640))
    assert failure.value.stdout == b"fewbytes_d6 failed its self-test\r\n"


def test_noise_costs_only_the_packets_that_it_hits(digits_fleet, exports, url):
    samples, rng = digits_fleet.test.x[:400], np.random.default_rng(0)
    line = [bytearray(frame) for frame in frames(digits_fleet.profile("d6").encoder, samples)]
    hit = np.arange(400) % 4 == 1
    for n in np.flatnonzero(hit):
        line[n][rng.integers(1, len(line[n]) - 1)] ^= 1 << rng.integers(8)
        line[n] += rng.bytes(rng.integers(30))
    status, labels, log = gateway(b"".join(line), "--model", exports / "d6", "--server", url, "-")
    assert (status, labels) == (0, digits_fleet.predict(samples[~hit], "d6").tolist())
    assert "300 classified, 0 refused, 100 missing" in log


def test_two_profiles_and_packets_of_many_samples_share_a_line(digits_fleet, exports, url):
    samples, wide = digits_fleet.test.x[:5], digits_fleet.profile("d16b3").encoder
    stream = serial_frame(build_packet(wide.tag, 255, wide.payloads(samples).tobytes()))
    stream += b"".join(frames(digits_fleet.profile("d6").encoder, samples))
    models = ["--model", exports / "d6", "--model", exports / "d16b3"]
    status, lines, _ = gateway(stream, *models, "--server", url, "--jsonl", "-")
    expected = [*digits_fleet.predict(samples, "d16b3"), *digits_fleet.predict(samples, "d6")]
    assert (status, [json.loads(line)["label"] for line in lines]) == (0, expected)
    assert [json.loads(line)["sequence"] % 256 for line in lines] == [255] * 5 + [0, 1, 2, 3, 4]


def test_stale_weights_get_a_refusal_and_no_label(exports, url, tmp_path):
    stale = random_encoder(64, 6)
    write_device_folder(stale, tmp_path)
    stream = b"".join(frames(stale, np.zeros((3, 64), np.uint8)))
    for model, message in ((tmp_path, "stale"), (exports / "d6", "those of no --model")):
        spool = ("--spool", tmp_path / message)
        status, labels, log = gateway(stream, "--model", model, "--server", url, *spool, "-")
        assert (status, labels, log.count(message + ";")) == (2, [], 1)
        assert "3 refused" in log


def test_packets_wait_for_a_server_that_is_restarted(digits_fleet, exports):
    samples = digits_fleet.test.x[:200]
    line = frames(digits_fleet.profile("d6").encoder, samples)
    with server_process(exports / "server") as first:
        command = [*GATEWAY, "--model", exports / "d6", "--server", first.url, "-"]
        process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        os.write(process.stdin.fileno(), line[0])
        output = process.stdout.readline()
        first.process.send_signal(signal.SIGKILL)
    try:
        os.write(process.stdin.fileno(), b"".join(line[1:]))
        with server_process(exports / "server", "--listen", first.url):
            output += process.communicate(timeout=60)[0]
    finally:
        process.kill()
    assert output.decode().split() == digits_fleet.predict(samples, "d6").tolist()


def test_the_backlog_outlives_the_gateway(digits_fleet, exports, url, closed_port):
    samples, model = digits_fleet.test.x[:300], ("--model", exports / "d6")
    command = [*GATEWAY, *model, "--server", url_of(closed_port), "-"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        process.stdin.write(b"".join(frames(digits_fleet.profile("d6").encoder, samples)))
        assert b"Trying again" in process.stderr.readline()
        process.terminate()
        assert b"300 samples stay in" in process.stderr.read()
    status, lines, _ = gateway(b"", *model, "--server", url, "--jsonl", "-")
    expected = digits_fleet.predict(samples, "d6").tolist()
    assert (status, [json.loads(line)["label"] for line in lines]) == (0, expected)


def test_a_repeat_or_a_restart_is_not_counted_as_missing(digits_fleet, exports, url):
    x, encoder = digits_fleet.test.x[:6], digits_fleet.profile("d6").encoder
    a, b, c = frames(encoder, x[:3], first=9)
    stream = b"".join([a, b, b, c, b, *frames(encoder, x[3:])])
    status, labels, log = gateway(stream, "--model", exports / "d6", "--server", url, "-")
    assert (status, labels) == (0, digits_fleet.predict(x, "d6").tolist())
    assert "0 missing, 2 repeated" in log and "seems to have restarted" in log


def test_a_missing_port_is_one_clear_line(exports, url, tmp_path):
    status, _, log = gateway(b"", "--model", exports / "d6", "--server", url, tmp_path / "tty")
    assert (status, log.count("\n")) == (2, 1) and "serial port" in log
