"""The code in docs/accelerate.md works as written."""

import re
from pathlib import Path

import pytest
from support.accelerated import assert_close

MANUAL = Path(__file__).parents[2] / "docs" / "accelerate.md"


def test_the_examples(capsys):
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(snippet, names)
    assert "silu, gate, saved" in capsys.readouterr().out
    expected = float(names["loss"](names["weights"], names["x"]))
    assert float(names["value"]) == pytest.approx(expected, rel=0.01)
    assert float(names["packed_value"]) == pytest.approx(expected, rel=0.1)
    assert_close(
        names["y"], names["experts"](names["x"], names["stack"].dequantize(), names["sizes"])
    )
    assert sorted(x.kernel.endswith("_dgrad_align8") for x in names["routes"]) == [False, True]
