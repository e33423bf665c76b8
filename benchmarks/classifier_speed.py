"""The large MLP against the paper's, on one core of ONNX Runtime. Target: 50 times.

Each runs at the batch size that suits it best, from 6-byte payloads to answers. Speed does not
depend on the weights, so both are untrained.
"""

import json
import statistics
import tempfile
from pathlib import Path

from fewbytes.cli import Parser, run, table

TARGET = 50
_BATCHES = (1, 16, 64, 256)
_CLASSES = 38  # Yale B, for which the paper gives its classifier's sizes
_ROUNDS, _ROUND_S = 5, 0.15


def main() -> int:
    parser = Parser("benchmarks.classifier_speed", __doc__, "")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()

    from benchmarks.synthetic import random_fleet
    from export.server import export_server
    from server_runtime.benchmark.sweep import measure_batch
    from server_runtime.model import load_model
    from train.model.architecture import ClassifierSpec

    specs = {
        "large": ClassifierSpec(_CLASSES),
        "paper": ClassifierSpec(_CLASSES, width=500, hidden=2000, blocks=8),
    }
    models, parameters = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, spec in specs.items():
            fleet = random_fleet(1024, [(6, 8)], spec)
            export_server(fleet, Path(scratch, name))
            models[name] = load_model(Path(scratch, name), "onnxruntime")
            parameters[name] = sum(array.size for array in fleet.classifier_weights.values())

    # They take turns, so that a change in the machine's speed falls on both.
    cases = [(name, batch) for batch in _BATCHES for name in specs]
    rounds = [[measure_batch(models[n], b, _ROUND_S) for n, b in cases] for _ in range(_ROUNDS)]
    rates: dict[str, dict[int, float]] = {name: {} for name in specs}
    for (name, batch), results in zip(cases, zip(*rounds, strict=True), strict=True):
        rates[name][batch] = statistics.median(result.samples_per_s for result in results)
    ratio = max(rates["large"].values()) / max(rates["paper"].values())
    is_right = all(result.is_right for results in rounds for result in results)

    if arguments.json:
        report = {"parameters": parameters, "samples_per_s": rates, "ratio": ratio}
        print(json.dumps(report | {"target": TARGET, "agrees_with_pytorch": is_right}))
    else:
        rows = [["samples/s", "parameters", *(f"batch {batch}" for batch in _BATCHES)]]
        for name in specs:
            rows.append([name, *(f"{n:,.0f}" for n in (parameters[name], *rates[name].values()))])
        print(table(rows))
        print(f"Best against best: {ratio:.0f} times (target {TARGET}).")
        print("Both agree with PyTorch." if is_right else "One of them disagrees with PyTorch.")
    return 0 if is_right and ratio >= TARGET else 1


if __name__ == "__main__":
    run(main)
