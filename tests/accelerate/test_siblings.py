"""Short products with an operand in common share one call, and mean what they did apart."""

import functools

import jax
import jax.numpy as jnp
import pytest
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    int4,
    run,
)
from support.programs import cuda_ops, spec

from jaxgemm import accelerate, explain, options
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, assert_result_as_accurate_as_plain


def projections(x, *weights):
    return [jnp.tanh(x @ w) for w in weights]


def calls(fn, *args):
    return cuda_ops(fn, *args)["jaxgemm_gemm"]


def operands():
    return array(4, 64), *(array(64, n, seed=n) for n in (48, 16, 24))


def test_each_sibling_gets_its_own_weights_and_epilogue(path, launched):
    def layer(x, q, k, bias, gate, up):
        return x @ q, jax.nn.gelu(x @ k + bias), jax.nn.silu(x @ gate) * (x @ up)

    args = array(4, 64), int4(64, 48), array(64, 16), array(16), array(64, 8), array(64, 8, seed=1)
    assert calls(accelerate(layer), *args) == 1
    assert_result_as_accurate_as_plain(run(accelerate(layer), *args), layer, *args)
    assert len(launched.names) == (3 if path == "kernels" else 0)
    assert_same_value_and_gradient(layer, *args)


def test_explain_gives_each_its_share():
    x, weights = spec((8, 4096)), [spec((4096, n)) for n in (4096, 2048, 2048)]
    entries = explain(accelerate(projections), x, *weights, device="H100")
    shares = [entry.reason.split("beside its siblings, on ")[1][:3] for entry in entries]
    assert shares == ["50%", "25%", "25%"]


@pytest.mark.parametrize(
    ("rows", "widths", "expected"),
    [(8, [512] * 3, 1), (8, [512] * 6, 2), (8192, [4096] * 3, 3), (8, [131072] * 2, 2)],
    ids=["short", "more than a call holds", "many rows", "large weights"],
)
def test_only_short_products_share_a_call(rows, widths, expected):
    weights = [spec((4096, n)) for n in widths]
    assert calls(accelerate(projections), spec((rows, 4096)), *weights) == expected


def test_a_product_never_runs_beside_one_that_it_needs():
    def chained(x, w):
        return x @ jnp.tanh(x.T @ (x @ w))

    args = array(16, 16), array(16, 16, seed=1)
    assert calls(accelerate(chained), *args) == 3
    assert_same_value(chained, *args)


def test_batch_invariance_keeps_them_apart():
    with options(batch_invariant=True):
        assert calls(accelerate(projections), *operands()) == 3


def test_an_unused_sibling_is_dropped():
    def first_two(*args):
        return accelerate(projections)(*args)[:2]

    text = jax.jit(first_two).trace(*operands()).lower(lowering_platforms=("cuda",)).as_text()
    assert "product1" in text and "product2" not in text


def test_vmap_over_one_weight(path):
    x, first, *rest = operands()
    mapped = functools.partial(jax.vmap, in_axes=(None, 0, None, None))
    args = x, jnp.stack([first, -first]), *rest
    assert_as_accurate_as_plain(mapped(accelerate(projections)), mapped(projections), *args)


def test_transposing_siblings_of_which_one_is_constant():
    x, v, w = array(4, 64), array(64, 16), array(64, 16, seed=1)

    def linear(w):
        return (x @ v) * (x @ w)

    assert calls(accelerate(linear), w) == 1
    ours, plain = (jax.linear_transpose(f, w) for f in (accelerate(linear), linear))
    assert_as_accurate_as_plain(ours, plain, array(4, 16))
