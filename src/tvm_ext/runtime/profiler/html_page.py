"""A profile as one HTML file. Data reaches the page only as JSON, and its scripts show it only as text."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from tvm_ext.runtime.profiler.slices import Slice

_SCRIPTS = ("common.js", "lanes.js", "timeline.js", "roofline.js", "main.js")


def render_page(figures: Mapping[str, Any], slices: Sequence[Slice]) -> str:
    script = "\n".join(_asset(name) for name in _SCRIPTS)
    data = json.dumps({"figures": figures, "slices": _columns(slices)}, separators=(",", ":"))
    return Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),  # So that no name can close the element.
    )


def _columns(slices: Sequence[Slice]) -> dict[str, Any]:
    """A list for each field, with each distinct string stored once."""
    strings: dict[str, int] = {}
    columns: dict[str, Any] = {}
    for position, field in enumerate(Slice._fields):
        values = [piece[position] for piece in slices]
        if Slice.__annotations__[field] is str:
            values = [strings.setdefault(str(value), len(strings)) for value in values]
        columns[field] = values
    return {**columns, "strings": list(strings)}


def _asset(name: str) -> str:
    return (files("tvm_ext.runtime.profiler") / "page" / name).read_text("utf-8")
