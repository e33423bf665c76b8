"""Brings the processes of a fit together, and ends each one soon after another is lost."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NoReturn

import torch
import torch.distributed as dist

from fewbytes.cli import note
from train.split.channel import LostContact

LOST_STATUS = 3  # of a process that ended only because another did
_PATIENCE = timedelta(hours=24)  # for reading data and for searching, which the others wait for
_BEAT_S = 0.5


def report_loss(cause: object) -> None:
    """On a new line, since the server may have left its progress bar unfinished."""
    note(f"\nerror: {cause}; run the same command again to resume.")


def _give_up(cause: object) -> NoReturn:
    report_loss(cause)
    os._exit(LOST_STATUS)  # the other thread may be blocked inside torch


def _beat(group: dist.ProcessGroup, finished: threading.Event, timeout_s: float) -> None:
    """Until every process has finished."""
    everyone = torch.zeros(1)
    while not everyone:
        everyone.fill_(finished.wait(_BEAT_S))
        try:
            dist.all_reduce(everyone, dist.ReduceOp.MIN, group)
        except RuntimeError:
            _give_up(f"Another process of this fit died or was silent for {timeout_s:g} s")


def _keep_to_loopback() -> None:
    """On one machine. Gloo would otherwise listen on the address of the machine's name."""
    if os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]:
        names = [name for _, name in socket.if_nameindex()]
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if "lo" in names else "lo0")


@contextmanager
def together(meeting: str, timeout_s: float) -> Iterator[None]:
    """Be one of torchrun's processes. meeting is an init_method of torch.distributed."""
    _keep_to_loopback()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", meeting, _PATIENCE, size, rank)
    heart = dist.new_group(timeout=timedelta(seconds=timeout_s))
    finished = threading.Event()
    heartbeat = threading.Thread(target=_beat, args=(heart, finished, timeout_s), daemon=True)
    heartbeat.start()
    try:
        yield
    except LostContact as error:
        _give_up(error)
    finished.set()
    heartbeat.join()
    dist.destroy_process_group()
