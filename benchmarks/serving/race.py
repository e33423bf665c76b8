"""Race the server against Triton and mosec, and against its own bare back end.

All three run the same model through the same code, under one load generator that checks every
answer. Each peer first tries its settings and protocols, and races with the best for each heat.
The server races twice: over its own TCP frames, and like the peers over HTTP.
"""

import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import psutil
import uvloop

from benchmarks.serving import peers
from benchmarks.serving.wires import PeerProtocol, fewbytes_http
from fewbytes.cli import Parser, note, run, table
from fewbytes.errors import UserError
from fewbytes.packet import ANSWER, HEADER_BYTES
from server_runtime.benchmark.load import (
    Exchange,
    Frames,
    LoadReport,
    drive,
    exchanges,
    staggered,
)
from server_runtime.model import Model, load_model
from server_runtime.process import ServerProcess, server_process

ROUNDS = 12
TUNING_ROUNDS = 3
_WARM_UP_S = 0.05
SETTINGS = {
    "triton": [
        {"workers": 1, "batch": 1, "wait_us": 0, "threads": 1},
        {"workers": 1, "batch": 64, "wait_us": 0, "threads": 1},
        {"workers": 1, "batch": 64, "wait_us": 0, "threads": 8},
        {"workers": 2, "batch": 64, "wait_us": 0, "threads": 1},
        {"workers": 1, "batch": 32, "wait_us": 2000, "threads": 1},
        {"workers": 2, "batch": 32, "wait_us": 2000, "threads": 2},
    ],
    "mosec": [
        {"workers": 1, "batch": 1, "wait_us": 0},
        {"workers": 1, "batch": 64, "wait_us": 0},
        {"workers": 1, "batch": 64, "wait_us": 1000},
        {"workers": 1, "batch": 32, "wait_us": 1000},
        {"workers": 2, "batch": 32, "wait_us": 1000},
        {"workers": 2, "batch": 16, "wait_us": 1000},
    ],
}
# For each heat's number of connections, a score of which more is better.
HEATS: dict[int, Callable[[LoadReport], float]] = {
    64: lambda report: report.requests_per_s,
    1: lambda report: -report.p99_ms,
}


@dataclass
class Lane:
    name: str
    url: str
    pid: int
    script: list[Exchange]
    protocol: PeerProtocol | None = None  # else the fewbytes one
    settings: dict[str, int] = field(default_factory=dict)

    def run(self, connections: int, seconds: float) -> tuple[LoadReport, float, float]:
        """Also gives the processor time for each request in µs: the server's, the generator's."""
        script = self.script
        if protocol := self.protocol:
            script = [
                Exchange(
                    protocol.request(e.request[1 + HEADER_BYTES :]), e.reply[-ANSWER.itemsize :], 1
                )
                for e in script
            ]
        scripts, wire = staggered([script], connections), protocol.wire if protocol else Frames
        server, generator, begun = self._cpu_s(), time.process_time(), time.perf_counter()
        load = drive(self.url, scripts, seconds, warm_up_s=_WARM_UP_S, wire=wire)
        report = _checked(uvloop.run(load), str(self))
        per_request_us = 1e6 / report.requests_per_s / (time.perf_counter() - begun)
        server, generator = self._cpu_s() - server, time.process_time() - generator
        return report, server * per_request_us, generator * per_request_us

    def _cpu_s(self) -> float:
        server = psutil.Process(self.pid)
        return float(
            sum(sum(p.cpu_times()[:2]) for p in [server, *server.children(recursive=True)])
        )

    def __str__(self) -> str:
        words = [f"{name}={value}" for name, value in self.settings.items()]
        return ", ".join([self.name, self.protocol.name if self.protocol else "TCP", *words])


def _checked(report: LoadReport, who: str) -> LoadReport:
    if report.wrong or report.lost or not report.requests:
        raise UserError(f"{who} did not answer every request rightly: {report}.")
    return report


Start = Callable[[str, dict[str, int]], AbstractContextManager[peers.Peer]]


def tune(name: str, start: Start, script: list[Exchange], seconds: float) -> dict[int, Lane]:
    """The peer's best lane for each heat. Its server has stopped."""
    trials: dict[int, list[tuple[float, Lane]]] = {connections: [] for connections in HEATS}
    for settings in SETTINGS[name]:
        with start(name, settings) as peer:
            for (protocol, url), connections in product(peer.urls.items(), HEATS):
                if connections == 1 and settings["wait_us"]:
                    continue  # a lone request would only wait
                lane = Lane(name, url, peer.pid, script, protocol, settings)
                rounds = [lane.run(connections, seconds)[0] for _ in range(TUNING_ROUNDS)]
                report = max(rounds, key=HEATS[connections])
                trials[connections].append((HEATS[connections](report), lane))
                figures = f"{report.requests_per_s:,.0f}/s, p99 {report.p99_ms:.3f} ms"
                note(f"{connections:3} x {lane}: {figures}")
    return {heat: max(tried, key=lambda trial: trial[0])[1] for heat, tried in trials.items()}


def heat(lanes: list[Lane], connections: int, seconds: float) -> list[LoadReport]:
    """Each lane's best round: other work on the machine slows the peers' many threads most."""
    rounds = [[lane.run(connections, seconds) for lane in lanes] for _ in range(ROUNDS)]
    print(f"\nConnections: {connections}, one sample a request")
    best, rows = [], [["", "requests/s", "p50 ms", "p99 ms", "server µs", "generator µs"]]
    for lane, runs in zip(lanes, zip(*rounds, strict=True), strict=True):
        report, server_us, generator_us = max(runs, key=lambda r: HEATS[connections](r[0]))
        figures = f"{report.requests_per_s:,.0f}", f"{report.p50_ms:.3f}", f"{report.p99_ms:.3f}"
        rows.append([str(lane), *figures, f"{server_us:.1f}", f"{generator_us:.1f}"])
        best.append(report)
    print(table(rows))
    return best


def share_of_bare_rate(url: str, model: Model, seconds: float) -> float:
    served, bare = [], []
    scripts = staggered([exchanges(model, model.profiles[0], samples_per_packet=1024)], 4)
    for _ in range(ROUNDS):
        report = uvloop.run(drive(url, scripts, seconds))
        served.append(_checked(report, "fewbytes").samples_per_s)
        batches, begun = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - begun) < seconds / 2:
            model.backend.run(model.max_batch)
            batches += 1
        bare.append(batches * model.max_batch / elapsed)
    rates = max(served), max(bare)
    print("\n1,024 samples a packet: {:,.0f} samples/s; the bare back end: {:,.0f}".format(*rates))
    return rates[0] / rates[1]


def own_lanes(server: ServerProcess, model: Model) -> list[Lane]:
    """Over TCP and over HTTP, for a server that listens for both."""
    profile, pid = model.profiles[0], server.process.pid
    script, http_port = exchanges(model, profile), server.urls[1].replace("http://", "tcp://")
    return [
        Lane("fewbytes", server.url, pid, script),
        Lane("fewbytes", http_port, pid, script, fewbytes_http(profile.tag)),
    ]


def race(folder: Path, venvs: dict[str, Path], seconds: float, workers: int) -> None:
    model = load_model(folder, "onnxruntime")
    script = exchanges(model, model.profiles[0])

    def start(name: str, settings: dict[str, int]) -> AbstractContextManager[peers.Peer]:
        starters: dict[str, Callable[..., AbstractContextManager[peers.Peer]]]
        starters = {"triton": peers.triton, "mosec": peers.mosec}
        return starters[name](venvs[name], folder, model.profiles[0].payload_bytes, **settings)

    best, reports = [tune(name, start, script, seconds / 2) for name in venvs], {}
    options = "--backend", "onnxruntime", "--listen", "http://127.0.0.1:0"
    with server_process(folder, *options, "--workers", str(workers)) as server:
        for connections in HEATS:
            with ExitStack() as stack:
                lanes = own_lanes(server, model)
                for lane in (lanes_of_peer[connections] for lanes_of_peer in best):
                    peer = stack.enter_context(start(lane.name, lane.settings))
                    assert lane.protocol
                    lane.url, lane.pid = peer.urls[lane.protocol], peer.pid
                    lanes.append(lane)
                reports[connections] = heat(lanes, connections, seconds)
        share = share_of_bare_rate(server.url, model, seconds)
    peer_rate = max(peer.requests_per_s for peer in reports[64][2:])
    peer_p99 = min(peer.p99_ms for peer in reports[1][2:])
    print()
    for place, name in enumerate(("TCP", "HTTP")):
        rate = reports[64][place].requests_per_s / peer_rate
        p99 = reports[1][place].p99_ms / peer_p99
        print(f"{name} against the better peer: {rate:.2f} times its rate on 64 connections,")
        print(f"    and {p99:.2f} times its p99 on one")
    print(f"Many samples a packet: {share:.0%} of the bare back end")


def main() -> None:
    parser = Parser("benchmarks.serving.race", __doc__, "", "--seconds 5")
    parser.add_argument(
        "--seconds", type=float, default=0.5, help="of each round (default: %(default)s)"
    )
    parser.add_argument(
        "--classifier",
        choices=("small", "large"),
        default="small",
        help="the MLP (default: small, as in the demo)",
    )
    parser.add_argument("--workers", type=int, default=1, help="of our server (default: 1)")
    parser.add_argument(
        "--peers",
        type=Path,
        default=Path.home() / ".cache/fewbytes/peers",
        metavar="DIR",
        help="where the peers are installed with pip (default: %(default)s)",
    )
    arguments = parser.parse_args()
    venvs = {name: peers.install(name, arguments.peers.resolve()) for name in SETTINGS}
    from benchmarks.synthetic import random_fleet
    from export.server import export_server
    from train.model.architecture import sized_mlp

    with tempfile.TemporaryDirectory() as scratch:
        export_server(
            random_fleet(64, [(6, 8)], sized_mlp(10, arguments.classifier)), Path(scratch, "server")
        )
        race(Path(scratch, "server"), venvs, arguments.seconds, arguments.workers)


if __name__ == "__main__":
    run(main)
