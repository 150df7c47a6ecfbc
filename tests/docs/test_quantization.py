"""The code in docs/quantization.md works as written."""

import contextlib
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import f64
from support.manual import run, snippets
from support.quantized_samples import assert_same_values, values_of

MANUAL = "docs/quantization.md"


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("manual")):
        return types.SimpleNamespace(**run(snippets(MANUAL)))


def assert_near(got, expected, within=0.02):
    np.testing.assert_allclose(f64(got), expected, atol=within * abs(expected).max())


def test_products(manual):
    assert_near(manual.y, f64(manual.x) @ f64(manual.rounded))
    assert_near(manual.y8, f64(manual.x) @ f64(manual.w), within=0.05)


def test_a_whole_model(manual):
    assert (manual.packed["in"].block, manual.packed["out"].block) == ((128, 1, 1), (2, None, 1))
    rounded = manual.packed | {name: manual.packed[name].dequantize() for name in ("in", "out")}
    assert_near(manual.output, f64(manual.model(rounded, manual.x)))


def test_rebuilt_and_restored_arrays_keep_their_values(manual):
    for q in (manual.same, manual.restored):
        assert_same_values(q, values_of(manual.q))


def test_only_the_unquantized_parameters_train(manual):
    up = f64(manual.x @ manual.adapters[0]).T @ (2 * f64(manual.y) / manual.y.size)
    assert_near(manual.adapter_grads[1], up)
    assert_near(manual.grads["adapters"][1], up)
    assert manual.grads["w"] is None


def test_the_straight_through_estimator(manual):
    values, pull_back = jax.vjp(manual.fake_quantize, manual.w)
    assert_near(values, f64(manual.rounded))
    assert (pull_back(jnp.ones_like(values))[0] == 1).all()
