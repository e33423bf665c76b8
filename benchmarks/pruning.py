"""Test error against the device's cost, for pruned projections and for networks on the device."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.kernels.measure import measure
from benchmarks.public_data import LOADERS
from export.device.costs import matrix_instructions
from fewbytes import cli
from fewbytes.sparse import flash_bytes
from harness.comparison import compare_profiles
from harness.report import write_cost_plot
from harness.report.costs import Cost, Duel, verdict
from train.fleet import Fleet
from train.fleets import create_fleet
from train.store import load_fleet


class Row(NamedTuple):
    data: str
    payload_bytes: int
    max_flash: int | None
    seeds: int


ROWS = {
    "yaleb-2000": Row("yaleb", 6, 2000, 1),
    "yaleb-5000": Row("yaleb", 6, 5000, 5),
    "yaleb": Row("yaleb", 6, None, 5),
    "mnist-7500": Row("mnist", 9, 7500, 3),
}
_CORES = {"m4": "cortex-m4", "m0": "cortex-m0"}


def _fleet(row: Row, seed: int, root: Path, folder: Path) -> Fleet:
    if folder.exists():
        return load_fleet(folder)
    sizes: dict[str, Any] = {"payload_bytes": row.payload_bytes, "max_flash": row.max_flash}
    return create_fleet(folder, LOADERS[row.data](root, seed), seed=seed, progress=True, **sizes)


def _figures(fleet: Fleet, max_flash: int | None) -> dict[str, Any]:
    """Instructions are counted, and constants weighed, on the compiled export."""
    profile = fleet.profile()
    assert profile.metrics
    figures: dict[str, Any] = {"error": profile.metrics.error_percent}
    for core, target in _CORES.items():
        counted = measure(profile.encoder, target, max_flash=max_flash)
        figures["weights"] = counted["multiply_adds"]
        figures[f"{core} flash"] = counted["constant_bytes"]
        figures[f"{core} instructions"] = counted["instructions"]
    return figures


def _duel(fleet: Fleet, kept: Path) -> Duel:
    """Both sides are costed as the harness costs them."""
    profile = fleet.profile()
    assert fleet.test and profile.metrics
    if not kept.exists():
        (found,) = compare_profiles(fleet, {profile.name: fleet.test}, methods=["on-device"])
        cost = found.flash_bytes, found.instructions, found.error_percent
        kept.write_text(json.dumps({"cost": cost, "note": found.note}))
    network, weights = json.loads(kept.read_bytes()), profile.encoder.projection.arrays()["weights"]
    ours = Cost(flash_bytes(weights), matrix_instructions(weights), profile.metrics.error_percent)
    duel = Duel(profile.name, len(fleet.test), ours, Cost(*network["cost"]))
    cli.note(f"{kept.stem}: {duel.ours}; on the device {duel.network}, {network['note']}")
    return duel


def _mean(name: str, duels: list[Duel]) -> Duel:
    """The splits share their samples, so the mean is given only the interval of one."""

    def cost(costs: list[Cost]) -> Cost:
        flash, instructions, error = map(fmean, zip(*costs, strict=True))
        return Cost(round(flash), round(instructions), error)

    ours, network = cost([d.ours for d in duels]), cost([d.network for d in duels])
    return Duel(name, duels[0].samples, ours, network)


def main() -> None:
    examples = "data", "data --only yaleb-5000 --seeds 3", "data --seeds 0 --plot costs.svg"
    parser = cli.Parser("benchmarks.pruning", __doc__, *examples)
    add = parser.add_argument
    add("data", type=Path, help="a folder laid out as docs/results.md says")
    add("--only", nargs="+", choices=ROWS, default=list(ROWS))
    add("--seeds", nargs="+", type=int, metavar="SEED", help="default: each row's own")
    add("--keep", type=Path, default=Path("build/pruning"), metavar="DIR", help="for the fleets")
    add("--plot", type=Path, metavar="FILE.svg", help="train networks too, and draw Yale B's rows")
    args = parser.parse_args()

    lines: list[list[object]] = []
    duels = []
    for name in args.only:
        row, runs, own = ROWS[name], [], []
        for seed in args.seeds or range(row.seeds):
            fleet = _fleet(row, seed, args.data, args.keep / f"{name}-{seed}")
            runs.append(_figures(fleet, row.max_flash))
            lines.append([name, seed, fleet.profile().name, *_cells(runs[-1:])])
            if args.plot and row.data == "yaleb":
                own.append(_duel(fleet, args.keep / f"{name}-{seed}.network.json"))
        lines += [[name, "mean", "", *_cells(runs)]] * (len(runs) > 1)
        duels += [_mean(f"≤ {row.max_flash:,}" if row.max_flash else "default", own)] if own else []
    print(cli.table([["row", "seed", "profile", *runs[0]], *lines]))
    if duels:
        write_cost_plot(args.plot, duels, title="Yale B in 6 bytes")
        print(verdict(duels))


def _cells(runs: list[dict[str, Any]]) -> list[str]:
    return [f"{fmean(run[key] for run in runs):,.{2 * (key == 'error')}f}" for key in runs[0]]


if __name__ == "__main__":
    cli.run(main)
