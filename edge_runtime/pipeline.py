"""Keeps reading and projecting while the link is slow or down, with the spool in between."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from edge_runtime.client import Answers, checked_answers
from edge_runtime.inputs import Block
from edge_runtime.link import Link
from edge_runtime.projector import Projector
from edge_runtime.spool import Entry, Payloads, Spool
from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.packet import Status

_REMINDER_S = 60
_STALE = (
    "The server does not know the earlier weights {tag:06x}, whose samples stay in {folder}; "
    "serve their fleet too and start again, or delete that folder to give them up."
)


@dataclass(frozen=True, eq=False)
class Answered:
    """One packet's answers."""

    entry: Entry
    answers: Answers
    is_left_over: bool  # accepted by an earlier run


class _Intake(threading.Thread):
    """Fills the spool. Unread input waits where it is while there is no room."""

    def __init__(self, groups: Iterable[list[Payloads]], spool: Spool) -> None:
        super().__init__(daemon=True)  # it may be waiting on a pipe when the program ends
        self._groups, self._spool = groups, spool
        self.changed = threading.Condition()
        self.has_ended = self.is_cancelled = False
        self.answered = 0  # the latest sequence number that the server has dealt with
        self.error: BaseException | None = None
        self._reported_at = -float("inf")

    def run(self) -> None:
        try:
            for parts in self._groups:
                with self.changed:
                    self._wait_for_room(sum(part.rows.nbytes for part in parts))
                    if self.is_cancelled:
                        return
                    self._spool.add(parts)
                    self.changed.notify_all()
        except BaseException as error:
            self.error = error
        finally:
            with self.changed:
                self.has_ended = True
                self.changed.notify_all()

    def _wait_for_room(self, size_bytes: int) -> None:
        spool = self._spool
        while not (self.is_cancelled or spool.has_room(size_bytes)) and spool.window(self.answered):
            if spool.folder and time.monotonic() - self._reported_at >= _REMINDER_S:
                self._reported_at = time.monotonic()
                note(
                    f"The spool in {spool.folder} is full, with {spool.samples():,} samples in "
                    f"{spool.limit_mb:g} MB, and no input is read until the server takes some; "
                    "mend the link, or raise --spool-mb."
                )
            self.changed.wait(_REMINDER_S)

    def cancel(self) -> None:
        with self.changed:
            self.is_cancelled = True
            self.changed.notify_all()


def forward(
    groups: Iterable[list[Payloads]], spool: Spool, link: Link, on_stale: Callable[[Entry], bool]
) -> Iterator[Answered]:
    """Answers in input order, after those for what an earlier run left in the spool.

    A packet leaves the spool only once its answers have been taken. One whose weights the server
    does not know stays there, and on_stale says whether to go on. A fault in the input is raised
    after all that came before it has been answered.
    """
    intake, is_fault_said = _Intake(groups, spool), False

    def persist(outage_s: float) -> bool:
        nonlocal is_fault_said
        if intake.error and not is_fault_said:  # the outage would hide it
            is_fault_said = True
            note(f"No more input is read: {intake.error}")
        return not intake.has_ended or outage_s < link.patience_s

    if left_over := spool.samples():
        note(f"Sending first the {left_over:,} samples that an earlier run left in {spool.folder}.")
    stale: set[int] = set()
    intake.start()
    try:
        while True:
            with intake.changed:
                while not (window := spool.window(intake.answered)) and not intake.has_ended:
                    intake.changed.wait()
            if not window:
                break
            packets = {entry.sequence: entry.body for entry in window}
            replies = link.deliver(packets, persist if spool.folder else None, spool.ages_s)
            done = []
            for entry in window:
                reply, classes = replies[entry.sequence], spool.classes(entry.tag)
                is_left_over = entry.sequence < spool.first_sequence
                if reply.status == Status.UNKNOWN_TAG and on_stale(entry):
                    if is_left_over and entry.tag not in stale:
                        stale.add(entry.tag)
                        note(_STALE.format(tag=entry.tag, folder=spool.folder))
                    continue
                answers = checked_answers(reply, entry.count, classes)
                yield Answered(entry, answers, is_left_over)
                done.append(entry)
            with intake.changed:
                spool.remove(done)
                intake.answered = window[-1].sequence
                intake.changed.notify_all()
    except (UserError, KeyboardInterrupt, SystemExit):
        intake.cancel()
        if spool.folder and (waiting := spool.samples()):
            note(f"{waiting:,} samples stay in {spool.folder}, for the next run to send.")
        raise
    finally:
        intake.cancel()
    if intake.error:
        raise intake.error


def classify_stream(
    blocks: Iterable[Block], projector: Projector, spool: Spool, link: Link
) -> Iterator[Answered]:
    """Project raw samples, and forward them."""
    encoder, projecting, has_ended = projector.encoder, threading.Lock(), False

    def groups() -> Iterator[list[Payloads]]:
        for block in blocks:
            with projecting:
                if has_ended:
                    return
                payloads = projector.payloads(block.samples)
            yield [Payloads(encoder, block.source, block.first, payloads, block.cursor)]

    try:
        yield from forward(groups(), spool, link, lambda entry: entry.tag != encoder.tag)
    finally:
        # Python cannot shut down cleanly around a thread that is inside an interpreter's C++.
        with projecting:
            has_ended = True
