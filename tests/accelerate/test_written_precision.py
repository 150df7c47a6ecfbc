"""Casts, precisions and constants mean under `accelerate` what they mean without it."""

import jax
import jax.numpy as jnp
import pytest
from jax import nn
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    dequantized,
    fused,
)

from jaxgemm import accelerate, explain, quantize
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain

F32, BF16, F16 = "float32", "bfloat16", "float16"
X, W = array(64, 128), array(128, 64, dtype=F32)


def widened_highest(x, w):
    return jnp.dot(x.astype(F32), w.astype(F32), precision="highest")


WIDE_PRODUCTS = {
    "upcast": lambda x, w: x.astype(F32) @ w,
    "promotion": lambda x, w: x @ w,
    "highest": widened_highest,
    "residual": lambda x, w: (x @ w - (x @ w).astype(BF16)).astype(BF16),
    "gated": lambda x, w: nn.silu(x @ w) * (x @ w),
    "transposed": lambda x, w: w.T @ x.T,
    "ragged": lambda x, w: jax.lax.ragged_dot(x.astype(F32), w[None], jnp.array([64])),
}


@pytest.mark.parametrize("fn", WIDE_PRODUCTS.values(), ids=WIDE_PRODUCTS)
def test_f32_weights_are_not_rounded_to_the_activations_type(fn):
    assert_same_value(fn, X, quantize(W, "int8", block=(32, 1)))


@pytest.mark.parametrize("dtype", [F32, BF16, F16])
@pytest.mark.parametrize("block", [(32, 1), (None, 1)])
def test_an_upcast_at_the_highest_precision_sees_the_dequantized_array(path, dtype, block):
    q = quantize(W.astype(dtype), "int8", block=block)
    assert_same_value(widened_highest, X, q)


def test_the_gradient_through_f32_weights_is_as_accurate():
    assert_same_value_and_gradient(jnp.matmul, X, quantize(W, "int8", block=(32, 1)))


@pytest.mark.parametrize(
    ("fn", "dtype"),
    [
        (lambda x, w: x @ w.astype(BF16), F32),
        (lambda x, w: (x @ w).astype(BF16), F32),
        (lambda x, w: x.astype(F32) @ w.astype(F32), BF16),
        (lambda x, w: jnp.sin(x.astype(F32)) @ w, BF16),
    ],
)
def test_weights_stay_packed_where_that_loses_nothing(fn, dtype):
    q = quantize(W.astype(dtype), "int8", block=(32, 1))
    assert dequantized(accelerate(fn), X, q) == []
    assert_same_value(fn, X, q)


def test_the_highest_precision_keeps_an_upcast_off_the_16_bit_kernels():
    (entry,) = explain(accelerate(widened_highest), X, X.T, device="H100")
    assert "_f32_" in entry.kernel


def test_the_highest_precision_keeps_two_fp8_arrays_off_the_short_accumulator():
    pair = [quantize(x, "float8_e4m3fn", block=(None, None)) for x in (W.T, W)]
    kernels = [
        explain(accelerate(fn), *pair, device="H100")[0].kernel
        for fn in (jnp.matmul, widened_highest)
    ]
    assert ["_fp8_" in kernel for kernel in kernels] == [True, False]


@pytest.mark.parametrize("dtype", [F32, F16])
def test_a_cast_after_a_learned_factor_does_not_round_the_cotangent(dtype):
    def fn(x, w, factor):
        return (jnp.dot(x, w, preferred_element_type=F32) * factor).astype(BF16)

    def pulled_back(fn):
        return lambda *args: jax.vjp(fn, *args)[1](X[:, :64])[:2]

    args = X.astype(dtype), W.astype(dtype), jnp.float32(0.3)
    assert fused(fn, *args) == ["alpha"]
    assert_as_accurate_as_plain(pulled_back(accelerate(fn)), pulled_back(fn), *args)


def gelu(root, cubic=0.044715, half=0.5):
    return lambda z: half * z * (1 + jnp.tanh(root * (z + cubic * z**3)))


# With the types in which each one's constants round to ours.
NEARLY = {
    "slope": (lambda z: z * nn.sigmoid(1.00009 * z), {BF16, F16}),
    "next slope": (lambda z: z * nn.sigmoid((1 + 2**-22) * z), {BF16, F16}),
    "factor": (lambda z: z * (nn.sigmoid(z) * 0.99999), {BF16, F16}),
    "four digits": (gelu(0.7979), {BF16, F16}),
    "six digits": (gelu(0.797885), {BF16, F16}),
    "eight digits": (gelu(0.79788456), {BF16, F16, F32}),
    "computed": (lambda z: gelu(jnp.sqrt(2 / jnp.pi))(z), {BF16, F16, F32}),
    "bf16's": (gelu(0.796875, 0.044677734375), {BF16}),
    "half": (gelu(0.7978845608, half=0.50002), {BF16, F16}),
    "erf": (lambda z: 0.5 * z * (1 + jax.lax.erf(z * 0.7071)), {BF16, F16}),
    "erf's computed": (lambda z: z * (1 + jax.lax.erf(z / jnp.sqrt(2.0))) / 2, {BF16, F16, F32}),
}


@pytest.mark.parametrize(("activation", "types"), NEARLY.values(), ids=NEARLY)
def test_a_constant_may_differ_only_by_its_types_rounding(activation, types):
    def is_folded(dtype, x):
        (found,) = fused(lambda x: activation((x @ x.T).astype(dtype)), x)
        return "gelu" in found or "silu" in found

    assert {x for x in (BF16, F16, F32) if is_folded(x, X.astype(x))} == types
    assert is_folded(F32, X) == (F32 in types)
