"""`gated_gemm`: values, types, quantized weights and vmap. With ReLU, whole numbers are exact."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, f64, in_float64, integers, normal
from support.exact_weights import ran_mixed_kernels, weights
from support.fused import ACTIVATIONS, assert_all_close, plain_gated, with_pullback
from support.kernel_table import TENSOR_CORES

import jaxgemm
from jaxgemm import gated_gemm

reglu = functools.partial(gated_gemm, activation="relu")
plain_reglu = plain_gated("relu")


def arguments_of(x_shape, w_shape, dtype="bfloat16", bound=3):
    shapes = x_shape, w_shape, w_shape
    return [integers(shape, dtype, seed, bound) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [
        ((24, 264), (264, 40)),
        ((13,), (13, 7)),
        ((5, 16), (16,)),
        ((2, 1, 5, 16), (3, 16, 8)),
        ((3, 5, 16), (1, 16, 1)),
    ],
    ids=str,
)
def test_it_broadcasts_as_gemm_does_in_one_launch(path, launched, x_shape, w_shape):
    arguments = arguments_of(x_shape, w_shape)
    result = reglu(*arguments)
    assert result.dtype == "bfloat16"
    assert len(launched.names) == launched.names_match(TENSOR_CORES) == (path == "kernels")
    assert_exact(result, in_float64(plain_reglu, *arguments))


@pytest.mark.parametrize("sizes", [(0, 8, 8), (4, 0, 8), (4, 8, 0)], ids=str)
def test_an_empty_product(path, sizes):
    m, k, n = sizes
    assert_exact(gated_gemm(*arguments_of((m, k), (k, n))), np.zeros((m, n)))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_value_and_gradients_are_five_launches(path, launched, activation):
    shapes = (2, 12, 24), (24, 40), (24, 40), (2, 12, 40)
    *arguments, cotangent = (normal(x, "float16", seed) / 2 for seed, x in enumerate(shapes))
    ours = functools.partial(gated_gemm, activation=activation)
    results = jax.jit(with_pullback(ours))(arguments, cotangent)
    assert len(launched.names) == (5 if path == "kernels" else 0)
    assert launched.names_match(TENSOR_CORES) == (path == "kernels")
    expected = in_float64(with_pullback(plain_gated(activation)), arguments, cotangent)
    assert_all_close(results[0], expected[0], roundings=1.01)
    assert_all_close(results[1], expected[1])


def test_f32_runs_on_xla_and_silu_is_the_default(path):
    arguments = arguments_of((5, 16), (16, 8), "float32")
    assert_all_close(gated_gemm(*arguments), in_float64(plain_gated("silu"), *arguments))


@pytest.mark.parametrize(
    "encoding",
    [
        {"code_type": "uint4", "zero": "uint8"},
        {"code_type": "int8", "block": (None, 1), "scale": "float32"},
        {"code_type": "float4_e2m1fn", "scale": "float8_e8m0fnu"},
        {"code_type": "int4", "block": (16, 1)},  # which XLA dequantizes
    ],
    ids=lambda encoding: encoding["code_type"],
)
def test_quantized_weights_round_the_gate_and_stay_packed(path, launched, encoding):
    (gate, gate_values), (up, up_values) = (weights((64, 48), **encoding, seed=x) for x in (0, 1))
    x, cotangent = integers((8, 64), "bfloat16", bound=40), integers((8, 48), "bfloat16")
    result, (gradient,) = jax.jit(with_pullback(lambda x: reglu(x, gate, up)))([x], cotangent)
    if encoding["code_type"] != "int4":
        assert len(launched.names) == 3 * ran_mixed_kernels(launched) == 3 * (path == "kernels")
    activated = np.maximum(f64(x) @ gate_values, 0)
    assert_exact(result, f64(activated.astype(jnp.bfloat16)) * (f64(x) @ up_values))
    plain = with_pullback(lambda x: plain_reglu(x, gate_values, up_values))
    assert_all_close(gradient, in_float64(plain, [x], cotangent)[1][0])


def test_scales_get_their_gradients(path):
    (gate, _), (up, _) = (weights((64, 16), scale="float32", seed=x) for x in (0, 1))
    x = integers((8, 64), "bfloat16", bound=1)

    def gradient(fn):
        def loss(*scales):
            pairs = zip((gate, up), scales, strict=True)
            rebuilt = (jaxgemm.QuantizedArray(q.qvalue, s, block=q.block) for q, s in pairs)
            return fn(*rebuilt).astype("float32").sum()

        return jax.jit(jax.grad(loss, (0, 1)))(gate.scale, up.scale)

    expected = gradient(lambda gate, up: plain_reglu(x, gate.dequantize(), up.dequantize()))
    assert_all_close(gradient(functools.partial(reglu, x)), jax.tree.map(f64, expected), 3, x.dtype)


def unlike_weights(difference):
    options = {
        "type": {"code_type": "int8"},
        "layout": {"block": (1, 32)},
        "blocks": {"block": (64, 1)},
        "zero points": {"zero": "int8"},
        "scales' type": {"scale": "float32"},
        "act-order": {"order": True},
    }
    if difference == "being quantized":
        dense = integers((128, 32), "float16")
        return dense, f64(dense)
    return weights((128, 32), **options[difference], seed=1)


@pytest.mark.parametrize(
    "difference",
    ["being quantized", "type", "layout", "blocks", "zero points", "scales' type", "act-order"],
)
def test_weights_that_differ_are_two_products_on_the_kernels(on_kernels, launched, difference):
    (gate, gate_values), (up, up_values) = weights((128, 32)), unlike_weights(difference)
    x, cotangent = integers((8, 128), "float16", bound=1), integers((8, 32), "float16")
    entries = jaxgemm.explain(reglu, x, gate, up, device="H100")
    assert [difference in entry.reason for entry in entries] == [True, True]
    results = jax.jit(with_pullback(lambda x: reglu(x, gate, up)))([x], cotangent)
    assert len(launched.names) == 4 and launched.names_match(TENSOR_CORES)
    plain = with_pullback(lambda x: plain_reglu(x, gate_values, up_values))
    assert_all_close(results, in_float64(plain, [x], cotangent))


@pytest.mark.parametrize("case", ["raw x", "quantized x", "all quantized", "raw weights"])
def test_other_narrow_operands(path, case):
    x, gate, up = arguments_of((32, 32), (32, 32), bound=1)
    q, values = weights((32, 32), block=(1, 32))
    arguments, plain = {
        "raw x": ((x.astype("int8"), gate, up), (x, gate, up)),
        "quantized x": ((q, gate, up), (values, gate, up)),
        "all quantized": ((q, q, q), (values,) * 3),
        "raw weights": ((x, gate.astype("int8"), up.astype("int8")), (x, gate, up)),
    }[case]
    result = reglu(*arguments)
    assert result.dtype == "bfloat16"
    assert_all_close(result, in_float64(plain_reglu, *plain), roundings=2)


MAPPINGS = [*list(itertools.product([0, None], repeat=3))[:-1], (1, 1, 1), (None, 0, 1)]


@pytest.mark.parametrize("in_axes", MAPPINGS, ids=str)
def test_vmap_is_one_launch_where_the_weights_are_mapped_alike(on_kernels, launched, in_axes):
    shapes = [[8, 16], [16, 8], [16, 8]]
    for shape, axis in zip(shapes, in_axes, strict=True):
        if axis is not None:
            shape.insert(axis, 3)
    arguments = [integers(shape, "float16", seed, bound=1) for seed, shape in enumerate(shapes)]
    jax.jit(jax.vmap(reglu, in_axes))(*arguments).block_until_ready()
    assert len(launched.names) == (1 if in_axes[1] == in_axes[2] else 2)
    cotangent = integers((3, 8, 8), "float16")
    assert_all_exact(
        jax.jit(with_pullback(jax.vmap(reglu, in_axes)))(arguments, cotangent),
        in_float64(with_pullback(jax.vmap(plain_reglu, in_axes)), arguments, cotangent),
    )


@pytest.mark.parametrize("batch_invariant", [False, True])
@pytest.mark.parametrize("in_axes", [(None, 0, 0), (0, None, 0)], ids=str)
def test_vmap_over_quantized_weights(on_kernels, launched, in_axes, batch_invariant):
    def stack(axis):
        return () if axis is None else (2,)

    x = integers((*stack(in_axes[0]), 8, 64), "float16", bound=1)
    (gate, gate_values), (up, up_values) = (
        weights((*stack(in_axes[i]), 64, 16), zero="int8", seed=i) for i in (1, 2)
    )
    with jaxgemm.options(batch_invariant=batch_invariant):
        result = jax.jit(jax.vmap(reglu, in_axes))(x, gate, up)
    assert ran_mixed_kernels(launched)
    assert len(launched.names) == (1 if batch_invariant or in_axes[1] == 0 else 2)
    assert_exact(result, in_float64(plain_reglu, x, gate_values, up_values))


def test_weights_whose_minor_axis_is_mapped_are_transposed_together(on_kernels, launched):
    arguments = arguments_of((3, 8, 16), (16, 24, 3))
    assert_exact(
        jax.jit(jax.vmap(reglu, (0, 2, 2)))(*arguments),
        in_float64(jax.vmap(plain_reglu, (0, 2, 2)), *arguments),
    )
    assert len(launched.names) == 1 and launched.names_match(TENSOR_CORES)
