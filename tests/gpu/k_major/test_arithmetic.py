"""How fp8, int8 and f32 products round, scale and sum, when small and on the largest tiles."""

import jax
import numpy as np
import pytest
from support import assert_exact, f64
from support.groups import FAST_ACCUM
from support.modes import E4M3, FAST_FP8, FP8, INT8, SPLIT_F32, TF32

import jaxgemm
from jaxgemm import QuantizedArray, gemm, options

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize("large", [False, True], ids=["small", "large"]),
]

LARGE = 272  # rows and columns: more than one of the largest tile


@pytest.fixture
def ran(launched, large):
    """The large case is held to the cooperative kernels, and the small one is the planner's."""
    with options(kernel="sm90_*_cooperative_*" if large else "*"):
        yield lambda mode: mode.ran(launched)


def test_fp8_sums_stay_short_only_on_request(ran, launched, large):
    size = LARGE if large else 16
    a, b = np.ones((size, 16384), E4M3), np.ones((16384, size), E4M3)
    a[:, 0], b[0], a[:, 1:512] = 256, 256, 0
    for split_k in (None, 1):
        with options(split_k=split_k):
            assert_exact(gemm(a, b, out_dtype="float32"), 81408)
    assert ran(FP8)
    launched.clear()
    with options(split_k=1):
        stalled = f64(gemm(a, b, out_dtype="float32", precision=FAST_ACCUM))
    assert ran(FAST_FP8)
    assert (stalled >= 65536).all() and (stalled < 81408).all()


def test_a_block_of_zeros_has_a_finite_scale(ran, large):
    size = LARGE if large else 128
    a, b = np.zeros((size, 256), "bfloat16"), np.ones((256, size), "bfloat16")

    @jax.jit
    def product(a, b):
        a, b = (
            jaxgemm.quantize(a, E4M3, block=(1, 128)),
            jaxgemm.quantize(b, E4M3, block=(128, 128)),
        )
        return gemm(a, b, out_dtype="float32"), a.scale

    zeros, scale = product(a.copy(), b)
    assert_exact(zeros, 0)
    a[:, 128:] = 448
    result, other_scale = product(a, b)
    np.testing.assert_allclose(result, 57344, rtol=0, atol=0.1)
    assert np.isfinite([scale, other_scale]).all()
    assert ran(FP8)


def test_an_int32_sum_never_passes_through_a_float(ran, large):
    size = LARGE if large else 16
    a, b = np.full((size, 4099), 127, np.int8), np.full((4099, size), 125, np.int8)
    for split_k in (None, 1, 4):
        with options(split_k=split_k):
            assert_exact(gemm(a, b), 65071625)
    assert ran(INT8)


def test_each_slice_of_k_has_its_own_scales(ran, large):
    m, n = (LARGE, LARGE) if large else (16, 128)
    rows = np.arange(m) % 16 + 1
    scale = np.outer(rows, np.arange(1, 65)).astype(np.float32)
    a = QuantizedArray(np.ones((m, 8192), E4M3), scale, block=(1, 128))
    b = QuantizedArray(
        np.ones((8192, n), E4M3), np.ones((64, -(-n // 128)), "f4"), block=(128, 128)
    )
    for split_k in (None, 1, 5):
        with options(split_k=split_k):
            assert_exact(gemm(a, b, out_dtype="float32"), np.tile(266240 * rows[:, None], n))
    assert ran(FP8)


def test_tf32_does_not_truncate(ran, large):
    size = LARGE if large else 64
    a, b = np.full((size, 64), 1 + 3 * 2**-12, np.float32), np.ones((64, size), np.float32)
    assert_exact(gemm(a, b), 64.0625)
    assert_exact(gemm(b.T, a.T), 64.0625)
    assert ran(TF32)


def test_inf_and_the_largest_f32_survive_the_split(ran, launched, large):
    size, largest = LARGE if large else 64, np.finfo(np.float32).max
    a, b = np.ones((size, 64), np.float32), np.ones((64, size), np.float32)
    a[0, 0], a[1], a[1, 0] = np.inf, 0, largest
    expected = np.full((size, size), 64.0)
    expected[0], expected[1] = np.inf, largest
    if not large:
        assert_exact(gemm(a, b, precision="highest"), expected)
        assert launched.names_match("sm75_simt_f32_*")
        launched.clear()
    assert_exact(SPLIT_F32.gemm(a, b), expected)
    assert ran(SPLIT_F32)


def test_full_precision_is_not_ignored(ran, launched, large):
    size = LARGE if large else 64
    a, b = np.eye(size, dtype=np.float32) * np.float32(1 + 2**-20), np.ones((size, size), "f4")
    assert_exact(gemm(a, b, precision="highest"), 1 + 2**-20)
    with jax.default_matmul_precision("highest"):
        assert_exact(gemm(a, b), 1 + 2**-20)
    assert ran(SPLIT_F32) if large else launched.names_match("sm75_simt_f32_*")
