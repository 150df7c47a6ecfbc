"""Two int8 or uint8 operands: exact sums in int32, which wrap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AxisType, NamedSharding
from support import assert_exact, integers
from support.meshes import cpu_mesh, put
from support.programs import cuda_ops, spec

import jaxgemm
from jaxgemm import dot_general, gemm

MATMUL = (((1,), (0,)), ((), ()))
INTERLEAVED = (((0, 2), (0, 2)), ((), ()))
INT8_KERNELS = "sm90_wgmma_int8_*"


def codes(*shape, seed=0):
    return np.asarray(integers(shape, "int8", seed, bound=127))


def i64(array):
    return np.asarray(array).astype(np.int64)


def assert_wrapped(result, expected, dtype="int32"):
    np.testing.assert_array_equal(np.asarray(result), expected.astype(dtype), strict=True)


def test_a_sum_never_passes_through_a_float(path, launched):
    a, b = np.full((16, 4099), 127, np.int8), np.full((4099, 16), 125, np.int8)
    assert_wrapped(gemm(a, b), np.full((16, 16), 65071625))
    assert launched.names_match(INT8_KERNELS) == (path == "kernels")


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("out_dtype", ["int32", "int16", "uint8"])
def test_the_integer_epilogue_wraps(path, launched, traced, out_dtype):
    a, b, c, bias = codes(2, 9, 67), codes(67, 5), codes(9, 5), integers((5,), "int32", bound=2**30)
    alpha, beta = 2**24 + 1, -(2**31) + 1  # f32 holds neither
    scalars = {"alpha": alpha, "beta": beta}
    scalars = jax.tree.map(jnp.int32, scalars) if traced else scalars
    result = gemm(a, b, c, **scalars, bias=bias, activation="relu", out_dtype=out_dtype)
    total = (alpha * (i64(a) @ i64(b)) + beta * i64(c) + i64(bias)).astype(np.int32)
    assert_wrapped(result, np.maximum(total, 0), out_dtype)
    assert launched.names_match(INT8_KERNELS) == (path == "kernels")


@pytest.mark.parametrize("out_dtype", ["float32", "bfloat16"])
def test_a_float_result_takes_float_terms_and_their_gradients(path, launched, out_dtype):
    a, b, bias = codes(9, 67), codes(67, 5), integers((5,), "float32")

    def fn(bias):
        return gemm(a, b, alpha=0.25, bias=bias, out_dtype=out_dtype)

    assert_exact(fn(bias), 0.25 * (i64(a) @ i64(b)) + i64(bias))
    assert launched.names_match(INT8_KERNELS) == (path == "kernels")
    assert_exact(jax.grad(lambda bias: fn(bias).sum())(bias), 9)


@pytest.mark.parametrize("alpha", [0.5, 2**31])
def test_an_integer_result_refuses_a_scalar_that_int32_lacks(alpha):
    with pytest.raises(TypeError, match=f"alpha is {alpha}.*int32.*out_dtype=jnp.float32"):
        gemm(codes(8, 8), codes(8, 8), alpha=alpha)


@pytest.mark.parametrize("preferred", [None, "int16", "int32", "float32"])
def test_dot_general_gives_what_jax_gives(path, launched, preferred):
    a, b = codes(9, 67), codes(67, 5)
    expected = np.asarray(lax.dot_general(a, b, MATMUL, None, preferred))
    assert_wrapped(dot_general(a, b, MATMUL, None, preferred), expected, expected.dtype)
    assert launched.names_match(INT8_KERNELS) == (path == "kernels")


def test_a_long_sum_wraps_unless_dot_general_asks_for_a_float(path):
    a = np.full((2, 2**17), -128, np.int8)
    assert_exact(gemm(a, a.T), -(2**31))
    assert_exact(dot_general(a, a.T, MATMUL, None, "float32"), 2**31)


def test_a_gated_product_is_two_kernels(path, launched):
    x, gate, up = codes(5, 24), codes(24, 8), codes(24, 8, seed=1)
    result = jaxgemm.gated_gemm(x, gate, up, activation="relu")
    assert_wrapped(result, np.maximum(i64(x) @ i64(gate), 0) * (i64(x) @ i64(up)))
    assert len(launched.names) == 2 * (path == "kernels")


@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto])
def test_a_split_over_devices_is_summed_in_int32(path, axis_type):
    mesh = cpu_mesh([axis_type], x=2)
    a, b = np.full((4, 4098), 127, np.int8), np.full((4098, 4), 125, np.int8)
    whole = NamedSharding(mesh, P()) if axis_type == AxisType.Explicit else None
    fn = jax.jit(lambda a, b: gemm(a, b, bias=1, out_sharding=whole))
    assert_wrapped(fn(put(mesh, a, None, "x"), put(mesh, b, "x")), i64(a) @ i64(b) + 1)


@pytest.mark.parametrize("dtypes", [("uint8", "uint8"), ("int8", "uint8"), ("uint8", "int8")])
def test_either_operand_may_be_unsigned(path, launched, dtypes):
    a, b = codes(9, 67).view(dtypes[0]), codes(67, 5).view(dtypes[1])
    assert_wrapped(gemm(a, b), i64(a) @ i64(b))
    assert launched.names_match(INT8_KERNELS) == (path == "kernels")


@pytest.mark.parametrize("preferred", [None, "uint32", "int32"])
def test_dot_general_of_unsigned_operands_gives_what_jax_gives(path, launched, preferred):
    a, b = codes(9, 67).view("uint8"), codes(67, 5).view("uint8")
    expected = np.asarray(lax.dot_general(a, b, MATMUL, None, preferred))
    assert_wrapped(dot_general(a, b, MATMUL, None, preferred), expected, expected.dtype)
    assert launched.names_match(INT8_KERNELS) == (path == "kernels")


@pytest.mark.parametrize("dtypes", [("int16", "int16"), ("int4", "int8")])
def test_other_integers_stay_with_xla(for_h100, dtypes):
    operands = [spec((64, 64), dtype) for dtype in dtypes]
    (entry,) = jaxgemm.explain(gemm, *operands)
    assert entry.kernel == "xla"
    assert "must each be int8 or uint8" in entry.reason


def interleaved(a, b):
    return dot_general(a, b, INTERLEAVED, preferred_element_type="int32")


@pytest.mark.parametrize("batch_invariant", [False, True])
@pytest.mark.parametrize(("m", "n"), [(512, 256), (33, 7)])
def test_interleaved_operands_are_read_in_place(for_h100, m, n, batch_invariant):
    operands = spec((16, m, 32), "int8"), spec((16, n, 32), "int8")
    with jaxgemm.options(batch_invariant=batch_invariant):
        assert cuda_ops(interleaved, *operands) == {"jaxgemm_gemm": 1}
        (entry,) = jaxgemm.explain(interleaved, *operands)
    assert "mma_int8_" in entry.kernel and entry.kernel.endswith("_align16")


def test_interleaved_operands_give_the_product(path):
    a, b = codes(3, 9, 32), codes(3, 5, 32)
    assert_wrapped(interleaved(a, b), np.einsum("kmi,kni->mn", i64(a), i64(b)))
