"""What ONNX Runtime's int8 quantiser gives a trained fleet's classifier, in speed and in parity.

The server has no such back end. It would have to keep to the tolerance of half precision.
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from export.server import export_server
from fewbytes import cli
from fewbytes.packing import pack
from fewbytes.server_model import GRAPHS, TOLERANCE, logit_error
from server_runtime.backends.onnx import OnnxBackend
from server_runtime.model import Model
from train.payloads import Role
from train.store import load_fleet

_PAYLOADS, _REPEATS = 4096, 100


def main() -> None:
    parser = cli.Parser("benchmarks.int8_classifier", __doc__, "fleet")
    parser.add_argument("fleet", type=Path)
    fleet = load_fleet(parser.parse_args().fleet)
    from onnxruntime.quantization import quantize_dynamic  # once the back end has set it up

    with tempfile.TemporaryDirectory() as scratch:
        stored = export_server(fleet, folder := Path(scratch, "server"))
        graphs = folder / GRAPHS["fp32"], folder / "int8.onnx"
        quantize_dynamic(*graphs, per_channel=True, extra_options={"DefaultTensorType": 1})
        full, narrow = (
            Model(stored, OnnxBackend(g, stored.width, len(fleet.classes))) for g in graphs
        )
    rows = [["profile", "times as fast", "logit error", "answers that change, %"]]
    for profile, served in zip(fleet.profiles, stored.profiles, strict=True):
        assert profile.payloads
        levels = profile.payloads.having(Role.AUGMENTED).levels[:_PAYLOADS]
        groups = [(served, pack(levels << np.uint8(8 - served.bits), served.bits).tobytes())]
        seconds, labels = [], []
        for model in (full, narrow):
            timer = timeit.Timer(partial(model.classify, groups))
            seconds.append(min(timer.repeat(_REPEATS, 1)))
            answers = model.classify(groups)
            labels.append(np.where(answers["confidence"] > 0, answers["label"].astype(int), -1))
        error = logit_error(narrow.logits(groups), full.logits(groups))
        figures = seconds[0] / seconds[1], error, 100 * np.mean(labels[0] != labels[1])
        rows.append([profile.name, *(f"{figure:.3f}" for figure in figures)])
    print(f"{cli.table(rows)}\nThe tolerance for the logit error is {TOLERANCE['fp16']}.")


if __name__ == "__main__":
    cli.run(main)
