"""Experts as a `QuantizedArray`. The values are exact in bf16, so the results are too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, f64, integers
from support.exact_weights import weights
from support.programs import cuda_ops, spec
from support.ragged_calls import weight_gradient

import jaxgemm
from tools.fuzz.oracles.arrays import per_element
from tools.fuzz.oracles.ragged import depth_product, rows_product, value_and_gradients

G, M, K, N = 3, 24, 256, 32
SIZES = np.array([9, 0, 12], np.int32)
LHS, COTANGENT = (np.asarray(integers((M, x), "bfloat16")) for x in (K, N))
FORMS = {
    "int4 groups": {"code_type": "int4", "block": (128, 1)},
    "uint4 with zero points": {"code_type": "uint4", "block": (32, 1), "zero": "uint8"},
    "int8 channels": {"code_type": "int8", "block": (None, 1), "scale": "float32"},
    "int8 by expert": {"code_type": "int8", "block": (None, None)},
    "int8 by tensor": {"code_type": "int8", "block": (None, None, None)},
    "int8 by two experts": {"code_type": "int8", "block": (2, None, 1)},
    "mxfp4": {"code_type": "float4_e2m1fn", "block": (32, 1), "scale": "float8_e8m0fnu"},
    "fp8 blocks": {"code_type": "float8_e4m3fn", "block": (128, 128), "scale": "float32"},
}


@jax.jit
def value_and_input_gradient(lhs, rhs, sizes, cotangent):
    result, backward = jax.vjp(lambda x: jaxgemm.ragged_dot(x, rhs, sizes), lhs)
    return result, *backward(cotangent)


def assert_matches(rhs, values):
    expected = value_and_gradients(LHS, values, SIZES, COTANGENT)[:2]
    assert_all_exact(value_and_input_gradient(LHS, rhs, SIZES, COTANGENT), expected)


def explained(fn, *args, device="H100"):
    return jaxgemm.explain(fn, *args, device=device)


def fp8_pair():
    lhs = weights((M, K), "float8_e4m3fn", (1, 128), scale="float32", seed=1)
    return lhs, weights((G, K, N), **FORMS["fp8 blocks"])


@pytest.mark.parametrize("form", FORMS)
def test_value_and_input_gradient(path, form):
    assert_matches(*weights((G, K, N), **FORMS[form]))


@pytest.mark.parametrize("code_type", ["int4", "int8"])
def test_a_transposed_view(path, code_type):
    rhs, values = weights((G, N, K), code_type, (1, 32))
    assert_matches(rhs.mT, values.swapaxes(1, 2))


@pytest.mark.parametrize("form", ["int4 groups", "int8 channels", "mxfp4"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_codes_are_read_in_place(for_h100, form, is_transposed):
    settings = FORMS[form] | ({"block": FORMS[form]["block"][::-1]} if is_transposed else {})
    rhs, _ = weights((G, K, K), **settings)
    arguments = LHS, rhs.mT if is_transposed else rhs, SIZES, LHS
    assert not explained(value_and_input_gradient, *arguments).dequantizations
    ops = cuda_ops(value_and_input_gradient, *arguments)
    assert ops["jaxgemm_grouped"] == 2
    assert not {"transpose", "convert", "broadcast_in_dim"} & set(ops)


def test_block_fp8_with_fp8_activations(path):
    (lhs, lhs_values), (rhs, values) = fp8_pair()
    result = jaxgemm.ragged_dot(lhs, rhs, SIZES, preferred_element_type="bfloat16")
    assert_exact(result, rows_product(lhs_values, values, SIZES))


def test_a_pair_of_fp8_operands_stays_quantized_on_hopper_alone(native):
    (lhs, _), (rhs, _) = fp8_pair()
    on_hopper = explained(jaxgemm.ragged_dot, lhs, rhs, SIZES)
    assert "fp8" in on_hopper[0].kernel
    assert not on_hopper.dequantizations
    elsewhere = explained(jaxgemm.ragged_dot, lhs, rhs, SIZES, device="A100")
    assert "the A100 has no kernel that scales two 8-bit" in elsewhere.dequantizations[0].reason


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)], ids=str)
def test_vmap_of_a_pair(path, in_axes):
    lhs = weights((2, M, K), "float8_e4m3fn", (1, 128), scale="float32", seed=1)
    rhs = weights((2, G, K, N), **FORMS["fp8 blocks"])
    given = [x if axis == 0 else x[0] for (x, _), axis in zip((lhs, rhs), in_axes, strict=True)]
    result = jax.vmap(lambda *xs: jaxgemm.ragged_dot(*xs, SIZES), in_axes)(*given)
    for i in range(2):
        values = (
            x[i if axis == 0 else 0] for (_, x), axis in zip((lhs, rhs), in_axes, strict=True)
        )
        assert_exact(np.asarray(result)[i], rows_product(*values, SIZES))


def dequantized_cases():
    yield "narrow rows", weights((M, K), "int8", (1, None)), (integers((G, K, N), "bfloat16"),) * 2
    yield "narrow rows", weights((M, K), "int8", (1, None)), weights((G, K, N), "int8", (None, 1))
    yield "act-order", (LHS, LHS), weights((G, K, N), order=True)
    yield "by float32", (LHS.astype(np.float32), LHS), weights((G, K, N))
    rhs, values = weights((K, G, N), "int8", (32, 1, 1))
    yield "do not lie together", (LHS, LHS), (rhs.transpose(1, 0, 2), values.swapaxes(0, 1))


def test_what_no_kernel_reads_is_dequantized_and_explained(native, path):
    for why, (lhs, lhs_values), (rhs, values) in dequantized_cases():
        result = jaxgemm.ragged_dot(lhs, rhs, SIZES, preferred_element_type="float32")
        assert_exact(result, rows_product(lhs_values, values, SIZES))
        explanation = explained(jaxgemm.ragged_dot, lhs, rhs, SIZES)
        assert "_grouped_" in explanation[0].kernel
        assert [why in x.reason for x in explanation.dequantizations] == [True]


def test_an_act_order_that_the_experts_share_permutes_the_rows(native, path):
    plain, values = weights((G, K, N))
    order = np.random.default_rng(0).permutation(K)
    rhs = jaxgemm.QuantizedArray(plain.qvalue, plain.scale, block=plain.block, order=order)
    assert_matches(rhs, values[:, np.argsort(order)])
    assert not explained(jaxgemm.ragged_dot, LHS, rhs, SIZES).dequantizations


def test_codes_in_the_contracting_mode(path):
    lhs, values = weights((M, K), "int4", (8, 1))
    assert_exact(weight_gradient(lhs, COTANGENT, SIZES), depth_product(values, COTANGENT, SIZES))


def scale_gradient(array, d_values):
    """From the gradient of the values that it stands for."""
    index = per_element(
        np.arange(array.scale.size).reshape(array.scale.shape), array.shape, array.block
    )
    return np.bincount(index.ravel(), (d_values * f64(array.qvalue)).ravel()).reshape(
        array.scale.shape
    )


def with_scale(array, scale):
    return jaxgemm.QuantizedArray(array.qvalue, scale, block=array.block)


def test_the_gradient_of_a_scale(path):
    rhs, _ = weights((G, K, N), scale="float32")
    _, backward = jax.vjp(lambda x: jaxgemm.ragged_dot(LHS, with_scale(rhs, x), SIZES), rhs.scale)
    assert_exact(backward(COTANGENT)[0], scale_gradient(rhs, depth_product(LHS, COTANGENT, SIZES)))


def test_the_gradients_of_both_scales_of_a_pair(path):
    (lhs, lhs_values), (rhs, values) = fp8_pair()

    @jax.jit
    def gradients(*scales):
        def product(a, b):
            return jaxgemm.ragged_dot(with_scale(lhs, a), with_scale(rhs, b), SIZES)

        return jax.vjp(product, *scales)[1](COTANGENT.astype(np.float32))

    _, d_lhs, d_rhs = value_and_gradients(lhs_values, values, SIZES, COTANGENT)
    expected = scale_gradient(lhs, d_lhs), scale_gradient(rhs, d_rhs)
    assert_all_exact(gradients(lhs.scale, rhs.scale), expected)


def test_a_scale_that_cannot_hold_a_gradient_raises():
    rhs, _ = weights((G, K, N), **FORMS["mxfp4"])

    def total(scale):
        return jnp.sum(jaxgemm.ragged_dot(LHS, with_scale(rhs, scale), SIZES))

    with pytest.raises(TypeError, match="cannot hold a derivative"):
        jax.eval_shape(jax.grad(total), spec(rhs.scale.shape, rhs.scale.dtype))
