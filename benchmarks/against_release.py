"""Training, the demo and full packets, beside an earlier commit's, on all of this machine's cores.

Both run as whole commands in this Python, in turn, so that they meet the same machine.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from statistics import fmean

import uvloop

from benchmarks.meter import run_python
from benchmarks.training_cost import PAPER_RUNS
from fewbytes import cli
from fewbytes.errors import UserError
from server_runtime.benchmark.load import drive, exchanges, staggered
from server_runtime.model import load_model
from server_runtime.process import server_process

_ROOT = Path(__file__).resolve().parents[1]
_ROUNDS, _ROUND_S = 8, 0.25
Figures = dict[str, float]  # the first is the one that is compared


def _training(name: str, root: Path, seed: int, fleet: Path) -> Figures:
    path, d = PAPER_RUNS[name]
    options = "--data", root / path, "--fleet", fleet, "--seed", seed, "--d", *d
    (output,), seconds, _ = run_python(["-m", "train", *options, "--json"])
    errors = {p["name"]: p["error_percent"] for p in json.loads(output)["profiles"]}
    return {"seconds": seconds} | errors


def _demo(fleet: Path) -> Figures:
    """With this Python's packages in place of an installation."""
    command = ["make", "--assume-old=setup", "demo", f"BIN={Path(sys.executable).parent}"]
    script = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
    return {"seconds": run_python(["-c", script, *command, f"DEMO={fleet}"])[1]}


def _full_packets(fleet: Path) -> Figures:
    """Its d6, with 1,024 samples a packet on four connections, and every answer checked."""
    run_python(["-m", "export.server", "--fleet", fleet])
    model = load_model(fleet / "server", "onnxruntime")
    profile = next(each for each in model.profiles if each.name == "d6")
    scripts = staggered([exchanges(model, profile, samples_per_packet=1024)], 4)
    with server_process(fleet / "server", "--backend", "onnxruntime") as server:
        reports = [uvloop.run(drive(server.url, scripts, _ROUND_S)) for _ in range(_ROUNDS)]
    if any(report.wrong or report.lost for report in reports):
        raise UserError(f"The server of {fleet} did not answer every packet rightly.")
    return {"µs a thousand samples": 1e9 / max(report.samples_per_s for report in reports)}


def _compare(
    title: str, trees: dict[str, Path], seeds: int, measure: Callable[[str, int], Figures]
) -> None:
    runs: dict[str, list[Figures]] = {name: [] for name in trees}
    for seed in range(seeds):
        for name, tree in trees.items():
            with chdir(tree):  # python -m takes its packages from there
                runs[name].append(measure(name, seed))
    means = {name: {k: fmean(run[k] for run in own) for k in own[0]} for name, own in runs.items()}
    old, new = (next(iter(own.values())) for own in means.values())
    rows = [[name, *(f"{value:,.2f}" for value in own.values())] for name, own in means.items()]
    print(cli.table([[title, *means["now"]], *rows]))
    print(f"{old / new:.2f} times as fast, as the mean of {seeds}\n", flush=True)


def main() -> None:
    cases = [*PAPER_RUNS, "demo"]
    parser = cli.Parser("benchmarks.against_release", __doc__, "data", "data --only demo")
    add = parser.add_argument
    add("data", type=Path, help="a folder laid out as docs/results.md says")
    add("--only", nargs="+", choices=cases, default=cases)
    add("--seeds", type=int, default=1, help="default: 1")
    add("--commit", default="65cb3aa", help="default: %(default)s, which is release 0.1.0")
    args = parser.parse_args()
    root = args.data.resolve()
    with tempfile.TemporaryDirectory() as folder:
        scratch, archive = Path(folder), ["git", "-C", str(_ROOT), "archive", args.commit]
        trees = {args.commit: scratch / "tree", "now": _ROOT}
        trees[args.commit].mkdir()
        packed = subprocess.run(archive, capture_output=True, check=True).stdout
        subprocess.run(["tar", "x"], input=packed, cwd=trees[args.commit], check=True)

        def measure(name: str, seed: int) -> Figures:
            fleet = scratch / f"{case}-{name}-{seed}"
            return _demo(fleet) if case == "demo" else _training(case, root, seed, fleet)

        for case in args.only:
            _compare(case, trees, args.seeds, measure)
            if case == "yaleb":
                _compare(
                    "its server",
                    trees,
                    args.seeds,
                    lambda name, seed: _full_packets(scratch / f"yaleb-{name}-{seed}"),
                )


if __name__ == "__main__":
    cli.run(main)
