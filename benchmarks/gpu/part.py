"""The list of parts, and the process that runs one of them."""

import sys
from importlib import import_module
from pathlib import Path

from benchmarks.gpu import Failed, LeftOut
from fewbytes.errors import UserError

LEFT_OUT = 77  # an exit status
CLASSIFIERS = ("mlp", "cnn", "rp-mlp", "rp-cnn", "rp-cnn-2", "dense", "rp-dense")
FITS = ("filters", "relearning", "pruning", "signal-cnn", *CLASSIFIERS)  # the longest first
TIMED = ("speed", "server")
# Each one's module and function, and what that takes besides the folder that all parts share.
PARTS = {
    "streams": ("streams", "check_streams"),
    **{f"train-{name}": ("training", "check_training", name) for name in FITS},
    **{f"tensorrt-{name}": ("serving", "check_tensorrt", name) for name in CLASSIFIERS[:5]},
    "speed": ("serving", "measure_speed"),
    "server": ("serving", "load_server"),
}


def run_here(name: str, folder: Path) -> int:
    """Print what the part finds, and return an exit status. A surprise keeps its traceback."""
    module, function, *arguments = PARTS[name]
    try:
        for line in getattr(import_module(f"benchmarks.gpu.{module}"), function)(
            folder, *arguments
        ):
            print(line, flush=True)
    except (Failed, LeftOut, UserError) as error:
        print(error)
        return LEFT_OUT if isinstance(error, LeftOut) else 1
    return 0


if __name__ == "__main__":
    sys.exit(run_here(sys.argv[1], Path(sys.argv[2])))
