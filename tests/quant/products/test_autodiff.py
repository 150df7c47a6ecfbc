"""Derivatives of products with a narrow operand."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.exact_weights import ran_mixed_kernels, small_codes, weights

from jaxgemm import QuantizedArray, gemm
from tools.fuzz.oracles.arrays import per_element


def value_and_pullback(fn):
    def apply(arguments, cotangent):
        value, pullback = jax.vjp(fn, *arguments)
        return value, pullback(cotangent)

    return apply


@pytest.mark.parametrize(
    ("wide", "out_dtype", "settings"),
    [
        ("float16", "float16", {"zero": "int8"}),
        ("bfloat16", "float32", {"block": (None, 1)}),
        ("bfloat16", "float32", {"order": True}),
        ("float16", "float16", {"code_type": "float8_e4m3fn", "block": (32, 32)}),
    ],
    ids=str,
)
@pytest.mark.parametrize("side", ["a", "b"])
def test_every_backward_product_is_a_mixed_one(path, launched, side, wide, out_dtype, settings):
    q, w = weights((72, 40), **settings)
    x, c = integers((2, 3, 72), wide, bound=1), integers((40,), "float32")
    arguments, cotangent = (x, c, np.float32(2)), integers((2, 3, 40), out_dtype, bound=1)

    def ours(x, c, alpha):
        product = functools.partial(gemm, alpha=alpha, out_dtype=out_dtype)
        return product(x, q, c) if side == "b" else product(q.T, x.mT, c[:, None]).mT

    results = jax.jit(value_and_pullback(ours))(arguments, cotangent)
    formula = value_and_pullback(lambda x, c, alpha: alpha * x @ w + c)
    assert_all_exact(results, in_float64(formula, arguments, cotangent))
    assert ran_mixed_kernels(launched) == (path == "kernels")


def test_a_raw_operand_stays_narrow_in_the_backward_product(on_kernels, launched):
    w, x = small_codes((64, 24), "int4"), integers((4, 64), "bfloat16")
    gradient = jax.jit(jax.grad(lambda x, w: gemm(x, w, out_dtype="float32").sum()))(x, w)
    assert_exact(gradient, np.ones((4, 24)) @ f64(w).T)
    assert ran_mixed_kernels(launched)


def test_an_f32_cotangent_of_f16_operands_keeps_its_range(path):
    (q, w), x = weights((64, 8)), integers((4, 64), "float16")
    loss = lambda x: (gemm(x, q, alpha=2.0**-20, out_dtype="float32") * 2.0**20).sum()  # noqa: E731
    assert_exact(jax.jit(jax.grad(loss))(x), np.ones((4, 8)) @ w.T)


def test_forward_mode_and_second_derivatives(path, launched):
    (q, w), x = weights((32, 8), zero="int8"), integers((32,), "float16", bound=1)

    def derivatives(product, x):
        square = lambda x: (product(x) ** 2).sum()  # noqa: E731
        return jax.jacfwd(product)(x), jax.hessian(square)(x), jax.jacrev(jax.grad(square))(x)

    results = jax.jit(lambda x: derivatives(lambda x: gemm(x, q), x))(x)
    assert_all_exact(results, (w.T, 2 * w @ w.T, 2 * w @ w.T))
    assert ran_mixed_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.checkpoint], ids=["plain", "remat"])
@pytest.mark.parametrize("frozen", [True, False])
def test_the_backward_pass_keeps_no_dequantized_copy(wrap, frozen):
    (q, _), x = weights((256, 128), zero="int8", order=True), integers((2, 256), "bfloat16")
    layer = wrap(lambda x, q: gemm(x, jax.lax.stop_gradient(q) if frozen else q))
    residuals = jax.eval_shape(lambda x, q: jax.vjp(layer, x, q)[1], x, q)
    largest = max(x.size * x.dtype.itemsize for x in jax.tree.leaves(residuals))
    assert largest == 256 * 128 // 2


@pytest.mark.parametrize(
    ("wide", "block"), [("float16", (32, 1)), ("bfloat16", (None, 1)), ("float32", (32, 16))]
)
def test_a_scale_and_a_zero_point_get_their_true_derivatives(path, wide, block):
    codes, x = small_codes((40, 24), "int4"), integers((3, 40), wide, bound=1)
    counts = (2 if block[0] else 1, -(-24 // block[1]))
    arguments = x, 2.0 ** integers(counts, "f4", bound=1), integers(counts, "f4", 1, bound=1)
    cotangent = integers((3, 24), wide, bound=1)

    def ours(x, scale, zero):
        return gemm(x, QuantizedArray(codes, scale, zero, block=block), alpha=2)

    def formula(x, scale, zero):
        scale, zero = (per_element(x, codes.shape, block) for x in (scale, zero))
        return 2 * x @ ((f64(codes) - zero) * scale)

    def derivatives(fn, arguments, cotangent):
        forward = jax.jvp(
            lambda scale: fn(arguments[0], scale, arguments[2]), *[arguments[1:2]] * 2
        )
        return value_and_pullback(fn)(arguments, cotangent), forward

    expected = in_float64(functools.partial(derivatives, formula), arguments, cotangent)
    assert_all_exact(jax.jit(functools.partial(derivatives, ours))(arguments, cotangent), expected)


def test_the_gradient_of_a_scale_may_pass_the_range_of_f16(path, launched):
    def loss(scale):
        q = QuantizedArray(np.ones((64, 8), jnp.int4), scale, block=(32, 1))
        return gemm(np.full((128, 64), 1024, "f2"), q).sum().astype("float32")

    assert_exact(jax.jit(jax.grad(loss))(np.full((2, 8), 2.0**-12, "f4")), 128 * 1024 * 32)
    assert len(launched.names) == (path == "kernels")


def test_fp8_codes_get_their_gradient(path):
    (q, _), x = weights((64, 8), "float8_e5m2"), np.ones((2, 64), jnp.bfloat16)
    gradient = jax.jit(jax.grad(lambda q: gemm(x, q).sum()))(q)
    assert_exact(gradient.qvalue, 2 * per_element(f64(q.scale), q.shape, (32, 1)))


def test_a_mixed_derivative_of_the_scale_and_the_wide_operand(path):
    codes, x = small_codes((64, 2), "int4"), integers((64,), "bfloat16")

    def total(x, scale):
        return gemm(x, QuantizedArray(codes, scale, block=(None, 1))).sum()

    second = jax.jit(jax.jacrev(jax.grad(total), 1))(x, np.ones((1, 2), "f4"))
    assert_exact(second, f64(codes)[:, None])


def test_a_scale_that_cannot_hold_a_derivative_must_be_frozen():
    (q, w), x = weights((64, 8), "float4_e2m1fn", scale="float8_e8m0fnu"), np.ones(64, "f2")
    with pytest.raises(TypeError, match=r"float8_e8m0fnu.*stop_gradient"):
        jax.vjp(gemm, x, q)
    _, pullback = jax.vjp(lambda x, q: gemm(x, jax.lax.stop_gradient(q)), x, q)
    assert_exact(pullback(np.ones(8, "f2"))[0], w.sum(1))


def test_a_linear_transpose_is_for_the_wide_operand_alone():
    (q, w), x, cotangent = weights((64, 8), "int8"), np.ones(64, "f2"), np.ones(8, "f2")
    assert_exact(jax.linear_transpose(lambda x: gemm(x, q), x)(cotangent)[0], w.sum(1))
    scaled = lambda scale: gemm(x, QuantizedArray(q.qvalue, scale, block=q.block))  # noqa: E731
    with pytest.raises(NotImplementedError, match=r"respect to scale.*jax\.vjp"):
        jax.linear_transpose(scaled, q.scale)(cotangent)
