"""Runs a model on the TFLite Micro of November 2023, in that wheel's own environment."""

import importlib.util
import sys
from pathlib import Path

import numpy as np

# The wheel's Python wrapper imports TensorFlow, so its compiled module is loaded by itself.
(package,) = importlib.util.find_spec("tflite_micro").submodule_search_locations
(library,) = Path(package).rglob("_runtime*.so")
micro = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_runtime", library))

with np.load(sys.argv[1]) as job:
    model, x, arena_bytes = job["model"].tobytes(), job["x"], int(job["arena_bytes"])
config = micro.PythonInterpreterConfig.kAllocationRecording
interpreter = micro.InterpreterWrapper(model, [], arena_bytes, 0, config)
z = []
for sample in x:
    interpreter.SetInputTensor(sample[None], 0)
    interpreter.Invoke()
    z.append(interpreter.GetOutputTensor(0)[0].copy())
np.save(sys.argv[2], z)
