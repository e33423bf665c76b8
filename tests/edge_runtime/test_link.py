"""Delivery over a connection that fails in every way, on a clock that is not real."""

import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime import link as link_module
from edge_runtime.endpoint import Endpoint, LinkError
from edge_runtime.link import Link
from fewbytes.packet import Status, build_packet, build_reply, parse_reply


class Flaky:
    """Meets each packet with the next of its fates, and after the last of them works."""

    def __init__(self, fates):
        self.fates, self.answered = itertools.chain(fates, itertools.repeat(Status.OK)), []

    def exchange(self, packets, ages):
        for sequence, body in packets.items():
            if not isinstance(fate := next(self.fates), Status):
                raise fate
            self.answered += [sequence] * (fate == Status.OK)
            yield sequence, parse_reply(build_reply(fate, sequence, body[4:]))

    def close(self):
        pass


def numbered(sequence):
    return {sequence: build_packet(1, sequence, b"abc")}


def linked(fates, patience_s=30):
    connection = Flaky(fates)
    return Link(Endpoint(device="test"), patience_s, lambda _: connection), connection


@pytest.fixture(scope="module", autouse=True)
def pauses():
    taken = []
    clock = SimpleNamespace(sleep=taken.append, monotonic=lambda: 1 + sum(taken))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(link_module, "time", clock)
        yield taken


@given(st.lists(st.sampled_from([Status.OK, Status.OVERLOADED, ConnectionError, TimeoutError])))
def test_each_packet_gets_its_own_reply_once(fates):
    link, connection = linked(fates)
    packets = {n: build_packet(1, n, bytes([0, n % 256, 0])) for n in range(250, 262)}
    replies = link.deliver(packets, lambda _: True)
    assert {n: reply.answers["label"][0] for n, reply in replies.items()} == {
        n: n % 256 for n in packets
    }
    assert sorted(connection.answered) == list(packets)


def test_backs_off_up_to_a_limit_until_patience_ends(pauses):
    link, _ = linked([Status.OK, *[ConnectionRefusedError] * 1000], patience_s=200)
    link.deliver(numbered(0))
    pauses.clear()
    with pytest.raises(LinkError, match="Nothing is listening"):
        link.deliver(numbered(1))
    assert pauses[0] <= 0.1 and pauses[:8] == sorted(pauses[:8]) and 7.5 <= max(pauses) <= 15
    assert 200 <= sum(pauses) <= 215


def test_a_connection_that_was_closed_while_idle_is_no_outage(pauses, capsys):
    link, _ = linked([Status.OK, ConnectionError], patience_s=0)
    pauses.clear()
    assert [link.deliver(numbered(n))[n].status for n in (0, 1)] == [Status.OK] * 2
    assert not pauses and not capsys.readouterr().err
