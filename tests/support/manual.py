"""Reads and runs the code in the README and in docs/."""

import re
from pathlib import Path

import jaxgemm

ROOT = Path(__file__).parents[2]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def is_signature(block):
    return block.partition("(")[0] in jaxgemm.__all__


def snippets(page):
    return [block for block in blocks(page) if not is_signature(block)]


def run(code):
    """Runs snippets one after another, and returns the names that they define."""
    names = {}
    for snippet in code:
        exec(snippet, names)
    return names
