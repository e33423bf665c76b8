"""Raw samples in, the server's answers out."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_runtime.endpoint import LinkError
from edge_runtime.link import WINDOW_BYTES, Link, fresh_sequence
from edge_runtime.projector import Projector
from edge_runtime.scale import describe_extremes, require_scale
from fewbytes import packet
from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files.arrays import unfold
from fewbytes.packet import Reply, Status
from fewbytes.server_model import UNKNOWN

PACKET_BYTES = 1200  # of payloads: one TCP segment, and under the default timeout at 1 kbit/s


def split_payloads(payloads: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
    """[n, payload_bytes] in runs of one packet each."""
    rows = max(1, PACKET_BYTES // payloads.shape[1])
    return (payloads[start : start + rows] for start in range(0, len(payloads), rows))


class Result(NamedTuple):
    label: str  # "?" for input that is none of the classes
    confidence: float  # 0 just then
    nearest: str  # the likeliest class


@dataclass(frozen=True, eq=False)
class Answers:
    """Those to one packet."""

    numbers: NDArray[np.void]  # of dtype packet.ANSWER
    names: Mapping[int, str]  # of the labels among them

    @property
    def labels(self) -> list[str]:
        return [self.names[label] if level else UNKNOWN for label, level in self.numbers.tolist()]

    @property
    def results(self) -> list[Result]:
        return [
            Result(text, round(level / 255, 3), self.names[label])
            for text, (label, level) in zip(self.labels, self.numbers.tolist(), strict=True)
        ]


def checked_answers(reply: Reply, samples: int, classes: Sequence[str]) -> Answers:
    """The answers to a packet of so many samples, or an error if the server gave none."""
    if reply.status != Status.OK:
        raise UserError(reply.status.explanation)
    labels = set(reply.answers["label"].tolist())
    names = {**reply.names, **{n: classes[n] for n in labels if n < len(classes)}}
    if len(reply.answers) != samples or not labels <= names.keys():
        raise LinkError("The server's answers do not fit the packet; check the server's URL.")
    return Answers(reply.answers, names)


class Client:
    """A device: prepares, projects and sends samples, and waits for the answers."""

    def __init__(self, projector: Projector, link: Link) -> None:
        self.projector, self.link = projector, link
        self._sequences = itertools.count(fresh_sequence())

    def classify(self, samples: ArrayLike) -> list[str]:
        """The class name of each raw sample in [n, *shape], or "?" if it is none of them."""
        return [label for answers in self._ask(samples) for label in answers.labels]

    def results(self, samples: ArrayLike) -> list[Result]:
        """The same, each with its confidence and its likeliest class."""
        return [result for answers in self._ask(samples) for result in answers.results]

    def _ask(self, samples: ArrayLike) -> Iterator[Answers]:
        encoder = self.projector.encoder
        flat = encoder.preparation.flatten(unfold(np.asarray(samples), encoder.preparation.reading))
        require_scale(flat, encoder.preparation)
        if remark := describe_extremes(flat, encoder.preparation):
            note(remark)
        return (answers for _, answers in self.send(self.projector.payloads(flat)))

    def send(self, payloads: NDArray[np.uint8]) -> Iterator[tuple[int, Answers]]:
        """Send [n, payload_bytes]; yield each packet's sequence number and answers, in order."""
        encoder = self.projector.encoder
        runs = split_payloads(payloads)
        while window := {
            next(self._sequences): run
            for run in itertools.islice(runs, WINDOW_BYTES // PACKET_BYTES)
        }:
            replies = self.link.deliver(
                {n: packet.build_packet(encoder.tag, n, run.tobytes()) for n, run in window.items()}
            )
            for n, run in window.items():
                yield n, checked_answers(replies[n], len(run), encoder.classes)

    def check(self) -> None:
        """Have the server accept this device and its weights, without making a result."""
        sequence = next(self._sequences)
        header = packet.build_packet(self.projector.encoder.tag, sequence, b"")
        status = self.link.deliver({sequence: header})[sequence].status
        if status != Status.MALFORMED:  # the complaint that is left when all else is in order
            raise UserError(status.explanation)
