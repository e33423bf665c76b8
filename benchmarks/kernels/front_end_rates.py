"""Fit fewbytes/front_ends/rates.py to the compiled front ends, and print that file."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import nnls

from benchmarks import synthetic
from benchmarks.kernels.front_ends import (
    Case,
    fixed_case,
    learned_case,
    measure_front_ends,
    spectrum_case,
)
from export.device.targets import TARGETS
from fewbytes import cli
from fewbytes.front_ends.costs import CORES, Core, Work
from fewbytes.front_ends.relative import Relative
from fewbytes.front_ends.spectrum import Spectrum
from fewbytes.front_ends.trigger import Trigger

Count = tuple[dict[str, int], int]  # of each unit, and what they came to
_TARGETS = {target.core: name for name, target in reversed(TARGETS.items()) if name != "portable"}
_HEADROOM = 1.05  # of the code, for shapes unlike these
_HEAD = '''"""What each unit of a front end's Work costs, at -O2 with GCC 12.

Written by python -m benchmarks.kernels.front_end_rates. The columns are those of costs.CORES.
Give a new unit a row of zeros, and then run that.
"""
'''


def _banded(shape: tuple[int, ...], kind: str, frame: int, bands: int, *layers: Any) -> Case:
    windows, hop = synthetic.noise_windows(shape, kind)[:4], frame * 5 // 8
    edges = np.arange(bands) + np.rint(np.geomspace(1, frame // 2 + 1 - bands, bands)).astype(int)
    spectrum = Spectrum(frame, hop, (shape[0] - frame) // hop + 1, 1, tuple(edges.tolist()), 100)
    chain = replace(synthetic.ranged(windows), front_ends=(spectrum, Relative(2, 100)))
    return synthetic.with_learned_filters(chain, windows, layers) if layers else chain, windows


def _triggered(case: Case, block: int, *shifts: int) -> Case:
    trigger = Trigger(case[0].shape[0], 2 * block, block, 2, shifts, 18, 250, 1, 6, 3)
    return replace(case[0], trigger=trigger), case[1]


def _pruned(case: Case, used: Any) -> Case:
    return case[0].pruned(np.resize(used, case[0].m)), case[1]


def cases() -> Iterator[Case]:
    """Small ones, among which each unit comes in different proportions."""
    yield _triggered(spectrum_case((512,), "int16"), 16, 1)
    yield spectrum_case((125, 3), "float32")
    yield spectrum_case((200,), "int16")
    yield _triggered(spectrum_case((120, 3), "int16"), 10, 1, 0, 2)
    yield _pruned(spectrum_case((256,), "int32"), np.arange(999) < 16)
    yield _triggered(_banded((1280,), "int16", 512, 26, (24, 3, 1)), 160, 1)
    yield _triggered(_banded((200, 2), "int32", 32, 7), 20, 3, 3)
    yield _banded((640,), "int16", 64, 25, (24, 3, 1), (24, 5, 2), (32, 3, 1))
    yield _banded((1024,), "int16", 1024, 12)
    yield _banded((2048,), "uint8", 2048, 60)
    yield _banded((128,), "int16", 16, 3, (4, 1, 1))
    yield _pruned(spectrum_case((256, 3), "int16"), [1, 0, 0])
    yield _pruned(spectrum_case((128, 4), "int32"), np.arange(999) == 4)
    yield _triggered(fixed_case((128, 6), "float32", 24, (1, 2, 4, 8)), 4, 0, 0, 0, 0, 0, 0)
    yield fixed_case((128, 6), "int16", 96, (1, 2, 3, 6, 10), 4, 2)
    yield fixed_case((128, 3), "int16", 60, (1, 4))
    yield _pruned(fixed_case((128, 2), "float32", 48, (1, 3, 6)), [1, 0, 0, 0, 0, 1, 1])
    yield fixed_case((500, 2), "int16", 8, (2, 12, 32))
    yield fixed_case((1000,), "int16", 12, (1, 5, 20), 4, 4)
    yield fixed_case((32, 9), "int32", 48, (1, 2))
    yield fixed_case((96,), "float32", 24, (1, 2, 5, 8), 2)
    yield fixed_case((128, 6), "float32", 1, (10,))
    yield fixed_case((128, 4), "int16", 2, (1,))
    yield fixed_case((128,), "int16", 1, (14,))
    yield fixed_case((64,), "int16", 60, (7,))
    yield fixed_case((64,), "int16", 30, (1,), 1)
    yield fixed_case((48,), "int16", 40, (5,), 1)
    yield fixed_case((64, 8), "int16", 24, (5, 6, 7), 1, 2)
    yield learned_case((64, 8), "int16", [(4, 2, 8)])
    yield learned_case((40,), "int16", [(32, 2, 1)])
    yield learned_case((128, 3), "int16", [(16, 7, 2), (24, 5, 2)])
    yield learned_case((128, 6), "float32", [(32, 10, 5), (32, 5, 1)])
    yield learned_case((150,), "int16", [(4, 4, 1), (6, 2, 3)])


def counted(core: Core) -> tuple[list[Count], list[Count]]:
    """The code of each case, and the instructions of each part of each."""
    code, instructions = [], []
    for case in cases():
        parts, rows = case[0].work(core), measure_front_ends(case, _TARGETS[core], core)
        code.append((sum(parts.values(), Work()).code, rows[0]["code_bytes"]))
        instructions += [(parts[row["part"]].steps, row["instructions"]) for row in rows]
    return code, instructions


def fitted(counts: list[Count], is_bound: bool) -> dict[str, float]:
    """The rates, none negative, with the least squared relative errors. A bound is never short."""
    units = list(dict.fromkeys(unit for own, _ in counts for unit in own))
    shares = np.array([[own.get(unit, 0) / total for unit in units] for own, total in counts])
    rates = nnls(shares, np.ones(len(counts)), maxiter=10_000)[0]
    rates *= _HEADROOM / (shares @ rates).min() if is_bound else 1
    cli.note(f"The worst of {len(counts)} fits is {np.abs(shares @ rates - 1).max():.0%} out.")
    return dict(zip(units, rates.tolist(), strict=True))


def main() -> None:
    cli.Parser("benchmarks.kernels.front_end_rates", __doc__, "> new_rates.py").parse_args()
    print(_HEAD)
    tables = zip(*(map(fitted, counted(core), (True, False)) for core in CORES), strict=True)
    for name, columns in zip(("CODE_BYTES", "INSTRUCTIONS"), tables, strict=True):
        print(f"{name}: dict[str, tuple[float, ...]] = {{")
        for unit in columns[0]:
            print(f'    "{unit}": ({", ".join(str(round(rates[unit], 1)) for rates in columns)}),')
        print("}")


if __name__ == "__main__":
    cli.run(main)
