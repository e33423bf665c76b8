"""Kill the server, and then the edge runtime, again and again while samples stream through them."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fewbytes.cli import Parser, run

if TYPE_CHECKING:
    from train.fleet import Fleet

_FILES_A_KILL = 8
_FRAMES_A_WRITE = 16
_DEADLINE_S = 60


@dataclass(frozen=True)
class Tally:
    killed: str
    kills: int
    samples: int
    classified: int  # distinct (device, sequence, sample) in the server's results
    repeats: int
    wrong: int  # of the distinct results in the order of their numbers, against the integer path


class Trial:
    """Real exports of a fleet's first profile, and what is needed to judge a run on them."""

    def __init__(self, fleet: "Fleet", folder: Path, samples: int, kills: int) -> None:
        from export.device import export_device
        from export.server import export_server

        self.fleet, self.folder, self.kills = fleet, folder, kills
        export_device(fleet, fleet.profiles[0], folder / "device")
        export_server(fleet, folder / "server")
        shape = (samples, *fleet.preparation.shape)
        self.x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)

    def _results(self, killed: str) -> Path:
        return self.folder / f"{killed}.jsonl"

    @contextmanager
    def _edge(self, killed: str, url: str, *inputs: str) -> Iterator[subprocess.Popen[bytes]]:
        command = [sys.executable, "-m", "edge_runtime", "--server", url, "--scale", "1", *inputs]
        command += [f"--model={self.folder / 'device'}", f"--spool={self.folder / killed}-spool"]
        with (
            (self.folder / f"{killed}.labels").open("ab") as labels,
            (self.folder / f"{killed}.log").open("ab") as log,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=labels, stderr=log) as edge,
        ):
            try:
                yield edge
            finally:
                edge.kill()

    def _await_more(self, killed: str, size_bytes: int) -> None:
        """Return as the server records something, which is while replies are on their way."""
        deadline = time.monotonic() + _DEADLINE_S
        while self._results(killed).stat().st_size == size_bytes:
            if time.monotonic() > deadline:
                raise TimeoutError((self.folder / f"{killed}.log").read_text())
            time.sleep(0.0002)

    def kill_server(self) -> Tally:
        """Frames come down a pipe, also while the server is gone."""
        from server_runtime.process import server_process

        def feed(frames: NDArray[np.uint8]) -> None:
            assert edge.stdin
            for start in range(0, len(frames), _FRAMES_A_WRITE):
                edge.stdin.write(frames[start : start + _FRAMES_A_WRITE].tobytes())
                edge.stdin.flush()

        options = (self.folder / "server", "--results", self._results("server"))
        parts = iter(np.array_split(self.x, 2 * self.kills + 1))
        with ExitStack() as running:
            server = running.enter_context(server_process(*options))
            url = server.url
            edge = running.enter_context(self._edge("server", url, "-"))
            for _ in range(self.kills):
                size_bytes = self._results("server").stat().st_size
                feed(next(parts))
                self._await_more("server", size_bytes)
                server.process.kill()
                server.process.wait()
                feed(next(parts))
                server = running.enter_context(server_process(*options, "--listen", url))
            feed(next(parts))
            edge.communicate(timeout=_DEADLINE_S)
        return self._judge("server")

    def kill_edge(self) -> Tally:
        """Files come to a watched folder, also while the edge runtime is gone."""
        from server_runtime.process import server_process

        inbox = self.folder / "inbox"
        inbox.mkdir()
        parts = np.array_split(self.x, _FILES_A_KILL * (self.kills + 1))
        with server_process(self.folder / "server", "--results", self._results("edge")) as server:
            for first in range(0, len(parts), _FILES_A_KILL):
                for number in range(first, first + _FILES_A_KILL):
                    np.save(inbox / f"{number:06}.npy", parts[number])
                size_bytes = self._results("edge").stat().st_size
                with self._edge("edge", server.url, "--watch", str(inbox)):
                    self._await_more("edge", size_bytes)
                    deadline = time.monotonic() + _DEADLINE_S
                    is_last = first + _FILES_A_KILL == len(parts)
                    while (
                        is_last
                        and self._count("edge") < len(self.x)
                        and time.monotonic() < deadline
                    ):
                        time.sleep(0.2)
        return self._judge("edge")

    def _records(self, killed: str) -> list[tuple[tuple[str, int, int], str]]:
        lines = self._results(killed).read_text().split("\n")[:-1]
        rows = map(json.loads, lines)
        return [((row["device"], row["sequence"], row["sample"]), row["label"]) for row in rows]

    def _count(self, killed: str) -> int:
        return len(dict(self._records(killed)))

    def _judge(self, killed: str) -> Tally:
        records = self._records(killed)
        labels = [label for _, label in sorted(set(records))]
        profile = self.fleet.profiles[0]
        logits = self.fleet.logits(profile, profile.encoder.levels(self.x))
        wrong = sum(
            row[self.fleet.classes.index(label)] < row.max() - 1e-3
            for row, label in zip(logits, labels, strict=False)
        )
        repeats = len(records) - len(labels)
        return Tally(killed, self.kills, len(self.x), len(labels), repeats, int(wrong))


def main() -> int:
    parser = Parser("benchmarks.edge_outage", __doc__, "", "--samples 1000000 --kills 20 --json")
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()

    from benchmarks.synthetic import random_fleet

    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(random_fleet(1024, [(6, 8)]), Path(folder), options.samples, options.kills)
        outcomes = [trial.kill_server(), trial.kill_edge()]
    if options.json:
        print(json.dumps({"results": [asdict(outcome) for outcome in outcomes]}))
    else:
        for o in outcomes:
            print(
                f"{o.killed} killed {o.kills} times: {o.classified:,} of {o.samples:,} samples "
                f"classified, {o.wrong} wrongly; {o.repeats:,} repeats told apart"
            )
    return int(any(o.wrong or o.classified != o.samples for o in outcomes))


if __name__ == "__main__":
    run(main)
