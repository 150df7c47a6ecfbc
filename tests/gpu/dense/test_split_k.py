"""Slices of K are summed in f32 and added in order, wherever they meet."""

import functools

import numpy as np
import pytest
from support import assert_as_accurate_as_xla, f64, integers, normal
from support.einsum import Einsum
from support.forcing import assert_each_exact, assert_same_bits, gemm_in, run_on_each, stored_as
from support.kernel_table import TENSOR_CORES, kind, tensor_core_kernels

import jaxgemm

pytestmark = pytest.mark.gpu

STEP = 64  # slices are whole steps of the mainloop

# A cluster holds 8 slices at most, and an aligned product that fills the GPU gets no workspace.
CASES = [
    ("block", (37, 1499, 45), 5),
    ("block", (40, 1496, 48), 24),
    ("cluster", (200, 1496, 328), 2),
    ("cluster", (9, 1499, 331), 3),
    ("cluster", (1480, 1000, 1544), 8),
    ("workspace", (200, 1496, 328), 12),
    ("workspace", (137, 1499, 331), 24),
    ("serial", (1480, 1496, 1544), 12),
]


def kernels_that_reduce(reduction, problem, layout, split_k):
    """One name for each kind of kernel and width of tile that the planner runs that way."""
    names = {
        (kind(kernel.name), kernel.tile): kernel.name
        for kernel in tensor_core_kernels(problem.dtype, layout)
        if problem.plan(kernel=kernel.name, split_k=split_k).reduction == reduction
    }
    assert names, f"no kernel adds {split_k} slices of {problem} by {reduction}"
    return list(names.values())


@pytest.mark.parametrize(("dtype", "layout"), [("bfloat16", "kn"), ("float16", "mk")])
@pytest.mark.parametrize(("reduction", "sizes", "split_k"), CASES, ids=str)
def test_slices_are_added_in_order(launched, dtype, layout, reduction, sizes, split_k):
    m, k, n = sizes
    problem = Einsum.matrices(*sizes, layout, dtype=dtype, out_dtype="float32")
    names = kernels_that_reduce(reduction, problem, layout, split_k)
    a, b = np.asarray(normal((m, k), dtype)), np.asarray(normal((k, n), dtype))
    product = functools.partial(gemm_in, layout, out_dtype="float32")

    results = run_on_each(names, product, *stored_as(layout, a, b), split_k=split_k)

    length = -(-k // (STEP * split_k)) * STEP
    padding = split_k * length - k
    a_slices = np.pad(a, [(0, 0), (0, padding)]).reshape(m, split_k, length).swapaxes(0, 1)
    b_slices = np.pad(b, [(0, padding), (0, 0)]).reshape(split_k, length, n)
    with jaxgemm.options(kernel="*", split_k=1):
        partial_sums = np.asarray(product(*stored_as(layout, a_slices, b_slices)))
    assert launched.names_match(TENSOR_CORES)
    assert_same_bits(results, functools.reduce(np.add, partial_sums))
    assert_as_accurate_as_xla(results[names[0]], a, b)


@pytest.mark.parametrize(("reduction", "sizes", "split_k"), CASES, ids=str)
def test_the_epilogue_is_applied_once_to_f32_sums(reduction, sizes, split_k):
    m, k, n = sizes
    problem = Einsum.matrices(
        *sizes, "kk", batch=2, dtype="float16", c_dtype="float32", out_dtype="float16"
    )
    names = kernels_that_reduce(reduction, problem, "kk", split_k)
    a, b = np.array(integers((2, m, k), "float16")), np.array(integers((2, k, n), "float16"))
    # The first and the last slice are far past f16's range, and cancel.
    a[..., 0], a[..., -1], b[:, 0], b[:, -1] = 1024, -1024, 1024, 1024
    c = integers((2, m, n), "float32", bound=100)

    def product(a, b, c):
        return gemm_in("kk", a, b, c, alpha=0.5, beta=3)

    results = run_on_each(names, product, *stored_as("kk", a, b), c, split_k=split_k)
    assert_each_exact(results, 0.5 * f64(a) @ f64(b) + 3 * f64(c))
