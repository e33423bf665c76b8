"""Independent jobs, such as the search's trials, side by side on the processor's cores.

Their steps are too small for torch's threads, and Python's would share one random generator. So
each core gets a forked process, which has the samples and the imports without any copy or delay.
"""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Generic, Self, TypeVar, cast

import torch
from threadpoolctl import threadpool_limits

from fewbytes.errors import UserError

Job = TypeVar("Job", bound=Hashable)
Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 8
_PR_SET_PDEATHSIG = 1


def worker_count() -> int:
    """As many as torch has threads, where a fork is safe. With 1, no process is started."""
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if not can_fork or torch.accelerator.is_available():
        return 1
    return min(torch.get_num_threads(), _MOST_WORKERS)


def _work(function: Callable[[Job], object], pipe: Connection, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends them all
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # or it would keep the fleet's lock
    threadpool_limits(1)  # OpenMP's threads do not survive a fork
    torch.set_num_threads(1)
    while os.getppid() == parent:
        job = pipe.recv()
        try:
            outcome = function(job)
        except Exception as error:
            outcome = error
        pipe.send_bytes(pickle.dumps(outcome))  # send() would put each tensor in shared memory


class Workers(Generic[Job, Result]):
    """They see what the function can reach as it was at their first job. Leaving ends them."""

    def __init__(self, function: Callable[[Job], Result], count: int) -> None:
        self._function, self._count = function, count
        self._processes: dict[Connection, BaseProcess] = {}
        self._running: dict[Connection, Job] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe, process in self._processes.items():
            process.kill()
            process.join()
            pipe.close()

    def _free_worker(self) -> Connection:
        if idle := [pipe for pipe in self._processes if pipe not in self._running]:
            return idle[0]
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=_work, args=(self._function, theirs, os.getpid()), daemon=True
        )
        with theirs:
            process.start()
        self._processes[ours] = process
        return ours

    def next_result(self, wanted: Sequence[Job]) -> tuple[Job, Result]:
        """Start the first of these that there is room for, and wait for any job to end."""
        if self._count <= 1:
            return wanted[0], self._function(wanted[0])
        try:
            for job in wanted:
                if len(self._running) < self._count and job not in self._running.values():
                    self._running[pipe := self._free_worker()] = job
                    pipe.send(job)
            pipe = cast(Connection, wait(list(self._running))[0])
            outcome = pickle.loads(pipe.recv_bytes())
        except (EOFError, ConnectionError):
            raise UserError(
                "A worker process was killed, probably for lack of memory; repeat the command "
                "with OMP_NUM_THREADS=1, which needs none."
            ) from None
        if isinstance(outcome, Exception):
            raise outcome
        return self._running.pop(pipe), outcome


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like map. Only the results are pickled, and nothing else that the function does is kept."""
    left, done = list(range(len(items))), dict[int, Result]()
    with Workers[int, Result](
        lambda at: function(items[at]), min(worker_count(), len(items))
    ) as workers:
        for at in range(len(items)):
            while at not in done:
                ended, done[ended] = workers.next_result(left)
                left.remove(ended)
            yield done.pop(at)
