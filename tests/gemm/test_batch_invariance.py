"""Under `batch_invariant=True`, a row's bits do not depend on what surrounds it."""

import inspect

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from jax import lax
from support import assert_as_accurate_as_xla, assert_exact, in_float64, integers, normal
from support.problems import dot_generals
from support.programs import cuda_ops, cuda_text, spec

import jaxgemm
from jaxgemm import options

MATMUL = (((1,), (0,)), ((), ()))


@pytest.fixture(autouse=True)
def invariant(on_kernels):
    with options(batch_invariant=True):
        yield


def gemm(*operands, **keywords):
    """An f32 result, since rounding to 16 bits would hide most changes of order."""
    return jaxgemm.gemm(*operands, out_dtype="float32", **keywords)


def assert_same_bits(first, *others):
    for other in others:
        np.testing.assert_array_equal(*(np.asarray(x).view(np.uint32) for x in (other, first)))


@pytest.mark.parametrize(("k", "n"), [(4096, 256), (20001, 3)])
def test_a_row_does_not_depend_on_m_or_its_position(k, n):
    if jax.default_backend() == "cpu":
        n = min(n, 8)  # its handler is one slow thread
    rows, w = np.asarray(normal((1000, k), "bfloat16")), normal((k, n), "bfloat16")
    last = [gemm(rows[-m:], w)[-1] for m in (1, 7, 128, 1000)]
    assert_same_bits(*last, gemm(rows[:-8:-1], w)[0], gemm(rows[-1], w))
    assert_as_accurate_as_xla(last[0], rows[-1], w)


def test_a_column_does_not_depend_on_n():
    w, tokens = normal((72, 4096), "float16"), np.asarray(normal((200, 4096), "float16"))
    columns = [gemm(w, tokens[-n:].T)[:, -1] for n in (1, 7, 200)]
    assert_same_bits(*columns, jax.vmap(gemm, (None, 0))(w, tokens)[-1])


def test_a_matrix_does_not_depend_on_the_batch_or_its_address():
    a, b = normal((5, 9, 1031), "bfloat16"), normal((5, 1031, 24), "bfloat16")
    shifted = jax.jit(lambda flat, b: gemm(flat[1:].reshape(9, 1031), b))
    assert_same_bits(
        gemm(a[-1], b[-1]),
        gemm(a, b)[-1],
        gemm(a, b[-1])[-1],
        jax.vmap(gemm, (2, 0))(a.transpose(1, 2, 0), b)[-1],
        shifted(a.ravel()[-9 * 1031 - 1 :], b[-1]),
    )


@pytest.mark.parametrize("name", ["c", "alpha", "beta"])
def test_a_mapped_epilogue_stays_in_the_kernel(name):
    a, b = normal((24, 72), "bfloat16"), normal((72, 40), "bfloat16")
    fixed = {"c": normal((24, 40), "float32"), "alpha": np.float32(0.3), "beta": np.float32(1.7)}
    values = normal((3, *np.shape(fixed[name])), "float32")

    def fn(value):
        return gemm(a, b, **{**fixed, name: value})

    assert_same_bits(jax.jit(jax.vmap(fn))(values), np.stack([fn(value) for value in values]))
    ops = cuda_ops(jax.vmap(fn), values)
    assert (ops["jaxgemm_gemm"], ops["multiply"], ops["add"]) == (1, 0, 0)


@pytest.mark.parametrize("b_axes", [(0, 1), (1, 0)])
def test_axes_between_the_contracted_ones_do_not_change_the_order(b_axes):
    a = np.asarray(normal((40, 6, 24), "float16"))
    b = np.asarray(normal((40, 24, 16), "float16")).transpose(*b_axes, 2)

    def fn(a):
        return jaxgemm.dot_general(a, b, (((0, a.ndim - 1), b_axes), ((), ())), None, "float32")

    assert_same_bits(
        fn(a)[-1],
        fn(a[:, -1:])[0],
        fn(a[:, -1]),
        jax.vmap(fn, 2)(a.transpose(0, 2, 1))[-1],
    )
    assert "contracted axes side by side" in jaxgemm.explain(fn, a)[0].reason


@settings(max_examples=25)
@given(problem=dot_generals())
def test_any_contraction_is_right_and_off_the_reference_kernel(launched, problem):
    *shapes, numbers = problem
    a, b = (integers(shape, "float16", seed) for seed, shape in enumerate(shapes))
    launched.clear()
    result = jaxgemm.dot_general(a, b, numbers)
    assert_exact(result, in_float64(lambda a, b: lax.dot_general(a, b, numbers), a, b))
    has_sum = any(a.shape[axis] > 1 for axis in numbers[0][0])
    assert launched.names_match("sm90_*" if has_sum else "*")


def test_the_slices_follow_from_k_alone():
    def slice_counts():
        shapes = [(1, 8), (128, 128), (1001, 77), (8192, 8192)]
        plans = [jaxgemm.explain(gemm, spec((m, 65536)), spec((65536, n))) for m, n in shapes]
        return {entry.split_k for (entry,) in plans}

    (count,) = slice_counts()
    assert count > 1
    with options(split_k=3):
        assert slice_counts() == {3}


def test_a_product_that_only_the_reference_kernel_takes_is_refused():
    a, b = spec((2, 1, 2, 1, 2, 1, 8, 8)), spec((2, 1, 2, 1, 2, 8, 8))
    c = spec((2, 2, 1, 1, 2, 2, 1, 8))
    with pytest.raises(ValueError, match=r"batch_invariant=True.*no tiled kernel"):
        cuda_text(gemm, a, b, c)


def test_a_backward_product_left_to_xla_is_refused():
    halves, codes = spec((64, 64), "float16"), spec((64, 64), "float4_e2m1fn")
    with pytest.raises(ValueError, match=r"batch_invariant=True.*writes float4_e2m1fn"):
        cuda_text(jax.grad(lambda a, b: gemm(a, b).sum(), 1), halves, codes)


@pytest.mark.skipif(
    "reduction_order" not in inspect.signature(lax.dot_general).parameters,
    reason="this jax has no reduction_order",
)
def test_a_reduction_order_is_refused():
    a = integers((8, 8), "bfloat16")
    with pytest.raises(ValueError, match=r"batch_invariant=True.*reduction_order"):
        jaxgemm.dot_general(a, a, MATMUL, reduction_order="unordered")
