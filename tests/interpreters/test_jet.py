"""`jet` gives the plain function's Taylor series, with the products still ours."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.jet import jet
from jax.sharding import AxisType
from support.accelerated import run
from support.meshes import cpu_mesh, put

import jaxgemm
from jaxgemm import accelerate, explain, gemm

ORDER = 3
NHWC = ("NHWC", "HWIO", "NHWC")
ACTIVATIONS = {
    "relu": lambda x: jnp.where(x > 0, x, 0),  # JAX's jet fails on a custom_jvp
    "gelu": jax.nn.gelu,
    "gelu_exact": lambda x: jax.nn.gelu(x, approximate=False),
    "silu": jax.nn.silu,
}


def array(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32) / 3)


X, W, UP = array(6, 32), array(32, 16, seed=1), array(32, 16, seed=2)
C, BIAS = array(6, 16, seed=3), array(16, seed=4)


def expansion(fn):
    """Every argument moves, with a different coefficient at each order."""

    def of(*args):
        series = [
            [array(*x.shape, seed=10 * index + order) for order in range(1, ORDER + 1)]
            for index, x in enumerate(args, 1)
        ]
        return jet(fn, args, series)

    return of


def assert_same_series(ours, plain, *args):
    results = run(lambda *args: (expansion(ours)(*args), expansion(plain)(*args)), *args)
    for got, expected in zip(*map(jax.tree.leaves, results), strict=True):
        assert got.dtype == expected.dtype and np.abs(expected).max() > 0
        np.testing.assert_allclose(got, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_part_of_the_epilogue_moves(name):
    def plain(x, w, c, bias, alpha, beta):
        return ACTIVATIONS[name](alpha * (x @ w) + beta * c + bias)

    def ours(x, w, c, bias, alpha, beta):
        return gemm(x, w, c, alpha=alpha, beta=beta, bias=bias, activation=name)

    assert_same_series(ours, plain, X, W, C, BIAS, jnp.float32(0.7), jnp.float32(0))


def test_an_unread_c_reaches_no_term():
    _, terms = expansion(lambda beta: gemm(X, W, C * jnp.nan, beta=beta))(jnp.float32(0))
    assert np.isfinite(terms).all()


def swiglu(x, w, up):
    return jax.nn.silu(x @ w) * (x @ up)


def convolve(conv):
    return lambda x, w: conv(x, w, (1, 1), "SAME", dimension_numbers=NHWC)


def test_a_gated_product():
    assert_same_series(jaxgemm.gated_gemm, swiglu, X, W, UP)


def test_a_convolution():
    args = array(1, 4, 4, 8), array(3, 3, 8, 8)
    plain = convolve(lax.conv_general_dilated)
    assert_same_series(convolve(jaxgemm.conv_general_dilated), plain, *args)
    assert_same_series(accelerate(plain), plain, *args)


def test_a_ragged_product():
    def ours(x, w):
        return jaxgemm.ragged_dot(x, w, jnp.array([2, 4]))

    def plain(x, w):
        return jnp.concatenate([x[:2] @ w[0], x[2:] @ w[1]])

    assert_same_series(ours, plain, X, jnp.stack([W, UP]))


def test_rows_that_accelerate_moves():
    def plain(x, w):
        return (x @ w[0])[jnp.repeat(jnp.arange(len(x)), 2)[::-1]]

    def ours(x, w):
        rows = x[lax.div(jnp.argsort(-jnp.arange(2 * len(x))), 2)]
        return jaxgemm.ragged_dot(rows, w, jnp.array([len(rows)]))

    assert_same_series(accelerate(ours), plain, X, W[None])


@pytest.mark.parametrize(
    "fn",
    [
        swiglu,
        lambda x, w, up: (x @ w, x @ up),
        lambda x, w, up: jax.nn.gelu(up[0, 0] * (x @ w) - up[1]),
        jax.jit(lambda x, w, up: jax.vmap(lambda row: jnp.tanh(w.T @ row) @ up.T)(x)),
    ],
    ids=["gate", "siblings", "epilogue", "nested"],
)
def test_an_accelerated_function(fn):
    with jaxgemm.options(kernel="*"):
        assert_same_series(accelerate(fn), fn, X, W, UP)


@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_the_series_of_a_gradient(name):
    def loss(x, w, bias):
        return ACTIVATIONS[name](x @ w + bias).sum()

    def ours(x, w, bias):
        return gemm(x, w, bias=bias, activation=name).sum()

    assert_same_series(jax.grad(ours), jax.grad(loss), X, W, BIAS)


@pytest.mark.parametrize("codes", ["int4", "uint8", "float8_e4m3fn"])
def test_quantized_weights(codes):
    q = jaxgemm.quantize(W, codes, block=(32, 1))
    dense = q.dequantize()
    assert_same_series(lambda x: accelerate(swiglu)(x, q, q), lambda x: swiglu(x, dense, dense), X)


def test_scales_that_move_and_a_dequantized_array():
    q = jaxgemm.quantize(W, "int8", block=(32, 1))

    def scaled(scale):
        return jaxgemm.QuantizedArray(q.qvalue, scale, block=(32, 1))

    def plain(x, scale):
        return x @ (q.qvalue * scale)

    assert_same_series(lambda x, scale: gemm(x, scaled(scale)), plain, X, q.scale)
    assert_same_series(lambda x, scale: x @ scaled(scale).dequantize(), plain, X, q.scale)
    (found,) = explain(expansion(lambda x: gemm(x, q)), X).dequantizations[:1]
    assert "jet" in found.reason


def test_two_8_bit_operands_with_a_bias_that_moves():
    x, w = (jaxgemm.quantize(x, "float8_e4m3fn", block=(None, None)) for x in (X, W))
    product = x.dequantize() @ w.dequantize()
    ours = jax.jit(lambda x, w, bias: gemm(x, w, bias=bias, activation="silu"))
    assert_same_series(lambda b: ours(x, w, b), lambda b: jax.nn.silu(product + b), BIAS)


@pytest.mark.parametrize("name", ["relu", "gelu"])
def test_rows_that_are_split_over_an_explicit_axis(name):
    def layer(x):
        return gemm(x, W, bias=BIAS, activation=name)

    def series(x):
        return jet(layer, (x,), ((x, x),))[1]

    with jax.set_mesh(mesh := cpu_mesh([AxisType.Explicit], x=2)):
        sharded = run(series, put(mesh, X, "x"))
    np.testing.assert_allclose(sharded, run(series, X), atol=1e-5)


def test_each_term_is_on_the_kernels():
    def second_order(x, w):
        return jet(accelerate(lambda x: jax.nn.gelu(x @ w)), (x,), ((x, x),))

    square = jax.ShapeDtypeStruct((512, 512), jnp.bfloat16)
    entries = explain(second_order, square, square, device="H100")
    assert [entry.kernel[:5] for entry in entries] == ["sm90_"] * 6  # as many as JAX's rule has
