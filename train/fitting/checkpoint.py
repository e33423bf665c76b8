"""Lets an interrupted fit go on where it stopped, and end as if it never had."""

import copy
import hashlib
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import fewbytes

INTERVAL_S = 5.0


def job_digest(settings: object, *arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256(repr((fewbytes.__version__, settings)).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class Checkpoint:
    """Finished trials and the latest states of training, read back only by the very same job."""

    def __init__(self, path: Path | None = None, job: str = "") -> None:
        self._path, self._job, self._saved = path, job, time.monotonic()
        stored = torch.load(path, "cpu", weights_only=True) if path and path.exists() else {}
        if stored.get("job") != job:
            stored = {"trials": {}, "states": {}}
        self.trials: dict[str, torch.Tensor] = stored["trials"]
        self.states: dict[int, Any] = stored["states"]  # by the steps done

    def keep_trial(self, key: str, losses: torch.Tensor) -> None:
        self.trials[key] = losses
        if time.monotonic() - self._saved >= INTERVAL_S:
            self._save()

    def keep_state(self, done: int, state: object) -> None:
        """The one before is kept too: another process of the fit may not get this far."""
        if self._path:
            earlier = sorted(step for step in self.states if step < done)[-1:]
            self.states = {step: self.states[step] for step in earlier}
            self.states[done] = copy.deepcopy(state)
            self._save()

    def rewind(self, done: int) -> Any:
        """The state after this many steps, or None for 0. All other states are forgotten."""
        self.states = {done: self.states[done]} if done else {}
        return copy.deepcopy(self.states.get(done))

    def _save(self) -> None:
        if self._path is None:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._path.with_name(self._path.name + ".partial")
        with partial.open("wb") as file:
            torch.save({"job": self._job, "trials": self.trials, "states": self.states}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._path)
        self._saved = time.monotonic()
