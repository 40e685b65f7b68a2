"""Reads the fenced blocks of the README and the manual."""

import re
import textwrap
from collections import namedtuple

from support.command import SOURCE

DOCS = SOURCE / "docs"
PAGES = [SOURCE / "README.md", *sorted(DOCS.rglob("*.md"))]

Block = namedtuple("Block", "language title text")
FENCED = re.compile(r"^( *)```(\S*)(?: title=(\S+))?\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    return [Block(match[2], match[3], textwrap.dedent(match[4])) for match in FENCED.finditer(page.read_text())]


def prose(page):
    return FENCED.sub("", page.read_text())


def save(block, folder):
    path = folder / block.title
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(block.text)
    if block.text.startswith("#!"):
        path.chmod(0o755)
