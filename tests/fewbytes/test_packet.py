import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes import packet
from fewbytes.errors import UserError
from fewbytes.packet import FrameError, Hello, Status


def test_the_bytes_in_the_protocols_page():
    sent = packet.frame(packet.build_packet(0xA1B2C3, 263, bytes([128, 127, 3, 255, 16, 64])))
    assert sent.hex(" ") == "0a a1 b2 c3 07 80 7f 03 ff 10 40"
    assert packet.parse_header(sent[1:]) == (0xA1B2C3, 7)
    reply = packet.parse_reply(bytes.fromhex("00 07 00 03 f2"))
    assert (reply.status, reply.sequence, reply.answers.tolist()) == (Status.OK, 7, [(3, 242)])


@pytest.mark.parametrize("size", [0, 127, 128, 16383, 16384, packet.MAX_PACKET_BYTES])
def test_a_frame_is_found_only_when_whole(size):
    stream = b"before" + packet.frame(b"x" * size)
    assert packet.next_frame(stream + b"after", 6) == (len(stream) - size, len(stream))
    assert {packet.next_frame(stream[:end], 6) for end in (6, len(stream) - 1)} == {None}


@pytest.mark.parametrize("stream", [b"\x80\x80\x04", b"\x80\x80\x80"])
def test_an_oversized_frame_is_refused_from_its_length(stream):
    with pytest.raises(FrameError):
        packet.next_frame(stream)


@pytest.mark.parametrize("reply", [b"", b"\0", b"\x09\0", b"\0\0\0", b"\6\0\0\2[]", b"\6\0\0\3{}"])
def test_other_bytes_are_no_reply(reply):
    with pytest.raises(FrameError):
        packet.parse_reply(reply)


@given(
    st.text(min_size=1, max_size=128).filter(str.isprintable),
    st.integers(0, packet.MAX_SEQUENCE),
    st.booleans(),
)
def test_a_hello_comes_back_as_it_was_built(device, sequence, timing):
    hello = packet.build_hello(device, "t" * 32, sequence, timing=timing)
    assert packet.parse_hello(hello) == Hello(device, "t" * 32, sequence, timing)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"[" * 1000,
        b"\xff",
        b'{"device":""}',
        b'{"device":"a\\n"}',
        b'{"device":"\\ud800"}',
        b'{"device":"a","sequence":-1}',
        b'{"device":"a","sequence":1.5}',
        b'{"device":"a","token":7}',
        b'{"device":"a","ages":[-1]}',
        b'{"device":"a","ages":[1e999]}',
    ],
    ids=lambda body: repr(body[:30]),
)
def test_a_malformed_hello_is_none(body):
    assert packet.parse_hello(packet.build_packet(0, 0, body)) is None


def test_names_travel_with_a_reply_if_they_fit():
    reply = bytes.fromhex("00 07 00 0a f2")
    assert packet.with_names(reply, {10: "cat"}) == b'\6\7\0\x0c{"10":"cat"}\0\x0a\xf2'
    assert packet.with_names(reply, {10: "cat" * 30_000}) is reply


def test_a_name_that_no_server_would_take_is_refused_on_the_device():
    with pytest.raises(UserError, match="printable"):
        packet.build_hello("x" * 129)


@given(st.integers(0, 2**62), st.integers(-128, 127))
def test_a_number_near_the_expected_one_is_unwrapped(expected, offset):
    number = max(0, expected + offset)
    assert packet.unwrap(number & 0xFF, expected) == number
