"""Addends, activations and gates on Hopper's tf32, int8, fp8 and split f32 kernels."""

import itertools

import jax
import numpy as np
import pytest
from support import f64, integers
from support.forcing import assert_each_exact, run_on_each
from support.fused import ACTIVATIONS
from support.fused_problem import Fused
from support.fused_values import FusedValues, base_offsets
from support.kernel_table import LAYOUTS, distinct_ways
from support.modes import INT8, TF32, check_each_kind, each_mode
from support.problems import RESULT_TYPES

import jaxgemm

pytestmark = pytest.mark.gpu

SIZES = [(144, 208, 272), (67, 203, 139)]


@each_mode
def test_each_activation_with_a_bias_c_and_what_it_saves(mode):
    for index, (activation, sizes) in enumerate(itertools.product(ACTIVATIONS, SIZES)):
        out_dtype, c_dtype = RESULT_TYPES[index % 3], RESULT_TYPES[index // 3 % 3]
        product = mode.matrices(*sizes, "kk", c_dtype=c_dtype, out_dtype=out_dtype)
        check_each_kind(mode, Fused(product, activation, "n", c_dtype, saves=True))


@each_mode
def test_each_shape_of_bias_with_either_layout_of_the_result(mode):
    for index, bias in enumerate(["n", "m", "mn", "bn", "bmn", "", "m", "n"]):
        sizes, layout = SIZES[index % 3 == 2], ["kkn", "kkm"][index // 4]
        product = mode.matrices(*sizes, layout, batch=2, out_dtype=mode.out_dtype)
        check_each_kind(mode, Fused(product, "relu", bias, mode.out_dtype))


@each_mode
def test_a_scale_for_rows_or_columns(mode):
    for scale, sizes in zip("mnmn", [*SIZES, *reversed(SIZES)], strict=True):
        product = mode.matrices(*sizes, "kk", out_dtype="float32")
        check_each_kind(mode, Fused(product, "relu", "n", d_scale=scale))


@each_mode
def test_every_buffer_at_any_address(mode):
    product = mode.matrices(80, 208, 48, "kk", c_dtype=mode.out_dtype, out_dtype=mode.out_dtype)
    problem = Fused(product, "relu", "n", mode.out_dtype, saves=not mode.is_integer)
    values = FusedValues(problem)
    for offsets in base_offsets(problem):
        values.check(mode.of_each_kind(problem, offsets), offsets)


@each_mode
def test_mapped_alpha_and_beta_and_a_zero_beta_keeps_nan_out(mode):
    m, k, n = 80, 208, 48
    a, b = integers((3, m, k), mode.dtype), integers((n, k), mode.dtype)
    alpha, beta = np.array([[3, -2, 1], [2, 0, -1]], mode.sum_dtype)
    clean = f64(integers((3, 1, n), mode.out_dtype, bound=100))
    c = clean.astype(mode.out_dtype)
    c[1] = 99 if mode.is_integer else np.nan

    def product(a, b, c, alpha, beta):
        keywords = {"transpose_b": True, "precision": mode.jax_precision}
        return jaxgemm.gemm(a, b, c, alpha=alpha, beta=beta, **keywords)

    names = mode.of_each_kind(mode.matrices(m, k, n, "kk", batch=3))
    results = run_on_each(names, jax.vmap(product, (0, None, 0, 0, 0)), a, b, c, alpha, beta)
    expected = alpha[:, None, None] * (f64(a) @ f64(b).T) + beta[:, None, None] * clean
    assert_each_exact(results, expected)


@pytest.mark.parametrize("split_k", [1, 3])
def test_the_integer_epilogue_wraps(split_k):
    m, k, n = 67, 592, 139
    a, b, rng = INT8.inexact((m, k)), INT8.inexact((n, k)), np.random.default_rng(0)
    c, bias = (rng.integers(-(2**31), 2**31, shape).astype(np.int32) for shape in [(m, n), (n,)])
    alpha, beta = 2**24 + 1, -(2**30) - 3  # neither is an f32

    def product(a, b, c, bias, beta):
        keywords = {"bias": bias, "activation": "relu", "transpose_b": True}
        return jaxgemm.gemm(a, b, c, alpha=alpha, beta=beta, **keywords)

    names = INT8.of_each_kind(INT8.matrices(m, k, n, "kk"), split_k=split_k)
    results = run_on_each(names, product, a, b, c, bias, np.int32(beta), split_k=split_k)
    exact = alpha * (a.astype(np.int64) @ b.T) + beta * c.astype(np.int64) + bias
    for name, result in results.items():
        np.testing.assert_array_equal(result, exact.astype(np.int32).clip(0), name)


def test_gated_tf32():
    cases = zip(LAYOUTS, ACTIVATIONS, itertools.cycle(RESULT_TYPES), strict=False)
    for (layout, activation, out_dtype), sizes in itertools.product(cases, SIZES):
        product = TF32.matrices(*sizes, layout, batch=2, out_dtype=out_dtype)
        check_each_kind(TF32, Fused(product, activation, gated=True, saves=sizes == SIZES[0]))


def test_every_tf32_kernel_that_gates_does_so_once_in_each_reduction():
    problem = Fused(TF32.matrices(144, 592, 272, "kk"), "silu", gated=True, saves=True)
    names, values = [kernel.name for kernel in TF32.able(problem)], FusedValues(problem)
    ways = distinct_ways(problem, names, [3])
    assert {way[-1] for way in ways} >= {"workspace", "serial"}
    values.check([*({"kernel": name, "split_k": 1} for name in names), *ways.values()])
    values.check(TF32.of_each_kind(problem, {"up": 4}), {"up": 4})
