"""`scale=`, "tanh" and "sigmoid" run inside each family's kernel, directly and when folded."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from support import assert_exact
from support.accelerated import array, assert_same_value_and_gradient, int4
from support.fused import ACTIVATIONS

from jaxgemm import accelerate, explain, gated_gemm, gemm, quantize
from tools.fuzz.oracles.bound import assert_result_as_accurate_as_plain

pytestmark = pytest.mark.gpu

M, N, K = 392, 640, 256
SIZES = np.array([130, 0, 201, 40], np.int32)  # which leave rows in no group
each_activation = pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
each_vector = pytest.mark.parametrize("vector", [(N,), (M, 1)], ids=["columns", "rows"])


def small(*shape, seed=0, dtype="bfloat16"):
    return array(*shape, seed=seed, dtype=dtype) / 4


def in_fp8(x, block):
    return quantize(x, "float8_e4m3fn", block=block)


OPERANDS = {
    "sm90_wgmma_bf16_*": lambda: (small(M, K), array(K, N, seed=1)),
    "sm90_*_packed_*": lambda: (small(M, K), int4(K, N, block=(128, 1))),
    "sm90_*_tf32_*": lambda: (small(M, K, dtype="float32"), array(K, N, dtype="float32")),
}


def check_one_launch(launched, ours, plain, args, kernel, fused):
    (entry,) = explain(ours, *args)
    assert (entry.fused, "XLA" in entry.reason) == (fused, False), entry
    launched.clear()
    result = jax.jit(ours)(*args)
    assert len(launched.names) == 1 and launched.names_match(kernel), launched.names
    assert_result_as_accurate_as_plain(result, plain, *args)


@each_vector
@each_activation
@pytest.mark.parametrize("kernel", OPERANDS)
def test_gemm_and_accelerate(launched, kernel, activation, vector):
    def plain(a, b, scale, bias):
        return ACTIVATIONS[activation]((a @ b) * scale + bias)

    def ours(a, b, scale, bias):
        return gemm(a, b, scale=scale, bias=bias, activation=activation)

    a, b = OPERANDS[kernel]()
    args = a, b, array(*vector, seed=2, dtype=a.dtype), array(N, seed=3, dtype=a.dtype)
    for fn in (ours, accelerate(plain)):
        check_one_launch(launched, fn, plain, args, kernel, ("scale", "bias", activation))


@each_vector
def test_a_pair_of_fp8_operands(launched, vector):
    def plain(a, b, scale):
        return jnp.tanh((a @ b.T) * scale)

    def ours(a, b, scale):
        return gemm(a, b, scale=scale, activation="tanh", transpose_b=True)

    a, b = in_fp8(small(M, K), (1, 128)), in_fp8(array(N, K, seed=1), (128, 128))
    args = a, b, array(*vector, seed=2)
    check_one_launch(launched, ours, plain, args, "sm90_*_fp8_*", ("scale", "tanh"))


@each_activation
def test_a_gate(launched, activation):
    def plain(x, w, up):
        return ACTIVATIONS[activation](x @ w) * (x @ up)

    args = small(M, K), array(K, N, seed=1), array(K, N, seed=2)
    ours = functools.partial(gated_gemm, activation=activation)
    check_one_launch(launched, ours, plain, args, "sm90_wgmma_bf16_*", (activation, "gate"))


@each_vector
@each_activation
@pytest.mark.parametrize("is_quantized", [False, True])
def test_after_a_ragged_product(launched, is_quantized, activation, vector):
    def plain(x, w, scale):
        return ACTIVATIONS[activation](lax.ragged_dot(x, w, SIZES) * scale)

    w = int4(4, K, N, block=(1, 128, 1)) if is_quantized else array(4, K, N, seed=1)
    args = small(M, K), w, array(*vector, seed=2)
    fused = ("scale", activation)
    check_one_launch(launched, accelerate(plain), plain, args, "sm90_*_grouped_*", fused)


def test_rows_in_no_group_hold_the_activation_of_zero():
    def fn(x, w):
        return nn.sigmoid(lax.ragged_dot(x, w, SIZES))

    result = jax.jit(accelerate(fn))(small(M, K), array(4, K, N))
    assert_exact(result[SIZES.sum() :], np.full((M - SIZES.sum(), N), 0.5))


@each_vector
@pytest.mark.parametrize("is_ragged", [False, True])
def test_gradients(launched, is_ragged, vector):
    def fn(x, w, scale):
        return jnp.tanh((lax.ragged_dot(x, w, SIZES) if is_ragged else x @ w) * scale)

    w = array(4, K, N, seed=1) if is_ragged else array(K, N, seed=1)
    assert_same_value_and_gradient(fn, small(M, K), w, array(*vector, seed=2))
    assert launched.names_match("sm90_*_grouped_*" if is_ragged else "sm90_wgmma_bf16_*")
