"""Finished runs on disk, as RECIPE/seedN/RUN.json, and the tables that they fill."""

import json
import statistics
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from benchmarks.shared_tables.cells import CELLS, RECIPES, TITLES, TOYS, TOYS_PUBLISHED, Cell
from fewbytes.cli import table
from fewbytes.storage import staged_file


def place(folder: Path, recipe: str, seed: int, run: str) -> Path:
    return folder / recipe / f"seed{seed}" / f"{run}.json"


def keep(path: Path, errors: dict[str, float], cpu_s: float) -> None:
    with staged_file(path) as file:
        file.write(json.dumps({"errors": errors, "cpu_s": cpu_s}).encode())


def measured(folder: Path, recipe: str, run: str, key: str) -> list[float]:
    """One error for each seed that has been run."""
    paths = sorted(folder.glob(f"{recipe}/seed*/{run}.json"))
    return [json.loads(path.read_bytes())["errors"][key] for path in paths]


def of_cell(folder: Path, cell: Cell) -> dict[str, list[float]]:
    return {r: measured(folder, r, cell.run.name, cell.key) for r in RECIPES if cell.run.takes(r)}


def of_toys(folder: Path) -> dict[str, dict[str, list[float]]]:
    return {
        case: {name: measured(folder, "ours", TOYS, f"{case} {name}") for name in published}
        for case, published in TOYS_PUBLISHED.items()
    }


def _text(errors: list[float]) -> str:
    return f"{statistics.mean(errors):.2f} ({len(errors)})" if errors else ""


def tables(folder: Path) -> Iterator[str]:
    """Each published row, and under it those of the recipes that have been run."""
    yield "Test error in percent, and in brackets the number of seeds."
    for number, cells in groupby(CELLS, lambda cell: cell.table):
        rows = [list(row) for _, row in groupby(cells, lambda cell: cell.row_name)]
        lines = [["", "", *(cell.column_name for cell in rows[0])]]
        for row in rows:
            lines.append([row[0].row_name, "published", *(_text([c.published] * 5) for c in row)])
            found = [of_cell(folder, cell) for cell in row]
            lines += [["", recipe, *(_text(each[recipe]) for each in found)] for recipe in found[0]]
        yield _titled(f"Table {number}: {TITLES[number]}", lines)
    lines = [["", "", "learned", "PCA", "LDA"]]
    for case, errors in of_toys(folder).items():
        lines.append([case, "published", *TOYS_PUBLISHED[case].values()])
        lines.append(["", "ours", *map(_text, errors.values())])
    yield _titled("The toy cases, d=1", lines)


def _titled(title: str, lines: list[list[str]]) -> str:
    return f"{title}\n{table([line for line in lines if any(line[2:])])}"
