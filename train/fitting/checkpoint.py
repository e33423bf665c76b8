"""Lets an interrupted fit go on where it stopped, and end as if it never had."""

import copy
import hashlib
import io
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import fewbytes
from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.storage import staged_file

INTERVAL_S = 5.0


def job_digest(settings: object, *arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256(repr((fewbytes.__version__, settings)).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _read(path: Path) -> dict[str, Any]:
    """The file is torch's, and then its SHA-256, since torch does not notice altered weights."""
    content = path.read_bytes()
    if hashlib.sha256(content[:-32]).digest() != content[-32:]:
        note(f"The checkpoint {path} is empty or damaged, so training starts afresh.")
        return {}
    return dict(torch.load(io.BytesIO(content[:-32]), "cpu", weights_only=True))


class Checkpoint:
    """Finished trials and the latest states of training, read back only by the very same job."""

    def __init__(self, path: Path | None = None, job: str = "") -> None:
        self._path, self._job, self._saved = path, job, time.monotonic()
        stored = _read(path) if path and path.exists() else {}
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
        content = io.BytesIO()  # torch hides the cause when it cannot write a file
        torch.save({"job": self._job, "trials": self.trials, "states": self.states}, content)
        try:
            with staged_file(self._path) as file:
                file.write(content.getbuffer())
                file.write(hashlib.sha256(content.getbuffer()).digest())
        except OSError as error:
            raise UserError(
                f"The checkpoint {self._path} cannot be written ({error.strerror}); make room or "
                "give another --fleet, then repeat the command."
            ) from None
        self._saved = time.monotonic()
