"""The packets that are classified, recorded and answered together, and those who sent them."""

from enum import Enum, auto
from time import perf_counter_ns, time
from typing import Protocol

from fewbytes.packet import Status, build_reply
from server_runtime.catalog import Route


class Labels(Enum):
    """Which labels a sender can be given."""

    FLASHED = auto()  # those of its device export
    NAMED = auto()  # later ones too, if the reply brings their names
    ANY = auto()  # its transport looks up the names


class Sender(Protocol):
    device: str
    sequence: int  # the unwrapped number that its next packet should have
    labels: Labels

    @property
    def stamp(self) -> tuple[int, str] | None:
        """From a network that numbers packets itself: that number, and more members for results."""

    def answer(self, reply: bytes, batch: "Batch") -> None:
        """Called once for each submit, in the same order, and never from within it."""


class Batch:
    """Its lists have one item for each packet."""

    def __init__(self, is_refused: bool) -> None:
        self.senders: list[Sender] = []
        self.packets: list[bytes] = []
        self.replies: list[bytes] = []  # with the classifier's own labels
        self.told: list[bytes] = []  # the same, as each sender can take it
        self.routes: dict[bytes, Route] = {}  # those that it was classified with
        self.arrived_at = time()
        self.sampled_at: dict[int, float] = {}  # by index, for samples that are known to be older
        self.size = self.server_ns = 0
        self.opened_ns = perf_counter_ns()
        self.is_refused = is_refused  # it keeps only headers, and its turn, for the replies' order

    @property
    def sample_times(self) -> float | list[float]:
        """When each packet's samples were read, in seconds since 1970; one number if all alike."""
        if not self.sampled_at:
            return self.arrived_at
        return [self.sampled_at.get(index, self.arrived_at) for index in range(len(self.packets))]

    def withdraw(self) -> None:
        """Turn each OK into OVERLOADED, upon which a device keeps its packet and sends it again."""
        self.replies = self.told = [
            reply if reply[0] else build_reply(Status.OVERLOADED, reply[1])
            for reply in self.replies
        ]
