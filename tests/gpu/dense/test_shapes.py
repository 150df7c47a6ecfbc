"""Skinny, small, many and huge products."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import integers
from support.forcing import assert_each_exact, gemm_in, run_on_each, stored_as
from support.kernel_table import LAYOUTS, TENSOR_CORES, representatives
from support.programs import spec

import jaxgemm

pytestmark = pytest.mark.gpu


def whole_numbers(shape):
    return np.asarray(integers(shape, "bfloat16"))


def exact_product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def check_planned(launched, layout, pairs):
    """Each pair runs on the tensor-core kernel that the planner picks."""
    product = functools.partial(gemm_in, layout, out_dtype="float32")
    stored = [stored_as(layout, a, b) for a, b in pairs]
    with jaxgemm.options(kernel="*"):  # XLA would take some f32 results
        results = jax.jit(lambda stored: [product(*pair) for pair in stored])(stored)
    assert launched.names_match(TENSOR_CORES)
    for (a, b), result in zip(pairs, results, strict=True):
        assert_each_exact({(a.shape, b.shape): result}, exact_product(a, b))


@pytest.mark.parametrize("weights_shape", [(2048, 4096), (771, 5025)], ids=str)
@pytest.mark.parametrize("weights", ["input-major", "output-major"])
@pytest.mark.parametrize("side", ["decode", "mirror"])
def test_few_tokens_against_large_weights(launched, side, weights, weights_shape):
    w = whole_numbers(weights_shape)
    tokens = [whole_numbers((count, len(w))) for count in (1, 3, 8, 16, 33, 64)]
    if side == "decode":
        check_planned(
            launched, "kn" if weights == "input-major" else "kk", [(x, w) for x in tokens]
        )
    else:
        layout = "mn" if weights == "input-major" else "kn"
        check_planned(launched, layout, [(w.T, x.T) for x in tokens])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_seeded_random_shapes(launched, layout):
    rng = np.random.default_rng(LAYOUTS.index(layout))
    sizes = np.exp(rng.uniform(0, np.log(2048), (32, 3))).astype(int)
    sizes[::2] += -sizes[::2] % 8
    pairs = [(whole_numbers((m, k)), whole_numbers((k, n))) for m, k, n in sizes.tolist()]
    check_planned(launched, layout, pairs)


@pytest.mark.parametrize(("m", "k", "n"), [(8, 8, 8), (3, 5, 7)])
def test_a_batch_past_65535_on_each_kind_of_kernel(m, k, n):
    a, b = whole_numbers((70000, m, k)), whole_numbers((70000, k, n))
    names = representatives("bfloat16", "kn", "align1" if k % 8 else "align8")
    assert_each_exact(run_on_each(names, jaxgemm.gemm, a, b), exact_product(a, b))


@pytest.mark.parametrize(
    ("m", "k", "n", "out_dtype"),
    [
        (2**24 + 1, 8, 8, "float32"),
        (2**24 + 1, 7, 5, "float32"),
        (65600, 16, 32768, "bfloat16"),
        (65600, 15, 32767, "bfloat16"),
        (65600, 32768, 16, "float32"),
        (65600, 32767, 15, "float32"),
    ],
)
def test_rows_past_the_grid_limit_and_offsets_past_31_bits(launched, m, k, n, out_dtype):
    def rows_mod_13(shape, dtype, scale=1):
        return (scale * (jax.lax.broadcasted_iota("int32", shape, 0) % 13)).astype(dtype)

    a, b = jax.jit(lambda: (rows_mod_13((m, k), "bfloat16"), jnp.ones((k, n), "bfloat16")))()

    @functools.partial(jax.jit, donate_argnums=0)
    def check_and_spoil(d):
        """The next result may get the same memory, and must not find the answer there."""
        return (d == rows_mod_13((m, n), out_dtype, k)).all(), jnp.full_like(d, jnp.nan)

    remedies = ["*_padded_*", "*_realigned_*", "*_direct_*"]
    portable = ["sm80_mma_*", "sm75_simt_bf16_*"]
    for glob in (remedies if k % 8 else [TENSOR_CORES]) + portable:
        launched.clear()
        with jaxgemm.options(kernel=glob):
            d = jaxgemm.gemm(a, b, out_dtype=out_dtype)
        assert launched.names_match(glob)
        is_right, spoiled = check_and_spoil(d)
        assert is_right, glob
        spoiled.delete()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_aligned_product_takes_no_workspace(layout):
    for size in (2048, 8192):
        square = spec((size, size))
        product = functools.partial(gemm_in, layout)
        (entry,) = jaxgemm.explain(product, square, square)
        assert entry.kernel.startswith("sm90_wgmma_bf16_")
        compiled = jax.jit(product).lower(square, square).compile()
        assert compiled.memory_analysis().temp_size_in_bytes == 0


def test_a_padded_copy_shows_in_the_memory_analysis():
    a, b = spec((4096, 4095)), spec((4095, 4096))
    with jaxgemm.options(kernel="*_padded_*"):
        compiled = jax.jit(jaxgemm.gemm).lower(a, b).compile()
    one_copy = 2 * 4096 * 4096
    assert one_copy <= compiled.memory_analysis().temp_size_in_bytes < 2 * one_copy
