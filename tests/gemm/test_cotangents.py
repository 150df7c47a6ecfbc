"""Derivatives keep the bits that JAX's own keep, whatever the result's type."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from support import assert_exact, f64, integers, normal
from support.exact_weights import ran_mixed_kernels, weights
from support.programs import cuda_ops, spec

import jaxgemm
from jaxgemm import accelerate, explain, gemm, options
from jaxgemm._route.conversion import split

F32, BF16, E4M3 = "float32", "bfloat16", "float8_e4m3fn"
MATMUL = (((1,), (0,)), ((), ()))
SIDE = 64
# Its columns cancel in pairs but for 2^-10, which bf16 rounds away and tf32 keeps.
COTANGENT = np.tile(np.float32([1 + 2**-10, -1]), (SIDE, SIDE // 2))
ONES = np.ones((SIDE, SIDE), jnp.bfloat16)
KEPT = SIDE // 2 * 2**-10


def plain(x, w, precision=None):
    return lax.dot_general(x, w, MATMUL, precision, F32)


def input_gradient(fn):
    return lambda x, *rest: jax.vjp(lambda x: fn(x, *rest), x)[1](COTANGENT)[0]


GRADIENTS = {
    "gemm": input_gradient(lambda x, w, p=None: gemm(x, w, out_dtype=F32, precision=p)),
    "dot_general": input_gradient(lambda x, w, p=None: jaxgemm.dot_general(x, w, MATMUL, p, F32)),
    "grad outside": input_gradient(accelerate(plain)),
    "grad inside": accelerate(input_gradient(plain)),
}


@pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
def test_an_f32_cotangent_keeps_its_bits(path, launched, gradient):
    assert_exact(jax.jit(gradient)(ONES, ONES), KEPT)
    if path == "kernels":
        assert len(launched.names) == 2 and launched.names_match("sm90_*mma_bf16_*")


@pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
def test_the_bf16_preset_asks_for_one_rounded_term(on_kernels, launched, gradient):
    assert_exact(jax.jit(lambda x, w: gradient(x, w, "BF16_BF16_F32"))(ONES, ONES), 0)
    assert len(launched.names) == 1


@pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
def test_quantized_weights_stay_packed_against_an_f32_cotangent(on_kernels, launched, gradient):
    q, values = weights((SIDE, SIDE))
    assert not explain(gradient, ONES, q).dequantizations
    assert_exact(jax.jit(gradient)(ONES, q), f64(COTANGENT) @ values.T)
    assert ran_mixed_kernels(launched)


def test_a_ragged_product_keeps_them(path, launched):
    def experts(x, w):
        return jaxgemm.ragged_dot(x, w, np.int32([40, 24]), preferred_element_type=F32)

    assert_exact(jax.jit(input_gradient(experts))(ONES, np.stack([ONES] * 2)), KEPT)
    assert launched.names_match("sm90_wgmma_bf16_*_grouped_*") == (path == "kernels")


def test_a_convolution_keeps_them(on_xla):
    def pointwise(x, w):
        layout = ("NHWC", "HWIO", "NHWC")
        return jaxgemm.conv_general_dilated(
            x[None, None], w[None, None], (1, 1), "VALID", None, None, layout, 1, 1, None, F32
        )[0, 0]

    assert_exact(jax.jit(input_gradient(pointwise))(ONES, ONES), KEPT)


@pytest.mark.parametrize(("m", "k", "n", "launches"), [(64, 128, 96, 2), (96, 68, 200, 1)])
def test_two_terms_take_the_whole_epilogue(on_kernels, launched, m, k, n, launches):
    x = integers((m, k), F32, bound=300)
    w, c, bias = integers((k, n), BF16), integers((m, n), BF16), integers((n,), F32)
    result = gemm(x, w, c, alpha=jnp.float32(0.5), beta=2, bias=bias, activation="relu")
    assert_exact(result, np.maximum(0.5 * f64(x) @ f64(w) + 2 * f64(c) + f64(bias), 0))
    assert len(launched.names) == launches and launched.names_match("sm90_*mma_bf16_*")


def test_infinities_spread_through_two_terms_as_through_one(on_kernels, launched):
    x, w = np.ones((SIDE, SIDE), F32), np.ones((SIDE, 128), jnp.bfloat16)
    x[0, 0], x[1, 1], x[2], w[2, 0] = np.inf, np.nan, 1.00390625, -np.inf
    with np.errstate(invalid="ignore"):
        assert_exact(gemm(x, w), f64(x) @ f64(w))
    assert launched.names_match("sm90_*mma_bf16_*")


@given(st.lists(st.floats(2.0**-100, np.finfo(F32).max.item(), width=32), min_size=8, max_size=8))
def test_two_terms_hold_16_bits_and_the_sign(values):
    x = np.float32(values) * np.float32([1, -1] * 4)
    high, low = map(f64, jax.jit(split)(x))
    assert (np.abs(high + low - x) <= 2.0**-16 * np.abs(f64(x))).all()
    assert (np.sign(high) == np.sign(x)).all() and (np.sign(low) == np.sign(x)).all()


def test_large_f32_weights_are_not_split(for_h100):
    operands = spec((128, 4096)), spec((4096, 4096), F32)
    assert explain(gemm, *operands)[0].kernel.startswith("sm90_wgmma_tf32_")


def test_a_glob_without_bf16_kernels_widens(for_h100):
    operands = spec((128, 4096), F32), spec((4096, 4096))
    assert cuda_ops(gemm, *operands)["jaxgemm_gemm"] == 2
    with options(kernel="*_tf32_*"):
        assert cuda_ops(gemm, *operands)["jaxgemm_gemm"] == 1


def test_a_cotangent_that_the_program_rounds_takes_one_term(for_h100):
    fn = accelerate(lambda x, w: (x @ w).astype(F32))
    gradient = jax.jit(input_gradient(fn))
    assert cuda_ops(fn, ONES, ONES)["convert"] == 0
    assert cuda_ops(gradient, ONES, ONES)["jaxgemm_gemm"] == 1


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_exact", "silu"])
def test_an_fp8_result_does_not_round_its_activations_argument(path, activation):
    """The first column's argument is -512, which is past e4m3, and the second's is 16."""
    x, w = np.full((2, 32), 4, jnp.bfloat16), np.tile(jnp.bfloat16([-4, 0.125]), (32, 1))

    def fn(x):
        return gemm(x, w, activation=activation, out_dtype=E4M3).astype(F32).sum()

    assert_exact(jax.jit(jax.grad(fn))(x), 0.125)


def test_an_fp8_result_that_underflows_keeps_the_slope_of_relu(path):
    x = np.full((1, 1), 2**-12, jnp.bfloat16)
    fn = jax.grad(lambda x: gemm(x, ONES[:1, :1], activation="relu", out_dtype=E4M3).sum(dtype=F32))
    assert_exact(fn(x), 1)


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("gated", [False, True])
def test_a_cast_after_an_f32_activation_does_not_round_its_derivative(path, dtype, gated):
    x, w = normal((8, 32), dtype), normal((32, 32), dtype, 1) / 4

    def fn(bias, x):
        def product(w):
            return jnp.dot(x, w, precision="highest", preferred_element_type=F32)

        y = jax.nn.silu(product(w)) * product(w[::-1]) if gated else jax.nn.gelu(product(w) + bias)
        return y.astype(BF16).sum(dtype=F32)

    bias = normal((32,), F32)
    ours, theirs = (jax.jit(jax.grad(f, (0, 1)))(bias, x) for f in (accelerate(fn), fn))
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
    differing = np.abs(f64(ours[1]) - f64(theirs[1])) > 1e-5
    assert differing.mean() <= (0.4 if gated and dtype == BF16 else 0.02)  # it has two terms
