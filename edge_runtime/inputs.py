"""Raw samples out of files and pipes, checked, a block at a time so that memory stays small."""

import io
import math
import select
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_runtime import STDIN
from edge_runtime.events import Listener, of_instants
from edge_runtime.scale import describe_extremes, require_scale
from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files import pictures
from fewbytes.files.arrays import block_samples
from fewbytes.files.listing import File, is_container, list_files, sensor_of
from fewbytes.files.samples import holds_samples, is_other_sensor, read_samples
from fewbytes.preparation import Preparation, describe_shape, require_finite
from fewbytes.schema import Schema

_SIGNATURES = {b"\x93NUMPY": "an .npy", b"\x89PNG\r\n": "a PNG", b"\xff\xd8\xff\xe0\x00": "a JPEG"}
_REMINDER_S = 60  # between remarks on one source's extreme readings


@dataclass(frozen=True, eq=False)
class Block:
    source: str
    first: int  # the index, within the source, of the first sample
    samples: NDArray[Any]  # [n, m], raw
    cursor: tuple[str, str] | None = None  # a key, and how far the source is read with this block

    @property
    def is_blank(self) -> bool:
        """Whether it says nothing about its units."""
        return bool(self.samples.min() == self.samples.max())


def _title(source: str) -> str:
    return "stdin" if source == STDIN else source


@contextmanager
def named(source: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if source != STDIN and str(error).startswith(source):
            raise
        raise UserError(f"{_title(source)}: {error}") from None


@dataclass(frozen=True, eq=False)
class Reader:
    model: Preparation
    scale: float | None = None  # multiplies every reading; the units are then taken on trust
    frame_dtype: str | None = None  # of a pipe's readings; None is the model's own
    frame_shape: tuple[int, ...] | None = None  # of a pipe's pictures; None is the model's own
    _remarked_at: dict[str, float] = field(default_factory=dict)  # of the latest source only

    @cached_property
    def preparation(self) -> Preparation:
        """Of what is read: the model's samples or, for its trigger, single instants."""
        return of_instants(self.model) if self.model.trigger else self.model

    @cached_property
    def schema(self) -> Schema:
        schema = self.preparation.reading
        if not schema.full_scale and not schema.window and self.preparation.seen[1] > 255:
            schema = replace(schema, full_scale=0xFFFF)  # of pictures that were given as arrays
        return replace(schema, shape=self.preparation.shape)

    def takes(self, file: File) -> bool:
        """Whether a file in a folder holds samples for this model."""
        is_meant = holds_samples(file, self.schema) and not is_other_sensor(file, self.schema)
        return is_meant and not file.name.startswith(".")

    def expand(self, inputs: Iterable[str]) -> list[File]:
        """The inputs, with each folder or zip replaced by its files in the order of their names."""
        found = []
        for given in inputs:
            if given == STDIN:
                found.append(File(STDIN))
            elif not (path := Path(given)).exists():
                raise UserError(f"{given} does not exist; check the path.")
            elif not is_container(path):
                found.append(File(str(path)))
            else:
                listed = list_files(path)
                files = [file for file in listed if self.takes(file)]
                if sensor := self.schema.sensor:  # beside which an export has other tables
                    files = [file for file in files if sensor_of(file.stem) == sensor] or files
                files = [file for file in files if file.kind != "text"] or files
                if not files and path.is_dir():
                    files = self.expand(file.path for file in listed if file.kind == "zip")
                if not files:
                    raise UserError(
                        f"{path} holds no file of a kind that this model takes; "
                        "give files like those it was trained on."
                    )
                found += files
        return found

    def read(self, files: Iterable[File]) -> Iterator[Block]:
        for file in files:
            is_pipe = file.path == STDIN
            blocks = self.pipe(io.FileIO(0, closefd=False)) if is_pipe else self.file(file)
            yield from self._events(file.path, blocks) if self.model.trigger else blocks

    def _events(self, source: str, instants: Iterable[Block]) -> Iterator[Block]:
        listener = Listener(self.model)
        for block in chain(instants, [None]):
            if len(events := listener.hear(block.samples) if block else listener.finish()):
                yield Block(source, listener.count - len(events), events)
        if not listener.count:
            note(f"{_title(source)}: the trigger found no event.")

    def file(self, given: File | str) -> Iterator[Block]:
        file = File(given) if isinstance(given, str) else given
        with named(file.path):
            yield from self.blocks(file.path, read_samples(file, self.schema))

    def blocks(
        self,
        source: str,
        arrays: Iterable[NDArray[Any]],
        first: int = 0,
        sent: int = 0,
        is_in_doubt: bool = True,
    ) -> Iterator[Block]:
        """Checked blocks of the samples that are numbered from first, less those before sent.

        A source keeps its units. So they are judged on its first block that is not blank, and a
        wild sample later on is an event.
        """
        for samples in arrays:
            # A view is copied.
            reading_bytes = samples.itemsize if samples.flags.c_contiguous else 8
            step = block_samples(reading_bytes * self.preparation.raw_count)
            for start in range(max(0, sent - first), len(samples), step):
                part = samples[start : start + step]
                yield (block := self._checked(source, first + start, part, is_in_doubt))
                is_in_doubt = is_in_doubt and block.is_blank
            first += len(samples)

    def pipe(self, stream: io.RawIOBase) -> Iterator[Block]:
        """Frames with nothing between them, each handed on as soon as it is whole."""
        with named(STDIN):
            yield from self.blocks(STDIN, self._frames(stream))

    def _frames(self, stream: io.RawIOBase) -> Iterator[NDArray[Any]]:
        shape = self.frame_shape or self.preparation.shape
        dtype = np.dtype(self.frame_dtype or ("u1" if self.frame_shape else self.preparation.kind))
        frame_bytes = math.prod(shape) * dtype.itemsize
        block_bytes = frame_bytes * block_samples(frame_bytes)
        held, first = bytearray(), 0
        if self.frame_shape and dtype != np.uint8:
            raise UserError("Only frames of bytes can be resized; leave out --frame-dtype.")
        while data := _read_some(stream, block_bytes - len(held)):
            held += data
            if not first:
                _require_raw(held)
            if not (size := len(held) - len(held) % frame_bytes):
                continue
            frames = np.frombuffer(held[:size], dtype).reshape(-1, *shape)
            del held[:size]
            if self.frame_shape:
                frames = np.stack([pictures.fit_frame(f, self.preparation.shape) for f in frames])
            yield frames
            first += len(frames)
        if held:
            raise UserError(
                f"The input ends {len(held)} bytes into frame {first}, and a frame of "
                f"{describe_shape(shape)} {dtype} values has {frame_bytes}; check the "
                "sender against --frame-shape and --frame-dtype."
            )

    def _checked(self, source: str, first: int, samples: NDArray[Any], is_in_doubt: bool) -> Block:
        flat = self.preparation.flatten(samples)
        if self.scale is not None and self.scale != 1:
            with np.errstate(over="ignore"):
                flat = flat.astype(np.promote_types(flat.dtype, np.float32)) * self.scale
        require_finite(flat, first)
        if self.scale is None and is_in_doubt:
            require_scale(flat, self.preparation, "convert them, or give a factor with --scale")
        is_due = time.monotonic() - self._remarked_at.get(source, -math.inf) >= _REMINDER_S
        if is_due and (remark := describe_extremes(flat, self.preparation, first)):
            self._remarked_at.clear()
            self._remarked_at[source] = time.monotonic()
            note(f"{_title(source)}: {remark}")
        return Block(source, first, flat)


def _read_some(stream: io.RawIOBase, limit: int) -> bytes:
    """Empty only at the end, even if the program that made the pipe left it non-blocking."""
    while (data := stream.read(limit)) is None:
        select.select([stream], [], [])
    return data


def _require_raw(start: bytearray) -> None:
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            raise UserError(f"This is {kind} file, not raw frames; give its path instead.")
