"""Race the server against Triton and mosec, and against its own bare back end.

All three run the same model through the same code, under one load generator that checks every
answer. Each peer first tries its settings and protocols, and races with the best for each heat.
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
from benchmarks.serving.wires import PeerProtocol
from fewbytes.cli import Parser, note, run
from fewbytes.errors import UserError
from fewbytes.packet import ANSWER, HEADER_BYTES
from server_runtime.benchmark.load import (
    Exchange,
    Frames,
    LoadReport,
    drive,
    exchanges,
    run_load,
    staggered,
)
from server_runtime.model import Model, load_model
from server_runtime.process import server_process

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
        return ", ".join([self.name, *([self.protocol.name] if self.protocol else []), *words])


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
    print("requests/s   p50 ms   p99 ms  server µs  generator µs")
    best = []
    for lane, runs in zip(lanes, zip(*rounds, strict=True), strict=True):
        report, server_us, generator_us = max(runs, key=lambda r: HEATS[connections](r[0]))
        figures = f"{report.requests_per_s:10,.0f} {report.p50_ms:8.3f} {report.p99_ms:8.3f}"
        print(f"{figures} {server_us:10.1f} {generator_us:13.1f}  {lane}")
        best.append(report)
    return best


def share_of_bare_rate(url: str, model: Model, seconds: float) -> float:
    served, bare = [], []
    for _ in range(ROUNDS):
        report = run_load(url, model, connections=4, samples_per_packet=1024, seconds=seconds)
        served.append(_checked(report, "fewbytes").samples_per_s)
        batches, begun = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - begun) < seconds / 2:
            model.backend.run(model.max_batch)
            batches += 1
        bare.append(batches * model.max_batch / elapsed)
    rates = max(served), max(bare)
    print("\n1,024 samples a packet: {:,.0f} samples/s; the bare back end: {:,.0f}".format(*rates))
    return rates[0] / rates[1]


def race(folder: Path, venvs: dict[str, Path], seconds: float) -> None:
    model = load_model(folder, "onnxruntime")
    script = exchanges(model, model.profiles[0])

    def start(name: str, settings: dict[str, int]) -> AbstractContextManager[peers.Peer]:
        starters: dict[str, Callable[..., AbstractContextManager[peers.Peer]]]
        starters = {"triton": peers.triton, "mosec": peers.mosec}
        return starters[name](venvs[name], folder, model.profiles[0].payload_bytes, **settings)

    best, reports = [tune(name, start, script, seconds / 2) for name in venvs], {}
    with server_process(folder, "--backend", "onnxruntime") as server:
        for connections in HEATS:
            with ExitStack() as stack:
                lanes = [Lane("fewbytes", server.url, server.process.pid, script)]
                for lane in (lanes_of_peer[connections] for lanes_of_peer in best):
                    peer = stack.enter_context(start(lane.name, lane.settings))
                    assert lane.protocol
                    lane.url, lane.pid = peer.urls[lane.protocol], peer.pid
                    lanes.append(lane)
                reports[connections] = heat(lanes, connections, seconds)
        share = share_of_bare_rate(server.url, model, seconds)
    rate = reports[64][0].requests_per_s / max(peer.requests_per_s for peer in reports[64][1:])
    p99 = reports[1][0].p99_ms / min(peer.p99_ms for peer in reports[1][1:])
    print(f"\n64 connections: {rate:.1f} times the better peer's rate")
    print(f"1 connection: {p99:.2f} of the better peer's p99")
    print(f"Many samples a packet: {share:.0%} of the bare back end")


def main() -> None:
    parser = Parser("benchmarks.serving.race", __doc__, "", "--seconds 5")
    parser.add_argument(
        "--seconds", type=float, default=0.5, help="of each round (default: %(default)s)"
    )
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

    with tempfile.TemporaryDirectory() as scratch:
        export_server(random_fleet(64, [(6, 8)]), Path(scratch, "server"))
        race(Path(scratch, "server"), venvs, arguments.seconds)


if __name__ == "__main__":
    run(main)
