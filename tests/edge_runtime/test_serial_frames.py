from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.serial_frames import read_packets, serial_frame

AWKWARD = st.sampled_from([0xC0, 0xDB, 0xDC, 0xDD, 0, 0xFF]) | st.integers(0, 255)
PACKETS = st.lists(AWKWARD, min_size=5, max_size=40).map(bytes)


def received(stream, size=7):
    chunks = (stream[i : i + size] for i in range(0, len(stream), size))
    return [packet for packets in read_packets(chunks) for packet in packets]


def test_a_known_frame():
    # 0xCBF43926 is the published check value of CRC-32.
    assert serial_frame(b"123456789") == b"\xc0123456789\x26\x39\xf4\xcb\xc0"


@given(st.lists(PACKETS), st.integers(1, 50))
def test_packets_survive_any_cutting(packets, size):
    assert received(b"".join(map(serial_frame, packets)), size) == packets


@given(st.lists(st.tuples(st.lists(AWKWARD).map(bytes), PACKETS)))
def test_noise_between_frames_costs_no_packet(parts):
    stream = b"".join(noise + serial_frame(packet) for noise, packet in parts)
    assert list(filter(None, received(stream))) == [packet for _, packet in parts]


def test_no_changed_lost_or_added_byte_gets_through_or_harms_a_neighbour():
    before, packet, after = b"first", b"\x12\xc0\xdb\x07\xdc\x00\xdd\xff", b"third"
    frame = serial_frame(packet)
    for at in range(len(frame)):
        for value in range(256):
            byte = bytes([value])
            for middle in (byte, b"", byte + frame[at : at + 1]):
                damaged = frame[:at] + middle + frame[at + 1 :]
                got = filter(None, received(serial_frame(before) + damaged + serial_frame(after)))
                assert [p for p in got if p != packet] == [before, after]


def test_an_idle_or_broken_line_is_not_a_packet():
    for size in range(1, 20):
        assert received(b"\xc0" + bytes(size) + b"\xc0" + b"\xff" * size) == [None, None]


def test_endless_noise_is_dropped_as_it_comes():
    packets = read_packets([*[b"x" * 100_000] * 4, serial_frame(b"after")])
    assert list(packets) == [[], [None], [], [None], [b"after"]]
