"""Train rows of Cai, Li, Sun and Wang's Table 2, and print published beside measured.

Each finished row is kept, so the same command resumes. With no rows it only prints those.
Training time is CPU time or, on a GPU, clock time. Inference is for a sample, on one core of ONNX
Runtime.
"""

import argparse
import json
import textwrap
from pathlib import Path
from typing import Any

from benchmarks.rp_table.rows import ROWS, SHAPES, Row
from fewbytes.cli import Parser, note, run, table
from fewbytes.errors import UserError
from fewbytes.storage import staged_file

_PAPER_EPOCHS = 20


def _arguments() -> argparse.Namespace:
    parser = Parser(
        "benchmarks.rp_table",
        f"{__doc__}\n{textwrap.fill('The rows: ' + ' '.join(ROWS), 96, break_on_hyphens=False)}",
        "",
        "mnist-I-15 mnist-dense-100 --mnist data/mnist",
        "all --recipe paper --mnist data/mnist --cifar10 data/cifar10.npz",
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="names from above, or all")
    for data in SHAPES:
        add(f"--{data}", type=Path, metavar="PATH", help="as python -m train takes for --data")
    add("--recipe", choices=("ours", "paper"), default="ours", help="default: ours")
    add("--epochs", type=int, help="default: the paper's 20, or ours for the row")
    add("--seed", type=int, default=0, help="default: 0")
    add(
        "--results",
        type=Path,
        default=Path("~/.cache/fewbytes/rp-table"),
        metavar="DIR",
        help="delete a file here to run its row again (default: %(default)s)",
    )
    add("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if "all" in arguments.rows:
        arguments.rows = list(ROWS)
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        raise UserError(f"There is no row {unknown[0]}; --help lists them.")
    if (arguments.epochs is not None and arguments.epochs < 1) or arguments.seed < 0:
        parser.error("--epochs must be positive, and --seed not negative")
    return arguments


def _epochs(row: Row, arguments: argparse.Namespace) -> int:
    return arguments.epochs or (_PAPER_EPOCHS if arguments.recipe == "paper" else row.our_epochs)


def _place(row: Row, arguments: argparse.Namespace) -> Path:
    name = f"{row.name}_{arguments.recipe}_{_epochs(row, arguments)}epochs_seed{arguments.seed}"
    return Path(arguments.results.expanduser(), f"{name}.json")


def _train(rows: list[Row], arguments: argparse.Namespace) -> None:
    paths = {row.data: getattr(arguments, row.data) for row in rows}
    if missing := [data for data, path in paths.items() if path is None]:
        raise UserError(f"These rows need {missing[0]}; give its place with --{missing[0]}.")

    from benchmarks.rp_table.measure import measure
    from train.data.loading import load_dataset

    data = {name: load_dataset(path, shape=SHAPES[name]) for name, path in paths.items()}
    for row in rows:
        place, epochs = _place(row, arguments), _epochs(row, arguments)
        place.parent.mkdir(parents=True, exist_ok=True)
        note(f"Training {row.name} for {epochs} epochs on {data[row.data].describe()}.")
        checkpoint = place.with_suffix(".checkpoint")
        result = measure(row, data[row.data], arguments.recipe, epochs, arguments.seed, checkpoint)
        with staged_file(place) as file:
            file.write(json.dumps({"epochs": epochs, **result}).encode())


def _print_table(results: dict[str, dict[str, Any] | None]) -> None:
    heads = "MFLOPs", "parameters", "published", "measured", "epochs", "training s", "inference µs"
    lines = [["error in percent", *heads]]
    for name, result in results.items():
        if result:
            row = ROWS[name]
            sizes = f"{row.mflops:.2f}", f"{row.kilo_parameters:,.2f}k"
            errors = f"{row.error_percent:.2f}", f"{result['error_percent']:.2f}"
            training = f"{result['training_s']:,.0f}" if result["training_s"] else "resumed"
            inference = f"{result['inference_us']:,.0f}"
            lines.append([name, *sizes, *errors, result["epochs"], training, inference])
    print(table(lines))
    note(f"{len(lines) - 1} of {len(ROWS)} rows have been run; --help lists them all.")


def main() -> None:
    arguments = _arguments()
    places = {name: _place(row, arguments) for name, row in ROWS.items()}
    if left := [ROWS[name] for name in dict.fromkeys(arguments.rows) if not places[name].exists()]:
        _train(left, arguments)
    results = {n: json.loads(p.read_bytes()) if p.exists() else None for n, p in places.items()}
    if arguments.json:
        rows = [{"name": n, "published": vars(ROWS[n]), "measured": r} for n, r in results.items()]
        print(json.dumps({"recipe": arguments.recipe, "rows": rows}))
    else:
        _print_table(results)


if __name__ == "__main__":
    run(main)
