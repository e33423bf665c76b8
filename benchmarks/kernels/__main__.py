"""Count the instructions that each generated kernel takes for one sample, under QEMU."""

import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from export.device.targets import TARGETS
from fewbytes import cli
from fewbytes.errors import UserError

# Each tuned kernel, and the portable one on the same core.
_RUNS = [
    ("cortex-m0", "cortex-m0"),
    ("cortex-m0-small", "cortex-m0"),
    ("portable", "cortex-m0"),
    ("cortex-m4", "cortex-m4"),
    ("portable", "cortex-m4"),
    ("cortex-m55", "cortex-m55"),
    ("portable", "cortex-m55"),
    ("rv32", "rv32"),
    ("portable", "rv32"),
    ("raspberry-pi", "cortex-a53"),
    ("portable", "cortex-a53"),
]
_SHAPES = [(1024, 6), (1024, 20), *itertools.product((64, 300, 784, 3072), (3, 16, 48))]
# Recorded, not run here: arm_fully_connected_s8 at commit 99f736a6, built and counted the same way.
_CMSIS_NN = {
    ("cortex-m0", 1024, 6): 37_694,
    ("cortex-m0", 1024, 20): 129_177,
    ("cortex-m4", 1024, 6): 11_954,
    ("cortex-m4", 1024, 20): 39_520,
    ("cortex-m55", 1024, 6): 3_911,
    ("cortex-m55", 1024, 20): 10_013,
}


def _table(results: list[dict[str, Any]]) -> str:
    rows = [[key.replace("_", " ") for key in results[0]]]
    return cli.table(rows + [["-" if v is None else v for v in r.values()] for r in results])


def main() -> None:
    parser = cli.Parser("benchmarks.kernels", __doc__, "--json", "--m 784 --d 9 --target cortex-m4")
    parser.add_argument("--m", type=int, nargs="+", help="readings in a sample")
    parser.add_argument("--d", type=int, nargs="+", help="values in a payload")
    parser.add_argument("--kept", type=int, help="prune W to this many weights a row")
    parser.add_argument("--target", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--spectrum", action="store_true", help="count the log spectrum instead")
    parser.add_argument(
        "--front-ends", action="store_true", help="count the filters and the trigger instead"
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    args = parser.parse_args()
    is_before_w = args.spectrum or args.front_ends
    if is_before_w and (args.m or args.d or args.kept):
        parser.error("--spectrum and --front-ends count their own windows, without a shape of W")
    shapes = _SHAPES
    if args.m or args.d:
        shapes = list(itertools.product(args.m or [1024], args.d or [6, 20]))
    if not all(0 < m <= 4096 and 0 < d <= 256 and m * d <= 200_000 for m, d in shapes):
        parser.error("the emulated boards hold m up to 4,096, d up to 256 and m × d up to 200,000")
    if args.kept is not None and not all(0 < args.kept <= m for m, _ in shapes):
        parser.error("--kept must be from 1 to the smallest m")

    from benchmarks.kernels.cores import CORES
    from benchmarks.kernels.front_ends import CHAINS, SPECTRA, measure_front_ends
    from benchmarks.kernels.matrices import pruned_encoder
    from benchmarks.kernels.measure import measure
    from benchmarks.synthetic import random_encoder

    runs = [(target, core) for target, core in _RUNS if target in args.target]
    if missing := sorted({tool for _, core in runs for tool in CORES[core].missing_tools}):
        raise UserError(f"This needs {', '.join(missing)}; install the packages that .ci/run does.")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        if is_before_w:
            # The portable and both Cortex-M0 targets have the same front ends.
            runs = [r for r in runs if r[0] not in ("portable", "cortex-m0-small")] or runs[:1]
            cases = [make() for make in SPECTRA * args.spectrum + CHAINS * args.front_ends]
            cli.note(f"Building and tracing {len(cases) * len(runs)} exports.")
            parts = [pool.submit(measure_front_ends, case, *r) for case in cases for r in runs]
            results = [row for job in parts for row in job.result()]
        else:
            cli.note(f"Building and tracing {len(shapes) * len(runs)} kernels.")
            make = partial(pruned_encoder, kept=args.kept) if args.kept else random_encoder
            jobs = [pool.submit(measure, make(*s), *r) for s in shapes for r in runs]
            results = [job.result() for job in jobs]
    for result in () if is_before_w or args.kept else results:
        result["cmsis_nn_recorded"] = _CMSIS_NN.get((result["core"], result["m"], result["d"]))
    print(json.dumps({"results": results}) if args.json else _table(results))


if __name__ == "__main__":
    cli.run(main)
