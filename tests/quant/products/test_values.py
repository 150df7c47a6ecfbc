"""The values and types of products with a narrow operand, on the kernels and on XLA alike."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from support import assert_exact, f64, integers, normal
from support.exact_weights import (
    CODE_TYPES,
    act_order_case,
    per_element,
    ran_mixed_kernels,
    small_codes,
    uniform_groups,
    weights,
)
from support.special_values import full

import jaxgemm
from jaxgemm import QuantizedArray, dot_general, gemm

MATMUL = (((1,), (0,)), ((), ()))


def every_finite_code(code_type):
    bits = 4 if "4" in code_type.split("_")[0] else 8
    codes = np.arange(2**bits, dtype=np.uint8).view(jnp.dtype(code_type))
    return codes[np.isfinite(f64(codes))]


@pytest.mark.parametrize("wide", ["float16", "bfloat16"])
@pytest.mark.parametrize("code_type", CODE_TYPES)
def test_every_raw_code_keeps_its_value_on_either_side(path, launched, code_type, wide):
    codes = np.resize(every_finite_code(code_type), (17, 19))  # 4-bit rows start inside a byte
    both = jax.jit(lambda w: (gemm(np.eye(17, dtype=wide), w), gemm(w, np.eye(19, dtype=wide))))
    for result in both(codes):
        assert result.dtype == wide
        assert_exact(result, f64(codes))
    assert ran_mixed_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize(
    ("code_type", "block", "scale", "zero"),
    [
        ("int4", (32, 1), "bfloat16", None),
        ("uint4", (64, 1), "float16", "uint8"),
        ("uint4", (32, 1), "float32", "float16"),
        ("int4", (None, 1), "float32", "int32"),
        ("int4", (1, 32), "bfloat16", "int16"),
        ("float4_e2m1fn", (32, 1), "float8_e8m0fnu", None),
        ("int8", (None, None), "float32", "int8"),
        ("uint8", (None, 32), "float16", "uint8"),
        ("float8_e4m3fn", (32, 32), "float32", None),
        ("float8_e5m2", (None, 1), "bfloat16", None),
    ],
)
def test_either_axis_on_either_side(path, launched, code_type, block, scale, zero):
    q, w = weights((77, 41), code_type, block, scale=scale, zero=zero)
    x, y = integers((5, 77), "bfloat16"), integers((5, 41), "float16")

    @jax.jit
    def products(x, y, q):
        return gemm(x, q), gemm(q.T, x.T), gemm(y, q, transpose_b=True), gemm(q, y.T)

    results = products(x, y, q)
    assert [result.dtype for result in results] == [x.dtype, x.dtype, y.dtype, y.dtype]
    xw, yw = f64(x) @ w, f64(y) @ w.T
    jax.tree.map(assert_exact, results, (xw, xw.T, yw, yw.T))
    assert ran_mixed_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize("block", [(32, 1), (None, 1), (24, 1)], ids=str)
def test_the_whole_epilogue(path, block):
    (q, w), x = weights((72, 24), block=block, zero="int8"), integers((3, 5, 72), "float16")
    c = integers((5, 24), "float32")
    result = jax.jit(lambda s: gemm(x, q, c, alpha=s, beta=-s, out_dtype="float32"))(0.5)
    assert_exact(result, 0.5 * (f64(x) @ w - f64(c)))
    assert_exact(gemm(x, q, c * np.nan, alpha=2, beta=np.array(0.0)), 2 * f64(x) @ w)


@pytest.mark.parametrize("wide", ["float16", "bfloat16"])
@pytest.mark.parametrize("block", [(32, 1), (24, 1)], ids=["mixed", "dequantized"])
def test_a_weight_is_rounded_to_the_wide_type(path, block, wide):
    codes, scale = small_codes((96, 16), "int8"), np.asarray(normal((96 // block[0], 16), "f4"))
    rounded = (codes * per_element(scale, codes.shape, block)).astype(wide)
    q = QuantizedArray(codes, scale, block=block)
    assert_exact(gemm(np.eye(96, dtype=wide), q, out_dtype="float32"), f64(rounded))


@pytest.mark.parametrize("zero", [None, 1.0], ids=["mixed", "dequantized"])
def test_a_scale_that_is_constant_along_k_multiplies_the_sum(path, zero):
    codes = np.full((64, 8), 2, jnp.float8_e4m3fn)
    scale = np.float32(2**20 + 1) * np.arange(1, 9, dtype="f4")[None]  # far past the range of f16
    q = QuantizedArray(codes, scale, zero, block=(None, 1))
    result = gemm(np.ones((1, 64), "f2"), q, out_dtype="float32")
    assert_exact(result, 64 * (2 - (zero or 0)) * f64(scale))


@settings(max_examples=10)
@given(data=st.data())
def test_any_contraction_of_any_blocks(path, data):
    shape = tuple(data.draw(st.sampled_from([1, 3, 32, 40])) for _ in range(3))
    block = tuple(data.draw(st.sampled_from([1, 2, 32, None])) for _ in range(3))
    q, w = weights(shape, data.draw(st.sampled_from(["int4", "int8"])), block, zero="int8")
    axes = data.draw(st.permutations(range(3)))
    q, w = q.transpose(axes), w.transpose(axes)
    kinds = [data.draw(st.sampled_from("kbn")) for _ in range(3)]
    shared = data.draw(st.permutations([axis for axis in range(3) if kinds[axis] != "n"]))
    x = integers((*(w.shape[axis] for axis in shared), 2), "bfloat16")
    in_q = [[axis for axis in shared if kinds[axis] == kind] for kind in "kb"]
    pairs = [([shared.index(axis) for axis in axes], axes) for axes in in_q]
    step = data.draw(st.sampled_from([1, -1]))
    numbers = tuple(pair[::step] for pair in pairs)
    expected = lax.dot_general(*(x.astype("f4"), w.astype("f4"))[::step], numbers, "highest")
    assert_exact(dot_general(*(x, q)[::step], numbers, None, "float32"), expected)


@pytest.mark.parametrize(
    ("x_shape", "q_shape", "block"),
    [
        ((64,), (64, 8), (32, 1)),
        ((4, 64), (64,), (32,)),
        ((3, 4, 64), (1, 64, 8), (32, 1)),
        ((3, 4, 64), (1, 64, 8), (None, 1, 1)),  # packed along the stretched axis
        ((2, 1, 4, 64), (3, 64, 8), (32, 1)),
        ((4, 0), (0, 8), (32, 1)),
        ((0, 64), (64, 8), (32, 1)),
        ((4, 1), (1, 8), (32, 1)),
    ],
    ids=str,
)
def test_shapes_follow_matmul(path, x_shape, q_shape, block):
    (q, w), x = weights(q_shape, block=block, zero="int8"), integers(x_shape, "float16")
    assert_exact(gemm(x, q), f64(x) @ w)


@pytest.mark.parametrize("stack", [(), (1,), (3,)], ids=str)
def test_act_order_along_a_contracted_or_a_free_axis(path, launched, stack):
    q, w = weights((*stack, 96, 24), zero="int8", order=True)
    x, y = integers((5, 96), "float16"), integers((3, 5, 24), "float16")
    c = integers((96,), "float32")
    results = jax.jit(lambda q: (gemm(x, q), gemm(y, q.mT, c)))(q)
    jax.tree.map(assert_exact, results, (f64(x) @ w, f64(y) @ w.mT + f64(c)))
    assert ran_mixed_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize(
    ("subscripts", "x_shape", "numbers"),
    [
        ("mek,ekn->mn", (5, 3, 64), (((1, 2), (0, 1)), ((), ()))),
        ("men,ekn->mk", (5, 3, 8), (((1, 2), (0, 2)), ((), ()))),
        ("kmn,ekn->kme", (64, 5, 8), (((2,), (2,)), ((0,), (1,)))),
    ],
)
def test_stacked_act_orders_under_any_contraction(path, subscripts, x_shape, numbers):
    (q, w), x = weights((3, 64, 8), order=True), integers(x_shape, "float16")
    assert_exact(dot_general(x, q, numbers), np.einsum(subscripts, f64(x), w))


@pytest.mark.parametrize(
    ("other", "result_type"),
    [("float32", "float32"), ("int8", "bfloat16"), ("complex64", "complex64")],
)
def test_against_another_type_it_is_the_array_that_it_stands_for(path, other, result_type):
    (q, w), x = weights((64, 8), zero="int8"), integers((4, 64), other)
    for result in (gemm(x, q), dot_general(x, q, MATMUL)):
        assert result.dtype == result_type
        assert_exact(result.real, f64(x.real) @ w)


def test_against_f32_a_weight_is_not_rounded_to_its_own_type(path):
    q = QuantizedArray(np.full((2, 1), 127, "i1"), np.full((2, 1), 3, jnp.bfloat16), block=(1, 1))
    assert_exact(gemm(np.ones((1, 2), "f4"), q, precision="highest"), 762)


def test_two_quantized_operands(path):
    (a, a_values), (b, b_values) = weights((4, 64), "int8", (1, None)), weights((64, 8))
    assert gemm(a, b).dtype == dot_general(a, b, MATMUL).dtype == jnp.bfloat16
    assert_exact(gemm(a, b), a_values @ b_values)
    assert_exact(gemm(b.T, a.T), b_values.T @ a_values.T)


@pytest.mark.parametrize("preferred", [None, "float32", "int32"])
@pytest.mark.parametrize("code_type", ["int4", "float8_e5m2"])
def test_dot_general_has_the_type_or_the_error_of_lax(code_type, preferred):
    def outcome(dot):
        operands = small_codes((4, 8), code_type), np.ones((8, 4), "f2")
        try:
            return jax.eval_shape(lambda *x: dot(*x, MATMUL, None, preferred), *operands).dtype
        except TypeError as error:
            return str(error)

    assert outcome(dot_general) == outcome(lax.dot_general)


@pytest.mark.skipif(jax.__version_info__ < (0, 12, 2), reason="needs reduction_order")
def test_a_reduction_order_goes_to_lax_with_the_dequantized_array(monkeypatch):
    (q, w), x = weights((64, 8), scale="float32"), integers((4, 64), "float16")
    monkeypatch.setattr(lax, "dot_general", lambda lhs, rhs, *_, **__: rhs)
    passed_on = dot_general(x, q, MATMUL, reduction_order="any")
    assert passed_on.dtype == x.dtype
    assert_exact(passed_on, w)


def test_errors_speak_of_the_logical_shape():
    (q, _), x = weights((64, 8)), integers((4, 32), "float16")
    with pytest.raises(ValueError, match=r"K=32, but b has shape \(64, 8\)"):
        gemm(x, q)
    with pytest.raises(TypeError, match=r"contracting dimensions.*\(32,\) and \(64,\)"):
        dot_general(x, q, MATMUL)
    with pytest.raises(TypeError, match=r"c is a QuantizedArray.*c\.dequantize"):
        gemm(x, x.T, q)
    with pytest.raises(TypeError, match="out_dtype=int32 cannot hold"):
        jaxgemm.gemm(q.T, q, out_dtype="int32")


@pytest.mark.parametrize(("zero", "expected"), [(8, 128), (7, 256)])
def test_the_zero_point_is_subtracted_as_given(path, launched, zero, expected):
    assert_exact(gemm(full((1, 256), 1, "float16"), uniform_groups(256, 9, zero, 0.5)), expected)
    assert ran_mixed_kernels(launched) == (path == "kernels")


def test_a_zero_point_does_not_wrap(path, launched):
    result = gemm(full((1, 128), 1, "float16"), uniform_groups(128, 3, [0, 15] * 32, 1))
    assert_exact(result, [[384, -1536] * 32])
    assert ran_mixed_kernels(launched) == (path == "kernels")


def test_act_order_is_kept(path, launched):
    assert_exact(gemm(*act_order_case()), 128)
    assert ran_mixed_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize("split_k", [None, 1, 2, 7, 64])
def test_partial_sums_are_not_held_in_16_bits(path, launched, split_k):
    a = np.where(np.arange(16384) < 8192, 64, -64).astype(np.float16)[None]
    a[0, 0] = 65
    with jaxgemm.options(split_k=split_k):
        assert_exact(gemm(a, uniform_groups(16384, 9, 8, 1)), 1)
    assert ran_mixed_kernels(launched) == (path == "kernels")


def test_every_run_gives_the_same_bits(path, launched):
    a = normal((4, 16384), "float16")
    q = jaxgemm.quantize(normal((16384, 256), "float16"), jnp.int4, block=(128, 1))
    runs = 200 if a.device.platform == "gpu" else 2  # the CPU's handler is one slow thread
    results = {np.asarray(gemm(a, q, out_dtype="float32")).tobytes() for _ in range(runs)}
    assert len(results) == 1
    assert ran_mixed_kernels(launched) == (path == "kernels")


def test_the_batch_size_does_not_change_a_row(on_kernels, launched):
    q = jaxgemm.quantize(normal((1024, 16), "bfloat16"), jnp.int4, block=(128, 1))
    rows = np.asarray(normal((300, 1024), "bfloat16"))
    with jaxgemm.options(batch_invariant=True):
        results = [gemm(rows[-m:], q, out_dtype="float32") for m in (1, 7, 128, 300)]
    assert len({np.asarray(result)[-1].tobytes() for result in results}) == 1
    assert ran_mixed_kernels(launched)
