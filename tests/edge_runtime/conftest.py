import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from export.device import export_device
from export.server import export_server
from server_runtime.process import server_process


@dataclass(frozen=True)
class Exports:
    device: Path  # profile d6 of the digits
    coarse_device: Path  # d16b3
    stale_device: Path  # weights that the server does not have
    server: Path
    x: np.ndarray
    npy: Path
    labels: list[str]  # of x under d6


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """No test meets the spools of another, or the user's."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def exports(digits_fleet, tmp_path_factory):
    from benchmarks.synthetic import random_fleet

    folder, x = tmp_path_factory.mktemp("exports"), digits_fleet.test.x
    stale = random_fleet(64, [(6, 8)])
    export_device(stale, stale.profiles[0], folder / "stale")
    for name in ("d6", "d16b3"):
        export_device(digits_fleet, digits_fleet.profile(name), folder / name)
    export_server(digits_fleet, folder / "server")
    np.save(folder / "x.npy", x)
    places = (folder / name for name in ("d6", "d16b3", "stale", "server"))
    return Exports(*places, x, folder / "x.npy", digits_fleet.predict(x, "d6").tolist())


@pytest.fixture(scope="session")
def server_url(exports):
    with server_process(exports.server) as server:
        yield server.url


@pytest.fixture
def closed_port():
    """A loopback port that is ours, with nothing listening. Close it to serve there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def url_of(held):
    return f"tcp://127.0.0.1:{held.getsockname()[1]}"


def records(text):
    """The whole JSON lines so far."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Edge:
    """python -m edge_runtime, with a home of its own."""

    def __init__(self, exports, folder):
        self.model, self.folder = exports.device, folder
        self.out, self.log = folder / "edge.out", folder / "edge.log"
        self.env = {k: v for k, v in os.environ.items() if k != "FEWBYTES_TOKEN"}
        self.env["XDG_STATE_HOME"] = str(folder / "state")

    def _command(self, url, arguments):
        options = ["--model", self.model, "--server", url, *arguments]
        return [sys.executable, "-m", "edge_runtime", *map(str, options)]

    def run(self, url, *arguments, stdin=b""):
        command = self._command(url, arguments)
        done = subprocess.run(command, input=stdin, capture_output=True, env=self.env, timeout=60)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    def labels(self, url, *arguments, stdin=b""):
        done = self.run(url, *arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    def error(self, url, *arguments, stdin=b""):
        done = self.run(url, *arguments, stdin=stdin)
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        last = done.stderr.splitlines()[-1]
        assert last.startswith("error: ") and "Traceback" not in done.stderr
        return last

    @contextmanager
    def running(self, url, *arguments):
        command = self._command(url, arguments)
        with (
            self.out.open("wb") as out,
            self.log.open("wb") as log,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=out, stderr=log, env=self.env, bufsize=0
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()


@pytest.fixture
def edge(exports, tmp_path):
    return Edge(exports, tmp_path)


@pytest.fixture
def pi(tmp_path):
    from tests.edge_runtime.pi import Pi

    pi = Pi(tmp_path / "pi")
    yield pi
    pi.run("systemctl", "stop")
