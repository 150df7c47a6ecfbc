"""The values and types that `gemm` returns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from support import assert_as_accurate_as_xla, assert_exact, f64, in_float64, integers, normal
from support.problems import HALF_TYPES, RESULT_TYPES, gemms
from support.special_values import ONES, full, gemm_to_f32

import jaxgemm
from jaxgemm import gemm


@settings(max_examples=40)
@given(problem=gemms())
def test_any_shapes_and_epilogue_give_the_exact_value_rounded_once(path, problem):
    arguments = problem.arguments()
    result = problem.ours(arguments)
    assert result.dtype == problem.out_dtype
    assert_exact(result, in_float64(problem.formula, arguments))


@pytest.mark.parametrize("dtype", HALF_TYPES)
@pytest.mark.parametrize("out_dtype", RESULT_TYPES)
def test_accuracy_on_normal_values(path, dtype, out_dtype):
    a, b, c = normal((72, 520), dtype), normal((520, 40), dtype), normal((72, 40), "float32")
    result = gemm(a, b, c, alpha=0.3, beta=1.7, out_dtype=out_dtype)
    assert_as_accurate_as_xla(result, a, b, c, fn=lambda a, b, c: 0.3 * (a @ b) + 1.7 * c)


def test_the_accuracy_check_catches_a_16_bit_partial_sum(on_xla):
    a, b = normal((72, 520), "bfloat16"), normal((520, 40), "bfloat16")
    halves = gemm(a[:, :260], b[:260]).astype("float32") + gemm(a[:, 260:], b[260:])
    with pytest.raises(AssertionError, match="against XLA's"):
        assert_as_accurate_as_xla(halves, a, b)


def test_the_product_is_not_rounded_before_c_is_added(path):
    a, b = jnp.ones((8, 257), "bfloat16"), jnp.ones((257, 8), "bfloat16")  # bf16 has no 257
    assert_exact(gemm(a, b, jnp.bfloat16(-256)), 1)


def test_an_aligned_product_is_one_tensor_core_launch(on_kernels, launched):
    assert not launched.names_match("*")
    gemm(normal((256, 128), "bfloat16"), normal((128, 256), "bfloat16")).block_until_ready()
    assert len(launched.names) == 1
    assert launched.names_match("sm90_*mma_bf16_*")


def test_the_xla_path_launches_nothing(on_xla, launched):
    gemm(normal((256, 128), "bfloat16"), normal((128, 256), "bfloat16")).block_until_ready()
    assert launched.names == []


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((0, 8), (8, 8)), ((8, 8), (8, 0)), ((8, 0), (0, 8)), ((0, 8, 8), (1, 8, 8)), ((0,), (0,))],
)
def test_empty_operands(path, a_shape, b_shape):
    a, b = integers(a_shape, "bfloat16"), integers(b_shape, "bfloat16")
    result = gemm(a, b)
    assert result.shape == (f64(a) @ f64(b)).shape
    assert_exact(result, 0)


@pytest.mark.parametrize(
    ("a_type", "b_type", "result_type"),
    [
        ("bfloat16", "bfloat16", "bfloat16"),
        ("float16", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float32", "bfloat16", "float32"),
        ("float32", "float32", "float32"),
        ("int8", "int8", "int32"),
        ("uint8", "int8", "int32"),
        ("int4", "uint4", "int32"),
        ("int4", "bfloat16", "bfloat16"),
        ("int16", "int16", "int16"),
        ("int32", "float32", "float32"),
        ("int8", "float16", "float16"),
        ("bfloat16", "float8_e4m3fn", "bfloat16"),
        ("float8_e4m3fn", "float8_e5m2", "bfloat16"),
        ("complex64", "float32", "complex64"),
    ],
)
def test_default_result_type(on_xla, a_type, b_type, result_type):
    values = np.arange(64).reshape(8, 8) % 5
    a, b = values.astype(jnp.dtype(a_type)), values.T.astype(jnp.dtype(b_type))
    result = gemm(a, b, np.int8(3), alpha=2)
    assert result.dtype == result_type
    np.testing.assert_array_equal(np.asarray(result).astype(complex), 2 * values @ values.T + 3)


@pytest.mark.parametrize("out_dtype", ["int32", "float32"])
def test_8_bit_integers_accumulate_in_int32(on_xla, out_dtype):
    a, b = np.full((16, 4099), 127, np.int8), np.full((4099, 16), 125, np.int8)
    assert_exact(gemm(a, b, out_dtype=out_dtype), 65071625)


def test_float64_keeps_its_precision_through_the_epilogue(on_xla):
    with jax.enable_x64(True):
        one = np.ones((1, 1))
        result = gemm(one, one, one * 2.0**-45, alpha=1 + 2.0**-40, beta=jnp.float64(2))
        assert result.item() == 1 + 2.0**-40 + 2.0**-44


def test_complex_scalars(on_xla):
    a = np.array([[1 + 1j, 2]], np.complex64)
    assert gemm(a, a, 1j, alpha=1j, beta=jnp.complex64(2j), transpose_b=True).item() == -4 + 4j


@pytest.mark.parametrize("c", [3, 3.0, np.float64(3), np.full((8,), 3, np.int32)])
def test_c_of_any_real_type(path, c):
    ones = np.ones((8, 8), jnp.bfloat16)
    result = gemm(ones, ones, c)
    assert result.dtype == "bfloat16"
    assert_exact(result, 11)


def test_scalars_keep_f32_precision(path):
    ones = jnp.ones((8, 8), "bfloat16")
    fine = 1 + 2.0**-20
    for scalar in (fine, jnp.float32(fine)):
        assert_exact(gemm(ones, ones, ones, alpha=scalar, beta=scalar, out_dtype="f4"), 9 * fine)


def test_weak_types_last_unless_a_type_is_asked_for(on_xla):
    weak = jnp.full((2, 2), 1.0)
    assert gemm(weak, weak).weak_type
    assert not gemm(weak, weak, out_dtype="bfloat16").weak_type


def test_strict_promotion_rules_are_met(path):
    a, c = integers((8, 8), "bfloat16"), integers((8,), "float16")
    loss = lambda a, c, scale: gemm(a, a, c, alpha=scale, beta=scale, out_dtype="float32").sum()  # noqa: E731
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        value, _ = jax.value_and_grad(loss, (0, 1, 2))(a, c, 2.0)
    assert value == 2 * (f64(a) @ f64(a) + f64(c)).sum()


def test_runs_with_jit_disabled(path):
    a = integers((8, 8), "bfloat16")
    with jax.disable_jit():
        assert_exact(gemm(a, a, a, beta=jnp.float32(2)), f64(a) @ f64(a) + 2 * f64(a))


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
@pytest.mark.parametrize("shapes", [((4, 8), (8, 4)), ((2, 3, 65), (65, 7))], ids=str)
def test_four_bit_integers_are_summed_in_int32(on_xla, dtype, shapes):
    limits, generator = jnp.iinfo(dtype), np.random.default_rng(0)
    a, b = (generator.integers(limits.min, limits.max + 1, shape) for shape in shapes)
    result = gemm(a.astype(jnp.dtype(dtype)), b.astype(jnp.dtype(dtype)))
    assert result.dtype == jnp.int32
    assert_exact(result, a @ b)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("beta", [0, 0.0, -0.0, np.array(0.0), np.array(-0.0)], ids=repr)
def test_a_zero_beta_does_not_read_c(beta):
    assert_exact(gemm_to_f32(ONES, ONES, full((64, 64), np.nan), beta=beta), 64)


@pytest.mark.usefixtures("path")
def test_a_batch_past_the_grid_limit():
    values = (np.arange(70000) % 251)[:, None, None]
    result = gemm_to_f32(full((70000, 2, 8), values), full((70000, 8, 2)))
    assert_exact(result, np.broadcast_to(8 * values, (70000, 2, 2)))


def test_rows_past_the_grid_limit(path):
    a = jnp.ones((2**24 + 1, 8), "bfloat16")
    if a.device.platform == "cpu":
        pytest.skip("a limit of CUDA's grids, and minutes of work for a CPU")
    assert (gemm_to_f32(a, full((8, 8))) == 8).all()


@pytest.mark.usefixtures("path")
def test_an_empty_contraction_overwrites_dirty_memory():
    a, b = full((4, 0)), full((0, 8))
    c, bias = full((4, 8), 3), full((8,))
    for keywords, expected in [
        ({}, 0),
        ({"c": c, "beta": 2, "bias": bias}, 7),
        ({"c": c, "beta": -2, "bias": bias, "activation": "relu"}, 0),
    ]:
        jnp.full((4, 8), jnp.nan, "float32").block_until_ready().delete()
        assert_exact(gemm_to_f32(a, b, **keywords), np.full((4, 8), expected))


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("kernel", [None, "*_padded_*", "*_realigned_*", "*_direct_*"])
def test_unaligned_rows(transpose_a, transpose_b, kernel):
    rows, columns = np.arange(1, 4)[:, None], np.arange(1, 6)
    a, b = full((3, 67), rows, "float16"), full((67, 5), columns, "float16")
    a, b = a.T if transpose_a else a, b.T if transpose_b else b
    with jaxgemm.options(kernel=kernel):
        result = gemm_to_f32(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    assert_exact(result, 67 * rows * columns)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("addend", ["c", "bias"])
def test_unaligned_base_pointers(addend):
    sliced = jax.jit(lambda v: gemm_to_f32(v[1:].reshape(64, 64), ONES, **{addend: v[1:65]}))
    offsets = np.arange(1, 65) % 7
    assert_exact(sliced(full((4097,), np.arange(4097) % 7)), 189 + offsets[:, None] + offsets)
