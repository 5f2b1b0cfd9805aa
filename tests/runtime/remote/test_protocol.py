import os
import struct

import pytest

from tvm_ext.runtime.remote.protocol import GREETING, Link, LinkError


@pytest.fixture
def link():
    """A link that hears itself."""
    ends = os.pipe()
    yield Link(*ends)
    for end in ends:
        os.close(end)


def test_a_message_arrives_after_the_greeting(link):
    link.write(b"Welcome to PYNQ\n" + GREETING)
    link.send({"do": "write"}, b"\0\xff")
    link.await_greeting(1)
    assert link.receive(1) == ({"do": "write"}, b"\0\xff")


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (struct.pack("<II", 2, 1 << 31) + b"{}", "too long"),
        (b"Segmentation fault", "too long"),
        (struct.pack("<II", 2, 0) + b"[]", "not a JSON object"),
        (struct.pack("<II", 2, 0) + b"\xff{", "not a JSON object"),
        (struct.pack("<II", 50000, 0) + b"[" * 50000, "not a JSON object"),
        (struct.pack("<II", 2, 9) + b"{}cut", r"nothing moved for 0\.01 s"),
    ],
    ids=range(6),
)
def test_what_is_no_message_is_refused(link, data, complaint):
    link.write(data)
    with pytest.raises(LinkError, match=complaint):
        link.receive(0.01)


def test_a_peer_that_stops_reading_is_given_up(link):
    with pytest.raises(LinkError, match="nothing moved"):
        link.send({}, bytes(4 << 20), 0.01)
