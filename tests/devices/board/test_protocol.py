import zlib

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.needs import ROOT
from tinyq.devices.board.protocol import DATA_BYTES, Command, Decoder, Message, Status, encode

messages = st.builds(Message, st.integers(0, 255), st.integers(0, 2**32 - 1), st.binary(max_size=DATA_BYTES))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.binary(max_size=40), messages), max_size=4), st.integers(1, 50))
def test_messages_are_found_among_noise_however_the_stream_is_cut(sent, piece):
    stream, decoder = b"".join(noise + encode(message) for noise, message in sent), Decoder()
    found = [
        message for start in range(0, len(stream), piece) for message in decoder.feed(stream[start : start + piece])
    ]
    assert found == [message for _, message in sent]


def test_no_flipped_bit_gets_through():
    frame = encode(Message(Status.OK, 7, bytes(range(20))))
    for bit in range(8 * len(frame)):
        assert Decoder().feed((int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame))) == []


def test_the_page_has_every_code_and_a_true_example():
    page = (ROOT / "docs/protocol.md").read_text()
    assert all(f"| `{code:02x}` | {code.name} |" in page for code in (*Command, *Status))
    content = bytes.fromhex("05 2a000000 03000000 01000000")
    assert zlib.crc32(content).to_bytes(4, "little").hex(" ") in page
    assert encode(Message(Command.STEP, 42, content[5:])).hex(" ") in page
