"""Error against d on Yale B: the paper's Figure 4, from its tables, and ours."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.shared_tables.cells import CELLS
from benchmarks.shared_tables.results import of_cell
from fewbytes.storage import staged_file

_COLOURS = {
    "learned": "#0072b2",
    "shared": "#56b4e9",
    "LDA": "#009e73",
    "NCA": "#e69f00",
    "PCA": "#cc79a7",
}
_TITLES = {"paper": "The paper's recipe", "small": "With a small network", "ours": "fewbytes"}


def draw(folder: Path, path: Path) -> None:
    """W is learned with a classifier of its own for each d, or with the shared one."""
    curves: dict[tuple[str, str], dict[int, float]] = {}
    for cell in CELLS:
        name = "learned" if cell.row == "own" else cell.row
        if cell.run.data == "yaleb" and cell.classifier == "network" and name in _COLOURS:
            for source, errors in {"published": [cell.published], **of_cell(folder, cell)}.items():
                if errors:
                    curve = curves.setdefault((source, name), {})
                    curve.setdefault(cell.d, statistics.mean(errors))
    sources = [s for s in ("published", *_TITLES) if any(s == source for source, _ in curves)]
    figure = Figure(figsize=(1 + 2.7 * len(sources), 3.4), layout="constrained")
    (panels,) = figure.subplots(1, len(sources), sharex=True, sharey=True, squeeze=False)
    for (source, name), curve in curves.items():
        points = zip(*sorted(curve.items()), strict=True)
        panels[sources.index(source)].plot(*points, "o-", color=_COLOURS[name], label=name, ms=4)
    for source, panel in zip(sources, panels, strict=True):
        panel.set(title=_TITLES.get(source, "Published"), xlabel="d", yscale="log")
        panel.set_xticks([4, 6, 8, 10, 15, 20])
        panel.set_yticks(ticks := [1, 2, 5, 10, 20, 50, 100], map(str, ticks))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Test error on Yale B, percent")
    panels[0].legend(loc="lower left", ncols=2, frameon=False)
    with staged_file(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=100)
