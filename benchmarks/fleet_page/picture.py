"""The page's picture: a real server and browser, and a fleet of made-up pumps."""

import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from export.server import export_server
from fewbytes.address import parse_address
from fewbytes.encoder import Encoder
from fewbytes.packet import build_hello, build_packet, frame
from server_runtime.process import server_process
from train.data.datasets import from_arrays
from train.training import fit

_STATES = ("idle", "priming", "pumping", "throttled", "cavitating")  # training never sees the last
_SPOOLED_S, _STEADY_S, _WAIT_S = 190, 36, 68  # a pump that stops after the second is then silent
_FAULTS = {"east-3": "silent", "north-7": "stale", "south-2": "unit", "west-5": "new class"}
_PUMPS = [f"{site}-{n}" for site in ("east", "north", "south", "west") for n in range(1, 13)]


def _spectra(states: NDArray[Any], rng: np.random.Generator) -> NDArray[np.float32]:
    """Vibration in 32 bands, in g."""
    shapes = np.random.default_rng(0).uniform(0.1, 1, (len(_STATES), 32))
    return np.asarray(shapes[states] * rng.lognormal(0, 0.15, (len(states), 32)), np.float32)


def _packets(encoder: Encoder, fault: str, rng: np.random.Generator) -> list[bytes]:
    """One for each second."""
    seconds = np.arange(_SPOOLED_S + _STEADY_S + _WAIT_S)
    states = np.repeat(rng.choice(4, 30, p=[0.3, 0.1, 0.45, 0.15]), rng.integers(15, 70, 30))
    states = states[seconds]
    if fault == "new class":
        states[(seconds > 230) | (abs(seconds - 110) < 16)] = len(_STATES) - 1
    scale = np.where((fault == "unit") & (seconds > 140), 9.81, 1)
    payloads = encoder.payloads(_spectra(states, rng) * scale[:, None])
    return [
        build_packet(encoder.tag ^ (fault == "stale" and second > 200), second, payload.tobytes())
        for second, payload in enumerate(payloads)
    ]


def _send(url: str, device: str, packets: list[bytes]) -> None:
    """As from a spool: the last one was read just now."""
    address, ages = parse_address(url), list(range(len(packets)))[::-1]
    with socket.create_connection((address.host, address.port)) as link:
        link.sendall(b"".join(map(frame, [build_hello(device, ages=ages), *packets])))
        link.shutdown(socket.SHUT_WR)
        while link.recv(1 << 16):
            pass


@contextmanager
def pumps_at_work(folder: Path) -> Iterator[str]:
    """The page's URL, after about two minutes."""
    rng = np.random.default_rng(1)
    states = np.arange(1200) % 4
    data = from_arrays(_spectra(states, rng), np.array(_STATES)[states], kind="features")
    fleet = fit(data, d=6, effort="quick")
    export_server(fleet, folder / "server")
    encoder = fleet.profile().encoder
    scripts = {name: _packets(encoder, _FAULTS.get(name, ""), rng) for name in _PUMPS}
    options = "--listen", "http://127.0.0.1:0", "--results", folder / "results.jsonl"
    with server_process(folder / "server", *options) as server:
        sent, started = 0, time.monotonic()
        for second in range(0, _STEADY_S + _WAIT_S + 1, 2):
            time.sleep(max(0, started + second - time.monotonic()))
            for name, packets in scripts.items():
                if second <= _STEADY_S or _FAULTS.get(name) != "silent":
                    _send(server.url, f"pump-{name}", packets[sent : _SPOOLED_S + second])
            sent = _SPOOLED_S + second
        yield server.urls[-1]


def take_picture(folder: Path, out: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 684}, device_scale_factor=1.5)
        with pumps_at_work(folder) as url:
            page.goto(url)
            shot = Image.open(BytesIO(page.screenshot()))
    shot.convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        out, optimize=True
    )
