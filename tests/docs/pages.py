"""The pages of the manual, and the examples in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_BLOCK = re.compile(r"^(?P<needs><!-- needs: .*? -->\n)?```(?P<kind>\w*)\n(?P<text>.*?)^```$", re.M | re.S)


def name_of(path):
    return str(path.relative_to(ROOT))


def python_blocks(page):
    """Each block's code, at its own line numbers, and whether it can run on an ordinary computer."""
    text = page.read_text()
    for block in _BLOCK.finditer(text):
        if block["kind"] == "python":
            yield "\n" * text.count("\n", 0, block.start("text")) + block["text"], not block["needs"]


def commands(page):
    """The arguments of each `tvm-ext` line in a code block."""
    for block in _BLOCK.finditer(page.read_text()):
        for line in re.findall(
            r"^(?:\$ )?(?:\.venv/bin/)?tvm-ext (.*)", block["text"].replace("\\\n", ""), re.M
        ):
            yield shlex.split(line, comments=True)
