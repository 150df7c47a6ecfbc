"""What a `QuantizedArray` stands for, how it is stored, and what its constructor refuses."""

import copy
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from support.quantized_samples import (
    CODES,
    assert_same_values,
    every_code,
    sample,
    samples,
    values_of,
)

from jaxgemm import QuantizedArray

CODES_64x8 = np.ones((64, 8), jnp.int4)
SCALE_2x8 = np.ones((2, 8), np.float16)


@pytest.mark.parametrize("code_type", CODES)
def test_every_code_keeps_its_value(code_type):
    codes = every_code(code_type)[:, None]
    for qvalue in (codes, jnp.asarray(codes)):
        q = QuantizedArray(qvalue, np.float32(0.5), 3, block=(None, None))
        assert_same_values(q.dequantize(), (codes.astype(np.float32) - 3) * 0.5)
        assert q.qvalue.dtype == q.code_type == codes.dtype
        assert_same_values(q.qvalue, codes)


@given(samples())
def test_dequantize_in_any_layout(q):
    assert_same_values(jax.jit(QuantizedArray.dequantize)(q), values_of(q))


@pytest.mark.parametrize("code_type", [jnp.int4, jnp.uint4, jnp.float4_e2m1fn])
def test_every_4_bit_code_is_decoded_with_no_4_bit_array(code_type):
    codes = np.arange(16, dtype=np.uint8).view(code_type)
    q = QuantizedArray(codes, np.ones(1, np.float32), block=(None,))
    dequantize = jax.jit(QuantizedArray.dequantize)
    assert np.asarray(dequantize(q)).tobytes() == codes.astype(np.float32).tobytes()
    assert not re.search(r"x(u?i4|f4\w+)>", dequantize.lower(q).as_text())


def test_dequantize_rounds_once():
    scale = np.float32(1 + 2**-8)  # in bf16, 1
    q = QuantizedArray(np.array([97], np.int8), scale, -96, block=(None,), dtype=jnp.bfloat16)
    assert q.dequantize().dtype == jnp.bfloat16
    assert q.dequantize()[0] == 194


@pytest.mark.parametrize("block", [(8, 1), (1, 8), (None, 8), ()])
@pytest.mark.parametrize("xp", [np, jnp])
def test_the_views_give_back_the_arguments(block, xp):
    source = sample((21, 10), block, zero_point=True)
    arguments = [xp.asarray(x) for x in (source.qvalue, source.scale, source.zero_point)]
    q = QuantizedArray(*arguments, block=block)
    assert (q.shape, q.ndim, q.size, len(q)) == ((21, 10), 2, 210, 21)
    for view, argument in zip((q.qvalue, q.scale, q.zero_point), arguments, strict=True):
        assert isinstance(view, np.ndarray) == (xp is np)
        assert_same_values(view, argument)


@pytest.mark.parametrize(
    ("block", "codes", "scale"),
    [
        ((32, 1), (32, 48), (2, 48)),
        ((1, 16), (24, 64), (3, 64)),
        ((16, 16), (32, 48), (4, 3)),
        ((32, None), (24, 64), (1, 2)),
        ((), (32, 48), (64, 48)),
    ],
)
def test_4_bit_codes_are_packed_along_the_widest_block_which_is_not_stored_last(
    block, codes, scale
):
    q = sample((64, 48), block)
    assert [(x.shape, x.dtype) for x in jax.tree.leaves(q)] == [
        (codes, "uint8"),
        (scale, "float32"),
    ]
    assert q.nbytes == 64 * 48 // 2 + 4 * np.prod(scale)


def test_8_bit_leaves_are_the_arguments_themselves():
    codes, scale = jnp.ones((4, 64), jnp.int8), jnp.ones((4, 2))
    q = QuantizedArray(codes, scale, block=[1, np.int64(32)])
    assert q.qvalue is codes and q.scale is scale
    assert (q.block, q.T.block, q.zero_point, q.order) == ((32,), (32, 1), None, None)


@pytest.mark.parametrize(
    ("scale_type", "dtype", "expected"),
    [
        ("float16", None, "float16"),
        ("float8_e8m0fnu", None, "bfloat16"),
        ("float32", "bfloat16", "bfloat16"),
    ],
)
def test_the_type_it_stands_for(scale_type, dtype, expected):
    q = QuantizedArray(CODES_64x8, SCALE_2x8.astype(scale_type), block=(32, 1), dtype=dtype)
    assert q.dtype == q.dequantize().dtype == expected
    assert q.astype(jnp.float32).dequantize().dtype == jnp.float32
    assert q.astype(jnp.float32).scale is q.scale


@pytest.mark.parametrize(
    ("zero_point", "held_as"),
    [
        (3, "int8"),
        (300, "int32"),
        (0.5, "float32"),
        (np.full(8, -3, jnp.int4), "int8"),
        (jax.device_put(np.full((2, 1), 15, jnp.uint4)), "uint8"),
        (np.full((2, 8), 3), "int32"),
    ],
)
def test_a_zero_point_is_broadcast_to_the_scale(zero_point, held_as):
    q = QuantizedArray(CODES_64x8, SCALE_2x8, zero_point, block=(32, 1))
    assert (q.zero_point.shape, q.zero_point.dtype) == ((2, 8), held_as)
    assert (values_of(q) == 1 - float(np.ravel(zero_point)[0])).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_an_order_puts_each_row_in_its_own_group(transposed):
    g_idx = np.arange(64) % 2
    codes = np.random.default_rng(0).integers(-8, 8, (64, 3)).astype(jnp.int4)
    scale = np.repeat(np.float32([[1], [4]]), 3, 1)
    order = np.argsort(g_idx)
    if transposed:
        q = QuantizedArray(codes[order].T, scale.T, block=(1, 32), order=order).T
    else:
        q = QuantizedArray(codes[order], scale, block=(32, 1), order=order)
    assert_same_values(q.dequantize(), codes.astype(np.float32) * scale[g_idx])
    assert_same_values(q.order, order)


def test_transposes_move_no_data():
    q = jax.device_put(sample((2, 40, 6), (16, 1), zero_point=True, order_shape=(2, 40)))
    for transpose in (
        lambda x: x.T,
        lambda x: x.mT,
        lambda x: x.transpose(1, -1, 0),
        lambda x: x.transpose((2, 0, 1)).transpose(None),
    ):
        assert not jax.make_jaxpr(transpose)(q).eqns
        assert_same_values(transpose(q), transpose(values_of(q)))
    assert jax.tree.structure(q.T.T) == jax.tree.structure(q)


def test_the_matmul_operator_calls_gemm():
    q = sample((32, 8), (16, 1))
    for x in (np.ones((2, 32), np.float32), jnp.ones((2, 32))):
        assert_same_values(x @ q, x @ values_of(q))
        assert_same_values(q.T @ x.T, values_of(q).T @ x.T)
    assert_same_values(jax.jit(lambda x: x @ q)(x), x @ values_of(q))


@pytest.mark.parametrize("convert", [np.asarray, np.array, jnp.asarray, jnp.array])
def test_it_never_becomes_an_array_unasked(convert):
    with pytest.raises(TypeError, match=r"\.dequantize\(\)"):
        convert(sample((32, 8), (16, 1)))


def test_copies_keep_the_values():
    q = sample((21, 10), (1, 4), zero_point=True)
    assert_same_values(copy.deepcopy(q), values_of(q))
    assert_same_values(pickle.loads(pickle.dumps(q)), values_of(q))


def test_repr():
    assert repr(sample((64, 8), (32, 1), zero_point=True)) == (
        "QuantizedArray(float32[64, 8], codes=int4, scale=float32, zero_point=int8, block=(32, 1))"
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"qvalue": np.ones((64, 8), int)}, TypeError, "qvalue's type must be int8, .* got int32"),
        ({"qvalue": [[1]]}, TypeError, "qvalue must be a JAX or NumPy array, got list"),
        ({"qvalue": jax.ShapeDtypeStruct((64, 8), "int8")}, TypeError, "jax.eval_shape"),
        ({"qvalue": np.ones((), jnp.int4)}, ValueError, "qvalue is a scalar"),
        ({"scale": np.ones((2, 8), np.uint8)}, TypeError, "scale's type must be .* got uint8"),
        ({"scale": SCALE_2x8.T}, ValueError, r"scale has shape \(8, 2\).*\(2, 8\).*Transpose"),
        ({"block": (16, 1)}, ValueError, r"block=\(16, 1\) need \(4, 8\)"),
        ({"block": 32}, TypeError, "block must be a tuple"),
        ({"block": (32.0, 1)}, TypeError, "block must be a tuple"),
        ({"block": (-1, 1)}, ValueError, "use None"),
        ({"block": (2, 32, 1)}, ValueError, "has 3 entries"),
        ({"zero_point": np.ones((3, 8))}, ValueError, "zero_point has shape"),
        ({"zero_point": True}, TypeError, "zero_point must hold integers or floats"),
        ({"order": np.arange(64) // 32}, ValueError, r"argsort\(g_idx\)"),
        ({"order": np.arange(8)}, ValueError, r"must have shape \(64,\)"),
        ({"order": np.arange(64.0)}, TypeError, "order must hold integers"),
        ({"dtype": jnp.int4}, TypeError, "dtype must be float16, .* got int4"),
        ({"dtype": "bf16"}, TypeError, "dtype must be float16, .* got 'bf16'"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        QuantizedArray(**{"qvalue": CODES_64x8, "scale": SCALE_2x8, "block": (32, 1), **change})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda q: q.astype(jnp.int8), TypeError, "got int8.*dequantize"),
        (lambda q: q.transpose(0, 0), ValueError, "each axis .* once"),
        (lambda q: q.transpose(0, 2), ValueError, "each axis .* once"),
        (lambda q: q[0].mT, ValueError, "last two axes"),
        (lambda q: q.sum(), AttributeError, "dequantize"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(sample((32, 8), (16, 1)))
