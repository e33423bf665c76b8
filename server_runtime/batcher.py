"""Where all transports meet: whatever arrived during one turn of the event loop is one batch.

Nothing waits for a timer. A lone packet is classified at once, and under load packets gather in
the sockets while the batch before them runs. Where results are recorded, a batch is answered only
once they are kept; meanwhile later batches are classified, and those are then recorded together.
"""

import asyncio
import logging
from collections import defaultdict, deque
from io import BytesIO
from time import monotonic, perf_counter_ns

from fewbytes.packet import (
    ANSWER,
    HEADER_BYTES,
    MAX_PACKET_BYTES,
    MAX_PACKET_SAMPLES,
    Status,
    build_reply,
)
from server_runtime.batch import Batch, Sender
from server_runtime.catalog import Catalog, Route
from server_runtime.model import Model
from server_runtime.naming import fitted_replies
from server_runtime.page.notes import Notes
from server_runtime.results import Recorder, result_lines
from server_runtime.stats import Stats

log = logging.getLogger(__name__)
MAX_QUEUED_BYTES = 16 << 20
_PACKET_OVERHEAD_BYTES = 48  # about what a waiting packet weighs beyond its own bytes
_BATCH_BYTES = 32 << 10  # a batch is closed at this size, so that sockets are read in between
_FAILING_S = 10
_RECORDED_AT_ONCE = 8192  # results; whole batches are added until there are this many
_LONGEST_WAIT_NS = 5 * 10**9  # for a turn to be recorded: half of what a device waits by default
_OK_HEADS = [build_reply(Status.OK, sequence) for sequence in range(256)]
_Replies = tuple[list[bytes], bool]  # and whether any label may be new to its device


def refusal(status: Status, packet: bytes) -> bytes:
    return build_reply(status, packet[3] if len(packet) >= HEADER_BYTES else 0)


def _check(route: Route | None, packet_bytes: int) -> tuple[Status, int]:
    """The status of a packet of this size, and its number of samples."""
    if packet_bytes > MAX_PACKET_BYTES:
        return Status.TOO_LARGE, 0
    if route is None or packet_bytes < HEADER_BYTES:
        return Status.MALFORMED if packet_bytes < HEADER_BYTES else Status.UNKNOWN_TAG, 0
    samples, spare = divmod(packet_bytes - HEADER_BYTES, route.payload_bytes)
    if samples > MAX_PACKET_SAMPLES:
        return Status.TOO_LARGE, 0
    return (Status.MALFORMED, 0) if spare or not samples else (Status.OK, samples)


def _is_late(batch: Batch) -> bool:
    return perf_counter_ns() - batch.opened_ns > _LONGEST_WAIT_NS


class Batcher:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.stats = catalog, Stats()
        self.recorders: list[Recorder] = []
        self.notes: Notes | None = None  # for the fleet page
        self.queued_bytes = 0  # in the batches that are closed, and not yet answered
        self._batches: deque[Batch] = deque()
        self._open: Batch | None = None  # the last of those, while it has room
        self._unrecorded: deque[Batch] = deque()  # classified, and not yet answered
        self._recording: asyncio.Task[None] | None = None
        self._failed_at = self._logged_at = float("-inf")
        self._call_soon = asyncio.get_running_loop().call_soon

    @property
    def is_failing(self) -> bool:
        """Whether a batch could lately not be classified or recorded, or one is stuck."""
        is_stuck = bool(self._unrecorded and _is_late(self._unrecorded[0]))
        return is_stuck or monotonic() - self._failed_at < _FAILING_S

    @property
    def is_idle(self) -> bool:
        return not (self._batches or self._unrecorded)

    def submit(self, sender: Sender, packet: bytes, sampled_at: float | None = None) -> None:
        """sampled_at, in seconds since 1970, is for samples that were not read just now."""
        if (batch := self._open) is None:
            if not self._batches:
                self._call_soon(self._run)
            batch = self._open = Batch(self.queued_bytes >= MAX_QUEUED_BYTES)
            self._batches.append(batch)
        if sampled_at is not None:
            batch.sampled_at[len(batch.packets)] = sampled_at
        batch.senders.append(sender)
        batch.packets.append(packet[:HEADER_BYTES] if batch.is_refused else packet)
        batch.size += len(packet) + _PACKET_OVERHEAD_BYTES
        if batch.size >= _BATCH_BYTES:
            self._close(batch)

    def _close(self, batch: Batch) -> None:
        self._open = None
        self.queued_bytes += 0 if batch.is_refused else batch.size

    def _run(self) -> None:
        batch = self._batches.popleft()
        if self._batches:
            self._call_soon(self._run)
        if batch is self._open:
            self._close(batch)
        if not batch.is_refused:
            try:
                self._classify(batch)
            except Exception as error:  # a back end's fault
                self._fail(error)
        if not batch.told:
            batch.replies = batch.told = [
                refusal(Status.OVERLOADED, packet) for packet in batch.packets
            ]
        if self.recorders:
            self._unrecorded.append(batch)
            self._recording = self._recording or asyncio.create_task(self._record_and_answer())
        else:
            self._answer(batch)

    def _answer(self, batch: Batch) -> None:
        self.queued_bytes -= 0 if batch.is_refused else batch.size
        batch.server_ns = perf_counter_ns() - batch.opened_ns
        # Now, because a connection that has its answer may go on to take another name.
        devices = [sender.device for sender in batch.senders] if self.notes else []
        for sender, reply in zip(batch.senders, batch.told, strict=True):
            sender.answer(reply, batch)
        self.stats.add_replies(batch.replies, batch.server_ns)
        if self.notes:
            self.notes.add(devices, batch.packets, batch.replies, batch.routes, batch.sample_times)

    def _fail(self, error: Exception) -> None:
        self._failed_at = monotonic()
        if self._failed_at - self._logged_at >= _FAILING_S:
            self._logged_at = self._failed_at
            is_bug = not isinstance(error, OSError)
            log.error("Packets are refused until this is mended: %s", error, exc_info=is_bug)

    async def _record_and_answer(self) -> None:
        try:
            while self._unrecorded:
                group, lines = self._next_group()
                is_kept = not lines or await self._record(lines)
                for _ in range(group):
                    batch = self._unrecorded.popleft()
                    if not is_kept:
                        batch.withdraw()
                    self._answer(batch)
        finally:
            self._recording = None

    def _next_group(self) -> tuple[int, list[str]]:
        """How many of the waiting batches to record together, and their results."""
        group, lines = 0, []
        for batch in self._unrecorded:
            if _is_late(batch):  # its devices would give up first, and add to the queue
                batch.withdraw()
                self._fail(TimeoutError("Results are not recorded as fast as packets come."))
            lines += result_lines(batch)
            group += 1
            if len(lines) >= _RECORDED_AT_ONCE:
                break
        return group, lines

    async def _record(self, lines: list[str]) -> bool:
        for place, recorder in enumerate(self.recorders):
            try:
                await recorder.record(lines)
            except Exception as error:  # a full disk, or a broker that is lost, stalled or refusing
                # From now on it is asked first, so that the others are not sent every repeat.
                self.recorders.insert(0, self.recorders.pop(place))
                self._fail(error)
                return False
        return True

    def _classify(self, batch: Batch) -> None:
        batch.routes = self.catalog.routes
        classify = self._classify_many if len(batch.packets) > 1 else self._classify_lone
        batch.replies, is_outgrown = classify(batch.packets, batch.routes)
        batch.told = fitted_replies(batch) if is_outgrown else batch.replies

    def _classify_lone(self, packets: list[bytes], routes: dict[bytes, Route]) -> _Replies:
        """A quiet server's usual batch. Its caches are cold, so every step saved counts."""
        (packet,) = packets
        status, samples = _check(route := routes.get(packet[:3]), len(packet))
        if not (route and samples):
            return [refusal(status, packet)], False
        payloads = packet[HEADER_BYTES:]
        answers = route.model.classify([(route.profile, payloads)]).tobytes()
        self.stats.batch_samples.add(samples)
        self.stats.add_samples(route.profile, payloads, answers)
        return [_OK_HEADS[packet[3]] + answers], route.is_outgrown

    def _classify_many(self, packets: list[bytes], routes: dict[bytes, Route]) -> _Replies:
        """Packets of one tag and one size are checked, and handed to their model, together."""
        alike: defaultdict[tuple[bytes, int], list[int]] = defaultdict(list)
        for index, packet in enumerate(packets):
            alike[packet[:3], len(packet)].append(index)
        replies, is_outgrown = [b""] * len(packets), False
        work: dict[Model, list[tuple[Route, list[int], int]]] = {}
        for (tag, packet_bytes), indices in alike.items():
            status, samples = _check(route := routes.get(tag), packet_bytes)
            if route and samples:
                work.setdefault(route.model, []).append((route, indices, samples * ANSWER.itemsize))
                is_outgrown |= route.is_outgrown
            else:
                for index in indices:
                    replies[index] = refusal(status, packets[index])
        for model, parts in work.items():
            groups = [
                (route.profile, b"".join([packets[index][HEADER_BYTES:] for index in indices]))
                for route, indices, _ in parts
            ]
            answers = model.classify(groups)
            self.stats.batch_samples.add(len(answers))
            read_part = BytesIO(answers.tobytes()).read
            for (_, indices, answer_bytes), group in zip(parts, groups, strict=True):
                self.stats.add_samples(*group, part := read_part(answer_bytes * len(indices)))
                read = BytesIO(part).read
                for index in indices:
                    replies[index] = _OK_HEADS[packets[index][3]] + read(answer_bytes)
        return replies, is_outgrown
