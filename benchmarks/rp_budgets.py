"""Test error at each byte budget, and what the classifier costs to train and to serve.

Each classifier gets one fleet with all the profiles, and default settings. Times are CPU time.
"""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.meter import cpu_seconds
from fewbytes.cli import Parser, note, run
from train.data.options import add_data_options, dataset_from_options
from train.fitting.recipe import EFFORTS
from train.model.architecture import KINDS, Architecture

if TYPE_CHECKING:
    from train.fleet import Fleet

_BATCH = 64


def server_cost(fleet: "Fleet") -> dict[str, float]:
    """From payloads to answers, on one core of ONNX Runtime."""
    from benchmarks.rp_speed import least_us
    from export.server import export_server
    from server_runtime.model import load_model

    with tempfile.TemporaryDirectory() as scratch:
        graph = export_server(fleet, Path(scratch, "server")).graphs["fp32"]
        model = load_model(Path(scratch, "server"), "onnxruntime")
    profile = model.profiles[0]
    payload = profile.selftest_payloads[-1].tobytes()
    return {
        "one sample, µs": least_us(lambda: model.classify([(profile, payload)])),
        "samples/s": 1e6 * _BATCH / least_us(lambda: model.classify([(profile, payload * _BATCH)])),
        "classifier, kB": len(graph) / 1000,
    }


def _print_table(results: dict[str, dict[str, Any]]) -> None:
    columns = [
        {f"{p['payload_bytes']} bytes": f"{p['error_percent']:.2f}% {p['name']}" for p in profiles}
        | {name: f"{value:,.0f}" for name, value in costs.items()}
        for profiles, costs in ((r["profiles"], r["costs"]) for r in results.values())
    ]
    print(" " * 16, *(f"{kind:>16}" for kind in results))
    for name in dict.fromkeys(name for column in columns for name in column):
        print(f"{name:16}", *(f"{column.get(name, ''):>16}" for column in columns))


def main() -> None:
    parser = Parser("benchmarks.rp_budgets", __doc__, "--data mnist --d 39 --bytes 16")
    add = parser.add_argument
    add_data_options(parser)
    add("--d", type=int, nargs="+", help="profiles of this many 8-bit values")
    add("--bytes", type=int, nargs="+", help="byte budgets")
    add("--raw", action="store_true", help="also the profile that sends the whole sample")
    add("--classifiers", nargs="+", choices=KINDS, default=["mlp", "rp-cnn"])
    add("--effort", choices=EFFORTS, default="normal")
    add("--seed", type=int, default=0)
    add("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()

    from train.training import fit

    data, results = dataset_from_options(arguments, arguments.data, arguments.test), {}
    for kind in arguments.classifiers:
        started = cpu_seconds()
        fleet = fit(
            data,
            arguments.d,
            payload_bytes=arguments.bytes,
            raw=arguments.raw,
            architecture=Architecture(kind),
            effort=arguments.effort,
            seed=arguments.seed,
        )
        costs = {"training, s": cpu_seconds() - started} | server_cost(fleet)
        profiles = [
            {"name": p.name, "payload_bytes": p.encoder.payload_bytes, **vars(p.metrics)}
            for p in sorted(fleet.profiles, key=lambda p: p.encoder.payload_bytes)
        ]
        results[kind] = {"profiles": profiles, "costs": costs}
        errors = ", ".join(f"{p['name']} {p['error_percent']:.2f}%" for p in profiles)
        note(f"Trained {kind}: {errors}.")
    if arguments.json:
        print(json.dumps(results))
    else:
        _print_table(results)


if __name__ == "__main__":
    run(main)
