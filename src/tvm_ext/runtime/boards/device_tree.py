"""The device-tree overlay that makes Linux program an FPGA, in the flattened form that the kernel reads."""

import struct
from collections.abc import Mapping

Node = Mapping[str, "str | Node"]

_MAGIC, _VERSION, _OLDEST_COMPATIBLE = 0xD00DFEED, 17, 16
_BEGIN_NODE, _END_NODE, _PROPERTY, _END = 1, 2, 3, 9
_HEADER = struct.Struct(">10I")
_NO_RESERVATIONS = bytes(16)


def programming_overlay(region: str, firmware: str) -> bytes:
    """Load `firmware`, a file in /lib/firmware, into the FPGA region at this device-tree path."""
    names = bytearray()
    tree: Node = {"fragment@0": {"target-path": region, "__overlay__": {"firmware-name": firmware}}}
    nodes = _flatten("", tree, names) + _words(_END)
    nodes_at = _HEADER.size + len(_NO_RESERVATIONS)
    names_at = nodes_at + len(nodes)
    offsets = (names_at + len(names), nodes_at, names_at, _HEADER.size)
    header = _HEADER.pack(_MAGIC, *offsets, _VERSION, _OLDEST_COMPATIBLE, 0, len(names), len(nodes))
    return header + _NO_RESERVATIONS + nodes + names


def _flatten(name: str, node: Node, names: bytearray) -> bytes:
    """Property names are appended to `names`, and referred to by their offsets there."""
    flat = _words(_BEGIN_NODE) + _text(name)
    for key, value in node.items():
        if isinstance(value, str):
            flat += _words(_PROPERTY, len(value) + 1, len(names)) + _text(value)
            names += key.encode("ascii") + b"\0"
        else:
            flat += _flatten(key, value, names)
    return flat + _words(_END_NODE)


def _words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def _text(text: str) -> bytes:
    return text.encode("ascii") + bytes(4 - len(text) % 4)
