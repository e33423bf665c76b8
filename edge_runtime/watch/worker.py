"""Reads watched files in a process of its own, so that no file can end or stall the runtime."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from edge_runtime.inputs import Reader, named
from edge_runtime.watch.cursor import Cursor
from edge_runtime.watch.follow import steps
from edge_runtime.watch.turn import Replaced, Step, Unfinished
from fewbytes.errors import UserError

STALL_S = 120.0  # for one block of samples


def _limit_memory() -> None:
    """Take at most half of the machine's memory, and be the first to go when it runs out."""
    if sys.platform == "linux":
        import resource

        half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        with suppress(OSError, ValueError, OverflowError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        with suppress(OSError, ValueError, OverflowError):  # a lower limit stays
            if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] <= half:
                resource.setrlimit(resource.RLIMIT_DATA, (half, half))


def _answer(channel: Connection, reader: Reader) -> None:
    """Answer one request with steps, and then with None or the exception that ended them."""
    path, source, start, is_final = channel.recv()
    step: Step | None = None
    ending: Exception | None = None
    try:
        with named(source), Path(path).open("rb") as stream:
            for samples, cursor in steps(reader, stream, source, start, is_final=is_final):
                # A bare cursor joins the samples before it, which saves the spool a sync.
                if step and samples is not None:
                    channel.send(step)
                step = (step[0] if step and samples is None else samples, cursor)
    except (UserError, Replaced, Unfinished) as error:
        ending = error
    except FileNotFoundError:
        ending = Replaced()
    except MemoryError:
        ending = UserError(f"{source} needs more memory than there is; split it, or move it away.")
    except Exception as error:
        ending = UserError(f"{source} cannot be read ({error}); save or copy it again.")
    if step:
        channel.send(step)
    channel.send(ending)


def _serve(channel: Connection, other_end: Connection, reader: Reader) -> None:
    other_end.close()  # so that this process ends with the runtime, however that ends
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _limit_memory()
    with suppress(EOFError, ConnectionError):
        while True:
            _answer(channel, reader)


class Worker(AbstractContextManager["Worker"]):
    """Make it before any thread: it then shares the runtime's memory and starts at once."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._is_closed = reader, False
        self._start()

    def _start(self) -> None:
        if sys.platform == "linux" and threading.active_count() == 1:
            make: type[multiprocessing.process.BaseProcess]
            make = multiprocessing.get_context("fork").Process
        else:
            make = multiprocessing.get_context("spawn").Process
        self._channel, theirs = multiprocessing.Pipe()
        self._process = make(target=_serve, args=(theirs, self._channel, self._reader), daemon=True)
        self._process.start()
        theirs.close()

    def _stop(self) -> None:
        self._process.kill()
        self._process.join()

    def read(self, path: str, source: str, cursor: Cursor, *, is_final: bool) -> Iterator[Step]:
        """What follows the cursor. Whatever goes wrong with the file is a UserError."""
        if not self._is_closed and not self._process.is_alive():
            self._start()
        try:
            self._channel.send((path, source, cursor, is_final))
            while self._channel.poll(STALL_S):
                if not isinstance(message := self._channel.recv(), tuple):
                    break
                yield message
            else:
                self._stop()
                message = UserError(f"{source} gave no sample in {STALL_S:g} s; move it away.")
        except (EOFError, OSError):
            if self._is_closed:
                raise Replaced from None
            self._stop()
            message = UserError(f"{source} crashed the process that read it; move it away.")
        if message:
            raise message

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._stop()
