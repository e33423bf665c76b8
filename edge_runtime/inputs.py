"""Raw samples out of files and pipes, checked, a block at a time so that memory stays small."""

import io
import math
import select
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_runtime import STDIN
from edge_runtime.samples import holds_samples, read_samples
from edge_runtime.scale import require_scale
from fewbytes.errors import UserError
from fewbytes.files import pictures
from fewbytes.files.arrays import block_samples
from fewbytes.files.listing import File, is_container, list_files
from fewbytes.preparation import Preparation, describe_shape, require_finite
from fewbytes.reading import Reading

_SIGNATURES = {b"\x93NUMPY": "an .npy", b"\x89PNG\r\n": "a PNG", b"\xff\xd8\xff\xe0\x00": "a JPEG"}


@dataclass(frozen=True, eq=False)
class Block:
    source: str
    first: int  # the index, within the source, of the first sample
    samples: NDArray[Any]  # [n, m], raw
    bookmark: str | None = None  # under which the spool remembers how far the source was read


@contextmanager
def _named(source: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if source != STDIN and str(error).startswith(source):
            raise
        raise UserError(f"{'stdin' if source == STDIN else source}: {error}") from None


@dataclass(frozen=True, eq=False)
class Reader:
    preparation: Preparation
    scale: float | None = None  # multiplies every reading; the units are then taken on trust
    frame_dtype: str | None = None  # of a pipe's readings; None is the model's own
    frame_shape: tuple[int, ...] | None = None  # of a pipe's pictures; None is the model's own

    @cached_property
    def reading(self) -> Reading:
        reading, shape = self.preparation.reading, self.preparation.shape
        if not reading.full_scale and not reading.window and self.preparation.seen[1] > 255:
            reading = replace(reading, full_scale=0xFFFF)  # of pictures that were given as arrays
        return replace(reading, shape=shape)

    def takes(self, name: str) -> bool:
        """Whether a file in a folder holds samples for this model."""
        return not name.startswith(".") and holds_samples(name, self.reading)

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
                files = [file for file in listed if self.takes(file.name)]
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
            yield from self.pipe(io.FileIO(0, closefd=False)) if is_pipe else self.file(file)

    def file(self, given: File | str, skip: int = 0) -> Iterator[Block]:
        """A file's samples, after the first skip."""
        file, first = File(given) if isinstance(given, str) else given, 0
        rows = block_samples(8 * self.preparation.raw_count)
        with _named(file.path):
            for samples in read_samples(file, self.reading):
                step = len(samples) if samples.flags.c_contiguous else rows  # a view gets copied
                for start in range(max(0, skip - first), len(samples), max(1, step)):
                    yield self._checked(file.path, first + start, samples[start : start + step])
                first += len(samples)

    def pipe(self, stream: io.RawIOBase) -> Iterator[Block]:
        """Frames with nothing between them, each handed on as soon as it is whole."""
        shape = self.frame_shape or self.preparation.shape
        dtype = np.dtype(self.frame_dtype or ("u1" if self.frame_shape else self.preparation.kind))
        frame_bytes = math.prod(shape) * dtype.itemsize
        block_bytes = frame_bytes * block_samples(frame_bytes)
        held, first, is_in_doubt = bytearray(), 0, True
        with _named(STDIN):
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
                    frames = np.stack(
                        [pictures.fit_frame(f, self.preparation.shape) for f in frames]
                    )
                # A pipe keeps its units, so a wild frame later on is an event and no mistake.
                yield self._checked(STDIN, first, frames, judge_scale=is_in_doubt)
                is_in_doubt = is_in_doubt and frames.min() == frames.max()
                first += len(frames)
            if held:
                raise UserError(
                    f"The input ends {len(held)} bytes into frame {first}, and a frame of "
                    f"{describe_shape(shape)} {dtype} values has {frame_bytes}; check the "
                    "sender against --frame-shape and --frame-dtype."
                )

    def _checked(
        self, source: str, first: int, samples: NDArray[Any], *, judge_scale: bool = True
    ) -> Block:
        flat = self.preparation.flatten(samples)
        require_finite(flat, first)
        if self.scale is None:
            if judge_scale:
                require_scale(flat, self.preparation, "convert them, or give a factor with --scale")
        elif self.scale != 1:
            flat = np.multiply(flat, self.scale, dtype=np.promote_types(flat.dtype, np.float32))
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
