"""Run the shared-classifier paper's Tables 1 to 5, and print published beside measured.

Each finished run is kept, so the same command resumes. With nothing to run it only prints.
The recipes: paper is the paper's own, small is that with a small network, ours is the product's.
"""

import argparse
import json
import textwrap
from collections.abc import Iterator
from pathlib import Path

from benchmarks.meter import cpu_seconds
from benchmarks.shared_tables import results
from benchmarks.shared_tables.cells import CELLS, RECIPES, RUNS, TITLES, TOYS
from fewbytes import cli
from fewbytes.errors import UserError

_GROUPS = {f"table{n}": [cell.run.name for cell in CELLS if cell.table == n] for n in TITLES}
_GROUPS["all"] = [*RUNS, TOYS]


def _arguments() -> argparse.Namespace:
    parser = cli.Parser(
        "benchmarks.shared_tables",
        f"{__doc__}\n{textwrap.fill('The runs: ' + ' '.join(RUNS), 96, break_on_hyphens=False)}",
        "table2 toys --data data --plot error-against-d.png",
        "yaleb-shared --recipe paper --data data",
        "all --recipe paper small ours --seeds 5 --data data",
    )
    add = parser.add_argument
    add("what", nargs="*", metavar="WHAT", help="a run, table1 to table5, toys or all")
    add("--data", type=Path, metavar="DIR", help="a folder laid out as docs/results.md says")
    add("--recipe", nargs="+", choices=RECIPES, default=["ours"], help="default: ours")
    add("--seeds", type=int, default=1, help="default: 1; the paper has 5")
    add(
        "--results",
        type=lambda text: Path(text).expanduser(),
        default="~/.cache/fewbytes/shared-tables",
        metavar="DIR",
        help="delete a run's .json here to run it again (default: %(default)s)",
    )
    add("--plot", type=Path, metavar="FILE", help="draw error against d, as .png, .svg or .pdf")
    add("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
    if unknown := [name for name in args.what if name not in (*_GROUPS, *RUNS, TOYS)]:
        parser.error(f"There is no run or table {unknown[0]!r}")
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    if args.plot and args.plot.suffix not in (".png", ".svg", ".pdf"):
        parser.error("--plot takes a file that ends in .png, .svg or .pdf")
    return args


def _in_order(what: list[str], recipe: str) -> Iterator[str]:
    """The runs that this recipe has, each after the one that it needs."""
    for name in (name for given in what for name in _GROUPS.get(given, [given])):
        if name == TOYS:
            yield from [TOYS] * (recipe == "ours")
        elif (run := RUNS[name]).takes(recipe):
            if run.base and (run.joins or recipe == "ours"):
                yield run.base.name
            yield name


def _errors(name: str, recipe: str, seed: int, root: Path, folder: Path) -> dict[str, float]:
    from benchmarks.public_data import LOADERS
    from benchmarks.shared_tables.measure import measure
    from benchmarks.shared_tables.toys import toy_errors

    if name == TOYS:
        return toy_errors(seed)
    return measure(RUNS[name], LOADERS[RUNS[name].data](root, seed), recipe, seed, folder)


def main() -> None:
    args = _arguments()
    jobs = {
        results.place(args.results, recipe, seed, name): (name, recipe, seed)
        for seed in range(args.seeds)
        for recipe in args.recipe
        for name in _in_order(args.what, recipe)
    }
    if args.what and not jobs:
        raise UserError("The toys go with --recipe ours, and activations with paper or small.")
    jobs = {path: job for path, job in jobs.items() if not path.exists()}
    if args.data is None and any(name != TOYS for name, *_ in jobs.values()):
        raise UserError("These runs need Yale B or MNIST; give the folder above them with --data.")
    for count, (path, (name, recipe, seed)) in enumerate(jobs.items(), 1):
        cli.note(f"Run {count} of {len(jobs)}: {name}, recipe {recipe}, seed {seed}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        started = cpu_seconds()
        errors = _errors(name, recipe, seed, args.data, path.parent)
        results.keep(path, errors, cpu_seconds() - started)

    if args.json:
        cells = [
            vars(cell) | {"run": cell.run.name, "measured": results.of_cell(args.results, cell)}
            for cell in CELLS
        ]
        print(json.dumps({"cells": cells, "toys": results.of_toys(args.results)}))
    else:
        print(*results.tables(args.results), sep="\n\n")
    if args.plot:
        from benchmarks.shared_tables.plot import draw

        draw(args.results, args.plot)


if __name__ == "__main__":
    cli.run(main)
