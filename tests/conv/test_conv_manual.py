"""The code in docs/convolution.md works as written."""

import re
from pathlib import Path

from support import assert_exact

MANUAL = Path(__file__).parents[2] / "docs" / "convolution.md"


def test_the_examples(on_xla):
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(snippet, names)
    assert names["y"].shape == (2, 8, 8, 16)
    assert_exact(names["y"][:, :-1, :-1], 3 * 3 * 8)
    assert_exact(names["same_as_dx"], names["dx"])
