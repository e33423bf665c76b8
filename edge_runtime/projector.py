"""A device export, loaded on the best runtime at hand and proved by its self-test."""

import timeit
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_runtime import AUTO, INTERPRETERS, NUMPY
from fewbytes import packing, storage
from fewbytes.device_model import TFLITE, DeviceModel, Project, load_device_model
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError


@dataclass(frozen=True, eq=False)
class Projector:
    model: DeviceModel
    runtime: str
    project: Project

    @property
    def encoder(self) -> Encoder:
        return self.model.encoder

    def payloads(self, samples: ArrayLike) -> NDArray[np.uint8]:
        """Raw samples [n, *shape] to [n, payload_bytes]."""
        return packing.pack(self.project(self.encoder.preparation(samples)), self.encoder.bits)

    def time_us(self) -> float:
        """The median time to project one sample."""
        x = self.model.selftest_inputs[-1:]
        return 1e6 * float(np.median(timeit.repeat(lambda: self.project(x), number=1, repeat=200)))


def _interpreted(module: ModuleType, path: Path, d: int) -> Project:
    # The XNNPACK delegate gains next to nothing on one small layer, and writes to stderr.
    interpreter = module.Interpreter(
        model_content=path.read_bytes(),
        num_threads=1,
        experimental_op_resolver_type=module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    result = interpreter.get_output_details()[0]["index"]
    rows = 1

    def project(x: NDArray[np.uint8]) -> NDArray[np.uint8]:
        nonlocal rows
        if not len(x):
            return np.empty((0, d), np.uint8)
        if len(x) != rows:
            rows = len(x)
            interpreter.resize_tensor_input(source, x.shape)
            interpreter.allocate_tensors()
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(result))

    return project


def _choose(folder: Path, model: DeviceModel, runtime: str) -> Projector:
    for name, module in INTERPRETERS.items():
        if runtime not in (AUTO, name):
            continue
        storage.verify(folder, TFLITE)
        try:
            project = _interpreted(import_module(module), folder / TFLITE, model.encoder.d)
        # tflite-runtime imports beside numpy 2, and only then fails with the second of these.
        except (ImportError, SystemError) as error:
            if runtime == name:
                raise UserError(
                    f"{name} does not load ({error}); install it, or leave out --runtime."
                ) from None
        else:
            return Projector(model, name, project)
    if runtime not in (AUTO, NUMPY):
        raise UserError(f"There is no runtime {runtime!r}; use {', '.join(INTERPRETERS)} or numpy.")
    return Projector(model, NUMPY, model.encoder.projection)


def load_projector(folder: str | Path, runtime: str = AUTO) -> Projector:
    folder = Path(folder)
    projector = _choose(folder, load_device_model(folder), runtime)
    model, project = projector.model, projector.project
    model.selftest(project, projector.runtime)
    # Interpreters have other kernels for a lone sample.
    model.selftest(lambda x: np.vstack([project(row[None]) for row in x]), projector.runtime)
    return projector
