"""Scales, addends, result types and outer axes on each kind of kernel, on whole numbers."""

import itertools

import jax
import numpy as np
import pytest
from support import f64, integers
from support.forcing import assert_each_exact, gemm_in, run_on_each, stored_as
from support.kernel_table import LAYOUTS, representatives
from support.problems import HALF_TYPES, RESULT_TYPES

import jaxgemm

pytestmark = pytest.mark.gpu

SIZES = {"align8": (136, 200, 328), "align1": (137, 203, 331)}


@pytest.fixture(params=SIZES)
def alignment(request):
    return request.param


@pytest.fixture
def kernels_for(native, alignment):
    return lambda dtype, layout: [
        *representatives(dtype, layout, alignment),
        native.REFERENCE_KERNEL,
    ]


@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_each_type_of_c_with_each_type_of_result(kernels_for, alignment, dtype):
    m, k, n = SIZES[alignment]
    a, b = integers((m, k), dtype), integers((k, n), dtype)
    addends = {c_dtype: integers((m, n), c_dtype, bound=200) for c_dtype in RESULT_TYPES}
    pairs = list(itertools.product(RESULT_TYPES, RESULT_TYPES))

    def products(a, b, addends):
        return [jaxgemm.gemm(a, b, addends[c], alpha=0.5, beta=-2, out_dtype=d) for c, d in pairs]

    results = run_on_each(kernels_for(dtype, "kn"), products, a, b, addends)
    for index, (c_dtype, out_dtype) in enumerate(pairs):
        of_pair = {(name, c_dtype, out_dtype): each[index] for name, each in results.items()}
        assert {result.dtype.name for result in of_pair.values()} == {out_dtype}
        assert_each_exact(of_pair, 0.5 * f64(a) @ f64(b) - 2 * f64(addends[c_dtype]))


@pytest.mark.parametrize("c_shape", ["n", "m1", "", "b11"])
def test_a_broadcast_c(kernels_for, alignment, c_shape):
    m, k, n = SIZES[alignment]
    a, b = integers((2, m, k), "bfloat16"), integers((2, k, n), "bfloat16")
    shape = tuple({"b": 2, "m": m, "n": n, "1": 1}[letter] for letter in c_shape)
    c = integers(shape, "bfloat16", seed=1, bound=200)
    results = run_on_each(kernels_for("bfloat16", "kn"), jaxgemm.gemm, a, b, c)
    assert_each_exact(results, f64(a) @ f64(b) + f64(c))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_broadcast_batches(kernels_for, alignment, layout):
    m, k, n = SIZES[alignment]
    a, b = integers((2, 1, 2, m, k), "float16"), integers((3, 2, k, n), "float16")
    results = run_on_each(
        kernels_for("float16", layout),
        lambda a, b: gemm_in(layout, a, b),
        *stored_as(layout, a, b),
    )
    assert_each_exact(results, f64(a) @ f64(b))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_contracted_axes_that_do_not_merge(kernels_for, alignment, layout):
    m, k, n = SIZES[alignment]
    a, b = integers((2, 3, m, k), "bfloat16"), integers((2, 3, k, n), "bfloat16")
    stored = stored_as(layout, a, b)
    a_k, b_k = (3 if major == "k" else 2 for major in layout)
    if layout == "mn":  # the two axes lie side by side in both, so one operand's order is turned
        stored, axes = (stored[0].swapaxes(1, 2).copy(), stored[1]), ((2, 1), (1, 2))
    else:
        axes = ((1, a_k), (1, b_k))

    def product(a, b):
        return jaxgemm.dot_general(a, b, (axes, ((0,), (0,))), preferred_element_type="float32")

    results = run_on_each(kernels_for("bfloat16", layout), product, *stored)
    assert_each_exact(results, (f64(a) @ f64(b)).sum(1))


def test_mapped_alpha_and_beta_and_a_zero_beta_keeps_nan_out(kernels_for, alignment):
    m, k, n = SIZES[alignment]
    a, b = integers((3, m, k), "bfloat16"), integers((k, n), "bfloat16")
    alpha, beta = np.float32([0.5, -2, 3]), np.float32([2, 0, -1])
    clean = f64(integers((3, m, n), "float32"))
    c = clean.astype(np.float32)
    c[1] = np.nan

    def product(a, b, c, alpha, beta):
        return jaxgemm.gemm(a, b, c, alpha=alpha, beta=beta)

    mapped = jax.vmap(product, (0, None, 0, 0, 0))
    results = run_on_each(kernels_for("bfloat16", "kn"), mapped, a, b, c, alpha, beta)
    assert_each_exact(
        results, alpha[:, None, None] * (f64(a) @ f64(b)) + beta[:, None, None] * clean
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nan_and_inf_stay_in_their_own_row_and_column(kernels_for, alignment, layout):
    m, k, n = SIZES[alignment]
    # Positive, so that an inf turns into NaN only where a kernel multiplies it by padding.
    a, b = (1 + np.abs(f64(integers(shape, "float32"))) for shape in [(3, m, k), (3, k, n)])
    expected = a @ b
    # The middle matrices' corners lie next to other rows and to both other matrices.
    a[1, 0, 0] = b[1, 0, 0] = np.nan
    a[1, -1, -1] = b[1, -1, -1] = np.inf
    expected[1, -1, :] = expected[1, :, -1] = np.inf
    expected[1, 0, :] = expected[1, :, 0] = np.nan
    results = run_on_each(
        kernels_for("float16", layout),
        lambda a, b: gemm_in(layout, a, b, out_dtype="float32"),
        *stored_as(layout, a.astype(np.float16), b.astype(np.float16)),
    )
    assert_each_exact(results, expected)
