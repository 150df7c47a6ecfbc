"""The code in docs/accelerate.md works as written."""

import jax.numpy as jnp
import pytest
from support import manual

from tools.fuzz.oracles.bound import assert_result_as_accurate_as_plain

MANUAL = "docs/accelerate.md"

pytestmark = pytest.mark.usefixtures("native", "on_xla")


def test_the_examples(capsys):
    names = manual.run(x for x in manual.snippets(MANUAL) if "nnx" not in x)
    printed = capsys.readouterr().out
    assert "silu, gate, saved" in printed and "x i4[8192,8192]" in printed
    expected = float(names["loss"](names["weights"], names["x"]))
    assert float(names["value"]) == pytest.approx(expected, rel=0.01)
    assert float(names["packed_value"]) == pytest.approx(expected, rel=0.1)


def test_the_nnx_examples():
    pytest.importorskip("flax.nnx", reason="NNX lags this jax", exc_type=ImportError)
    imports = "import jax, jax.numpy as jnp, jaxgemm"
    names = manual.run([imports, *(x for x in manual.snippets(MANUAL) if "nnx" in x)])
    x = jnp.ones((8, 256), jnp.bfloat16)
    got = [names["forward"](names["state"], x)[0], names["layer"](x)]
    assert_result_as_accurate_as_plain(got, lambda model, x: [model(x)] * 2, names["model"], x)
