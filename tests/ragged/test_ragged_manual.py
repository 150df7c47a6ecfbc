"""The code in docs/ragged.md works as written."""

import re
from pathlib import Path

import numpy as np
from support import assert_exact, f64
from support.meshes import EXPLICIT, cpu_mesh

MANUAL = Path(__file__).parents[2] / "docs" / "ragged.md"


def test_the_examples(on_xla, monkeypatch):
    # A machine with one GPU has no second device of its default kind.
    monkeypatch.setattr("jax.make_mesh", lambda sizes, names: cpu_mesh([EXPLICIT], experts=2))
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(snippet, names)
    for name in ("y", "same"):
        assert_exact(names[name], 256)
    for name in ("y4", "y8"):
        np.testing.assert_allclose(f64(names[name]), 256, rtol=0.01)
    assert_exact(names["dw32"][:, 0, 0], 256 * f64(names["sizes"]))
