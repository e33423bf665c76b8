"""Real time beside FLOPs, for the MNIST CNNs on one core: the paper's sizes and our default's.

Target: on ONNX Runtime, approach I with n=15 is twice as fast as the plain CNN. Speed does not
depend on the weights, so all are untrained.
"""

import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from fewbytes.cli import Parser, run

if TYPE_CHECKING:
    from train.model.architecture import ClassifierSpec
    from train.model.rp_layers import Form

TARGET = 2
BATCHES = (1, 16)
_TRAINING_BATCH = 64
_COLUMNS = ("MFLOPs", "batch 1 µs", "batch 16 µs", "training µs")


def least_us(call: Callable[[], object], seconds: float = 0.15) -> float:
    """The CPU time of the quickest of many calls: the least disturbed by other processes."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return 1e6 * min(times)


def sample_times_us(
    spec: "ClassifierSpec", form: "Form" = "auto", *, training: bool = False
) -> list[float]:
    """For one sample: ONNX Runtime at each of BATCHES, and then torch's forward and backward."""
    from functools import partial

    import torch

    from benchmarks.synthetic import random_fleet
    from export.server.answer import input_width
    from export.server.onnx_graph import classifier_graph
    from server_runtime.backends.onnx import OnnxBackend
    from train.fitting.torch_setup import autocast, keep_freed_memory
    from train.model.rp_layers import RPLayer

    fleet = random_fleet(1, [(1, 8)], spec)
    for layer in fleet.classifier.modules():
        if isinstance(layer, RPLayer):
            layer.form = form
    backend = OnnxBackend(classifier_graph(fleet), input_width(spec), spec.classes)
    features = torch.randn(_TRAINING_BATCH, spec.width)
    backend.features[: BATCHES[-1], : spec.width] = features[: BATCHES[-1]].numpy()
    times = [least_us(partial(backend.run, batch)) / batch for batch in BATCHES]

    def step() -> None:
        with autocast(features.device):
            fleet.classifier(features).sum().backward()

    if training:
        keep_freed_memory()
        fleet.classifier.requires_grad_().train()
        times.append(least_us(step) / _TRAINING_BATCH)
    return times


def main() -> int:
    parser = Parser("benchmarks.rp_speed", __doc__, "", "--forms")
    parser.add_argument("--forms", action="store_true", help="also force each layer's form")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()

    import torch

    from benchmarks.rp_table.counts import paper_counts
    from benchmarks.rp_table.rows import ROWS, SHAPES
    from fewbytes.sample import picture_type
    from train.model.architecture import KINDS, Architecture

    torch.set_num_threads(1)
    papers = ("mnist-cnn", "mnist-I-15", "mnist-I-5", "mnist-II-10", "mnist-II-3")
    specs = {name: ROWS[name].spec for name in papers}
    specs |= {kind: Architecture(kind).spec(10, picture_type(SHAPES["mnist"])) for kind in KINDS}
    results = {}
    for name, spec in specs.items():
        forms: list[Form] = ["auto", "factored", "folded"]
        for form in forms if arguments.forms and spec.n else forms[:1]:
            figures = paper_counts(spec)[0] / 1e6, *sample_times_us(spec, form, training=True)
            results[f"{name} {form}".removesuffix(" auto")] = figures
    ratios = {
        sizes: [results[plain][i] / results[projected][i] for i in (1, 2)]
        for sizes, plain, projected in (("paper", *papers[:2]), ("default", "cnn", "rp-cnn"))
    }
    if arguments.json:
        print(json.dumps({"columns": _COLUMNS, "results": results, "ratios": ratios}))
    else:
        print(f"{'for one sample':22}", *(f"{column:>12}" for column in _COLUMNS))
        for name, figures in results.items():
            print(f"{name:22}", *(f"{figure:12.2f}" for figure in figures))
        for sizes, (alone, batched) in ratios.items():
            print(f"Approach I, {sizes} sizes: {alone:.1f} times at batch 1, {batched:.1f} at 16.")
    return int(min(ratios["default"]) < TARGET)


if __name__ == "__main__":
    run(main)
