"""Every name in the kernel table, forced through the public API."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_as_accurate_as_xla, integers, normal
from support.forcing import assert_same_bits, gemm_in, run_on_each, stored_as
from support.kernel_table import LAYOUTS, tensor_core_kernels

from jaxgemm._base.devices import planning_device

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize("alignment", ["align8", "align1"]),
    pytest.mark.parametrize("layout", LAYOUTS),
    pytest.mark.parametrize("dtype", ["bfloat16", "float16"]),
]

EXCESS = {"align8": 0, "align1": 1}  # of each size over a multiple of 8
# Of c and of the result. None is the operands' type.
EPILOGUE_TYPES = {
    "kn": (None, None),
    "kk": (None, "float32"),
    "mn": ("float32", None),
    "mk": ("float32", "float32"),
}

array_equal = jax.jit(jnp.array_equal)


def test_partial_tiles_are_accurate_and_all_kernels_agree(native, dtype, layout, alignment):
    # No size is a multiple of 16, and K is deep enough to go round the ring of stages.
    m, k, n = (size + EXCESS[alignment] for size in (296, 1096, 552))
    c_dtype, out_dtype = (given or dtype for given in EPILOGUE_TYPES[layout])
    a, b, c = normal((m, k), dtype), normal((k, n), dtype), normal((m, n), c_dtype)
    names = [kernel.name for kernel in tensor_core_kernels(dtype, layout, alignment)]
    product = functools.partial(gemm_in, layout, alpha=0.75, beta=-1.5, out_dtype=out_dtype)

    results = run_on_each(
        [*names, native.REFERENCE_KERNEL], product, *stored_as(layout, a, b), c, split_k=1
    )

    for result in (results.pop(native.REFERENCE_KERNEL), results[names[0]]):
        assert result.dtype == out_dtype
        assert_as_accurate_as_xla(result, a, b, c, fn=lambda a, b, c: 0.75 * (a @ b) - 1.5 * c)
    assert_same_bits(results, results[names[0]])


def has_cut_third_wave(kernel, m, n):
    """Whether two full waves or more are followed by one that would leave half the SMs idle."""
    (rows, columns, _), (cluster_m, cluster_n) = kernel.tile, kernel.cluster
    tiles = math.ceil(m / (rows * cluster_m)) * math.ceil(n / (columns * cluster_n))
    clusters = planning_device(None).sm_count // (cluster_m * cluster_n)
    waves, tail = divmod(tiles, clusters)
    return waves >= 2 and 0 < tail <= clusters // 2


def group_by_height(kernels, heights, n):
    """A few of `heights`, each with the names of kernels whose last wave is cut there."""
    while kernels:
        fitting = {m: [x for x in kernels if has_cut_third_wave(x, m, n)] for m in heights}
        m = max(heights, key=lambda m: len(fitting[m]))
        assert fitting[m], f"no height suits {[kernel.name for kernel in kernels]}"
        yield m, [kernel.name for kernel in fitting[m]]
        kernels = [kernel for kernel in kernels if kernel not in fitting[m]]


def test_several_tiles_a_block_and_a_cut_last_wave(native, dtype, layout, alignment):
    k, n = 200 + EXCESS[alignment], 2600 + EXCESS[alignment]
    heights = range(3144 + EXCESS[alignment], 6400, 128)
    tallest, b = np.asarray(integers((max(heights), k), dtype)), integers((k, n), dtype)
    for m, names in group_by_height(tensor_core_kernels(dtype, layout, alignment), heights, n):
        results = run_on_each(
            [*names, native.REFERENCE_KERNEL],
            functools.partial(gemm_in, layout),
            *stored_as(layout, tallest[:m], b),
            split_k=1,
        )
        expected = results.pop(native.REFERENCE_KERNEL)
        assert [name for name in names if not array_equal(results[name], expected)] == []
