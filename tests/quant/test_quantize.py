"""`quantize`: its error, its extremes, and how it composes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import f64, normal
from support.quantized_samples import (
    CODES,
    FLOAT_CODES,
    INTEGER_CODES,
    assert_same_values,
    every_code,
    values_of,
)

from jaxgemm import quantize

SCHEMES = [(code, True) for code in CODES] + [(code, False) for code in INTEGER_CODES]
EXTREME_SCHEMES = [(code, True) for code in ("int8", "uint4", *FLOAT_CODES)] + [("int4", False)]


def error_bound(x, q):
    """Half a step. For float codes that is relative, and MXFP4 clips the top quarter."""
    block = (1,) * (x.ndim - len(q.block)) + q.block
    blocks = np.ix_(*(np.arange(n) // (size or n) for n, size in zip(x.shape, block, strict=True)))
    scale = f64(q.scale)[blocks]
    if q.code_type.name in INTEGER_CODES:
        return scale * 0.5001
    info = jnp.finfo(q.code_type)
    return np.maximum(abs(x) * float(info.eps), scale * float(info.smallest_subnormal)) * 0.5001


@settings(max_examples=8)
@given(st.data())
def test_any_shape_and_block_is_within_half_a_step(data):
    shape = tuple(data.draw(st.lists(st.sampled_from([1, 5, 32, 37]), min_size=1, max_size=3)))
    block = tuple(data.draw(st.sampled_from([1, None, 4, 32, 64])) for _ in shape)
    code_type, symmetric = data.draw(st.sampled_from(SCHEMES))
    x = normal(shape, data.draw(st.sampled_from(["float16", "bfloat16", "float32"])))
    q = quantize(x, code_type, block=block, symmetric=symmetric)
    assert (q.shape, q.dtype, q.code_type) == (x.shape, x.dtype, code_type)
    assert (abs(values_of(q) - f64(x)) <= error_bound(f64(x), q)).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(("code_type", "symmetric"), EXTREME_SCHEMES)
def test_extremes(code_type, symmetric, dtype):
    info = jnp.finfo(dtype)
    top, tiny = float(info.max), 2.0**-24 if dtype == "float16" else 2.0**-122
    rows = {
        "zero": [0, 0, -0.0, 0],
        "infinite": [np.inf, -np.inf, 3, -3],
        "only infinite": [np.inf, 0, 0, 0],
        "nan": [1, np.nan, np.inf, 0],
        "largest": [top, -top, top / 2, 0],
        "largest positive": [top, top, top, top],
        "tiny": [tiny, 3 * tiny, -2 * tiny, 0],
        "positive": [100, 101, 102, 103],
    }
    x = np.array(list(rows.values())).astype(dtype)
    q = quantize(x, code_type, block=(4,), symmetric=symmetric)
    got = dict(zip(rows, f64(q.dequantize()), strict=True))

    assert np.isnan(got.pop("nan")).all()
    assert np.isfinite(list(got.values())).all()
    assert (f64(q.scale)[np.array(list(rows)) != "nan"] > 0).all()
    assert (got["zero"] == 0).all()
    np.testing.assert_allclose(got["infinite"], [3, -3, 3, -3], rtol=0.08)
    assert got["only infinite"][0] > 0 and not got["only infinite"][1:].any()
    for name in ("largest", "largest positive", "tiny", "positive"):
        np.testing.assert_allclose(got[name], rows[name], atol=max(rows[name]) / 4, err_msg=name)


@pytest.mark.parametrize("code_type", CODES)
def test_values_that_codes_can_hold_come_back_exactly(code_type):
    codes = every_code(code_type).astype(np.float32)
    codes = codes[np.isfinite(codes)]
    if code_type in INTEGER_CODES:
        codes = np.sort(codes)[1:] - np.sort(codes)[len(codes) // 2]
    x = (codes / 4).astype(jnp.bfloat16)
    assert_same_values(quantize(x, code_type, block=(None,)).dequantize(), x)


@pytest.mark.parametrize(
    ("code_type", "symmetric", "scale_type", "zero_point_type"),
    [
        ("int4", True, "float16", None),
        ("int4", False, "float16", "int8"),
        ("uint4", True, "float16", "uint8"),
        ("uint8", False, "float16", "uint8"),
        ("float8_e5m2", True, "float32", None),
        ("float4_e2m1fn", True, "float8_e8m0fnu", None),
    ],
)
def test_the_leaves_types(code_type, symmetric, scale_type, zero_point_type):
    x = jax.ShapeDtypeStruct((64, 8), jnp.float16)
    q = jax.eval_shape(lambda x: quantize(x, code_type, block=(32, 1), symmetric=symmetric), x)
    assert (q.dtype, q.scale.dtype) == ("float16", scale_type)
    assert getattr(q.zero_point, "dtype", None) == zero_point_type


@pytest.mark.parametrize(("code_type", "symmetric"), [("int4", True), ("uint4", False)])
def test_an_f32_scale_of_4_bit_integers_is_rounded_up_to_12_bits(code_type, symmetric):
    x = np.array(normal((200, 32), "float32"))
    x[0, 0] = np.finfo(np.float32).max
    scale = f64(quantize(x, code_type, block=(32,), symmetric=symmetric).scale)[:, 0]
    digits = np.frexp(scale)[0] * 2**12
    assert (digits % 1 == 0).all() and (digits % 2 == 1).any()
    least = abs(f64(x)).max(1) / 7 if symmetric else np.ptp(f64(x), axis=1) / 15
    excess = (scale / least - 1)[1:]
    assert (excess > -1e-6).all() and (excess < 2**-11).all()


def test_zero_points_use_every_code_and_keep_zero_exact():
    x = np.float16([np.arange(16), np.arange(16) - 15, np.arange(16) - 4])
    q = quantize(x, jnp.uint4, block=(16,), symmetric=False)
    assert_same_values(q, x)
    assert_same_values(q.zero_point, [[0], [15], [4]])


def test_mxfp4_scales_follow_the_mx_rule():
    x = np.float32([[4, 1.3], [7.9, 2.5], [8, 0.5], [0.75, 0.1]])
    q = quantize(x, jnp.float4_e2m1fn, block=(32,))
    assert_same_values(q.scale, [[1], [1], [2], [0.125]])
    assert_same_values(q, [[4, 1.5], [6, 2], [8, 0], [0.75, 0.125]])


def test_a_nan_in_a_long_block_spoils_that_block_alone():
    x = np.ones((300, 130), np.float32)
    x[200, 77] = np.nan
    expected = np.zeros(x.shape, bool)
    expected[128:256, :128] = True
    for code_type in ("int8", FLOAT_CODES[0]):
        assert (np.isnan(values_of(quantize(x, code_type, block=(128, 128)))) == expected).all()


def test_fault_case_all_zero_block():
    a = np.where(np.arange(256) < 128, 0, np.full((128, 1), 448)).astype(jnp.bfloat16)
    for x, expected in ((a, 57344), (0 * a, 0)):
        q = quantize(x, jnp.float8_e4m3fn, block=(1, 128))
        assert np.isfinite(q.scale).all()
        np.testing.assert_allclose(values_of(q).sum(1), expected, atol=0.1)


@pytest.mark.parametrize(
    ("shape", "block", "code_type"),
    [
        ((0, 8), (32, 1), "int4"),
        ((0, 8), (None, 1), "uint4"),
        ((5, 0), (4, 1), "int8"),
        ((), (), "int8"),
    ],
)
def test_empty_arrays_and_scalars(shape, block, code_type):
    x = np.full(shape, 127, np.float16)
    assert_same_values(quantize(x, code_type, block=block).dequantize(), x)


def test_vmap_equals_a_leading_axis():
    x = normal((3, 6, 40), "bfloat16")
    mapped = jax.vmap(lambda x: quantize(x, jnp.int4, block=(1, 16), symmetric=False))(x)
    whole = quantize(x, jnp.int4, block=(1, 1, 16), symmetric=False)
    jax.tree.map(assert_same_values, mapped, whole)


@pytest.mark.parametrize(("code_type", "symmetric"), [("uint4", False), ("float4_e2m1fn", True)])
def test_strict_promotion_and_64_bit_mode(code_type, symmetric):
    x = f64(normal((40, 3), "float32"))
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        q = quantize(x, code_type, block=(16, 1), symmetric=symmetric)
        values = np.asarray(q.dequantize())
    assert values.dtype == np.float64
    assert (abs(values - x) <= error_bound(x, q)).all()


def fake_quantize(x, code_type=jnp.int4):
    return quantize(x, code_type, block=(32, 1)).dequantize()


@pytest.mark.parametrize("code_type", ["int4", "float8_e4m3fn", "float4_e2m1fn"])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint], ids=["", "jit", "remat"])
def test_grad_raises_and_names_the_recipe(code_type, wrap):
    loss = wrap(lambda x: fake_quantize(x, code_type).sum())
    with pytest.raises(TypeError, match=r"stop_gradient.*straight-through"):
        jax.eval_shape(jax.grad(loss), jnp.ones((32, 4)))


@pytest.mark.parametrize(
    "straight_through",
    [
        lambda x: x + jax.lax.stop_gradient(fake_quantize(x) - x),
        lambda x: fake_quantize(jax.lax.stop_gradient(x)) + x - jax.lax.stop_gradient(x),
    ],
)
def test_the_recipes_work(straight_through):
    gradient = jax.grad(lambda x: straight_through(x).sum())
    for fn in (gradient, jax.jit(gradient)):
        assert_same_values(fn(normal((32, 4), "float32")), np.ones((32, 4)))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": np.ones((4, 4), np.int8)}, TypeError, "x's type must be .* got int8"),
        ({"x": [1.0]}, TypeError, "x must be a JAX or NumPy array, got list"),
        ({"dtype": jnp.bfloat16}, TypeError, "dtype must be int8, .* got bfloat16"),
        ({"dtype": "nf4"}, TypeError, "dtype must be int8, .* got 'nf4'"),
        ({"block": 128}, TypeError, r"block must be a tuple.*\(128, 1\)"),
        ({"block": (0, 1)}, ValueError, "below 1"),
        ({"block": (2, 2, 2)}, ValueError, r"shape \(4, 4\)"),
        ({"symmetric": "no"}, TypeError, "symmetric must be True or False"),
        ({"symmetric": False, "dtype": jnp.float8_e5m2}, ValueError, "for integer codes"),
        ({"x": 1.0, "block": ()}, ValueError, "need an axis"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        quantize(**{"x": np.ones((4, 4)), "dtype": jnp.int4, "block": (2, 1), **change})
