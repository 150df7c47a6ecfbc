"""The comparison that the other tests rely on finds small faults, and its truth is float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import f64
from support.accelerated import array

import jaxgemm
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, plain_and_truth

X, W = array(32, 32), array(32, 32, seed=1)


def wide_product(x, w):
    return jnp.dot(x, w, preferred_element_type="float32")


def with_nan(x, w):
    return (x @ w).at[3, 5].set(jnp.nan)


@pytest.mark.parametrize(
    ("faulty", "plain", "message"),
    [
        (with_nan, jnp.matmul, "NaNs"),
        (lambda x, w: (x @ w).at[:, ::2].multiply(1.01), jnp.matmul, "error of"),
        (lambda x, w: lax.reduce_precision(wide_product(x, w), 8, 10), wide_product, "error of"),
        (wide_product, jnp.matmul, "float32"),
    ],
    ids=["a NaN", "1% in even columns", "another rounding", "another type"],
)
def test_a_fault_fails(faulty, plain, message):
    assert_as_accurate_as_plain(plain, plain, X, W)
    with pytest.raises(AssertionError, match=message):
        assert_as_accurate_as_plain(faulty, plain, X, W)


def test_a_nan_that_only_plain_jax_shares_fails():
    def overflows(x):
        return jnp.square(x * 1e30) / jnp.square(x * 1e30)

    with pytest.raises(AssertionError, match="NaNs"):
        assert_as_accurate_as_plain(overflows, overflows, X)


def test_small_results_are_pooled_over_other_draws():
    def right_at_first(x):
        return jnp.where((x == X).all(), x[0], 0)

    with pytest.raises(AssertionError, match="error of"):
        assert_as_accurate_as_plain(right_at_first, lambda x: x[0], X)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: wide_product(x, W).astype("float16"),
        lambda x: lax.reduce_precision(wide_product(x, W), 8, 7),
        lambda x: lax.map(jax.checkpoint(lambda row: row @ W), x),
        lambda x: lax.cond(x[0, 0] < 9, lambda: x @ W, lambda: x),
        lambda x: lax.while_loop(lambda y: (y == x).all(), lambda y: y @ W, x),
        lambda x: jax.vjp(lambda y: jax.nn.relu(y + 99) @ W.T, x)[1](x)[0],
        lambda x: jaxgemm.gemm(x, W),
    ],
    ids=["cast", "reduce_precision", "scan", "cond", "while", "custom rule", "direct call"],
)
def test_the_truth_rounds_nowhere(fn):
    _, truth = plain_and_truth(fn, X)
    np.testing.assert_allclose(truth(X), f64(X) @ f64(W), rtol=0, atol=1e-13)


def test_the_truth_keeps_random_bits_and_narrower_types():
    def fn(x):
        return jax.random.uniform(jax.random.key(0), x.shape), x.astype("float8_e4m3fn")

    for plain, truth in zip(*(run(X) for run in plain_and_truth(fn, X)), strict=True):
        np.testing.assert_array_equal(f64(plain), f64(truth))
