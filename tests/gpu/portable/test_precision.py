"""What each precision rounds: nothing, the operands to tf32, or the sums to f16."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_as_accurate_as_xla, assert_exact, f64
from support.forcing import stored_as
from support.groups import INSTANCES, each
from support.guard_bands import launch_guarded
from support.special_values import as_tf32, without_ties

import jaxgemm

pytestmark = pytest.mark.gpu

M, K, N = 144, 336, 80
F16_SUMS = "F16_F16_F16"


def launch(instance, a, b, layout="kn", split_k=1):
    problem = instance.matrices(*a.shape, b.shape[1], layout)
    inputs = dict(zip("ab", stored_as(layout, a, b), strict=True))
    request = {"kernel": instance.glob, "split_k": split_k, "workspace_bytes": 0}
    name, result = launch_guarded(problem, inputs, {}, **request)
    assert instance.has(name)
    return result[0]


def of_precision(precision):
    return each("instance", [x for x in INSTANCES if x.precision == precision and not x.is_integer])


@of_precision("full")
def test_f32_sums_are_as_accurate_as_xlas(instance):
    a, b = instance.inexact((M, K)), instance.inexact((K, N))
    assert_as_accurate_as_xla(launch(instance, a, b), a, b)


@pytest.mark.parametrize("layout", ["kn", "mk"])
@of_precision("tf32")
def test_tf32_rounds_the_operands_to_nearest_and_nothing_else(instance, layout):
    a, b = (without_ties(instance.inexact(shape)) for shape in [(M, K), (K, N)])
    assert_as_accurate_as_xla(launch(instance, a, b, layout), as_tf32(a), as_tf32(b))


@of_precision("tf32")
def test_tf32_keeps_every_nan_and_infinity(instance):
    """The first two have only bits that tf32 lacks."""
    bits = [0x7F800001, 0xFF801FFF, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800000, 0xFF800000]
    a, b = np.ones((M, K), np.float32), np.ones((K, N), np.float32)
    a.view(np.uint32)[: len(bits), 5] = bits
    expected = np.full((M, N), K, np.float32)
    expected[:4], expected[4], expected[5] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(launch(instance, a, b), expected)
    np.testing.assert_array_equal(launch(instance, b.T, a.T), expected.T)


@of_precision("f16")
def test_f16_sums_lose_no_more_than_their_roundings(instance):
    a, b = instance.inexact((M, K)), instance.inexact((K, N))
    result, truth = launch(instance, a, b), f64(a) @ f64(b)
    assert_exact(result, result.astype(np.float16))
    # Half a step of the largest sum, for each instruction.
    allowed = K / 16 * float(jnp.finfo("float16").eps) / 2 * np.abs(truth).max()
    assert np.abs(result - truth).max() <= allowed


def halves_after_2048():
    """Their product is 2052, but 2048 if it is summed in f16, where each half is lost."""
    b = np.zeros((9 * 64, 16), np.float16)
    b[::64], b[0] = 0.5, 2048
    return np.ones((16, len(b)), np.float16), b


@each("instance", [x for x in INSTANCES if x.dtype == "float16"])
def test_only_f16acc_kernels_sum_in_f16_and_none_adds_slices_so(instance):
    a, b = halves_after_2048()
    assert_exact(launch(instance, a, b), 2048 if "_f16acc_" in instance.glob else 2052)
    assert_exact(launch(instance, a, b, split_k=9), 2052)


@pytest.mark.parametrize("glob", [None, "sm80_mma_*", "sm75_wmma_*"])
def test_only_f16_f16_f16_asks_for_f16_sums(launched, glob):
    a, b = halves_after_2048()
    axes = ((1,), (0,)), ((), ())
    for precision in [None, "default", "highest", "F16_F16_F32", F16_SUMS]:
        launched.clear()
        with jaxgemm.options(kernel=glob, split_k=1):
            result = jaxgemm.dot_general(a, b, axes, precision, preferred_element_type="float16")
        (name,) = launched.names
        assert launched.names_match(glob or "*mma_*")
        assert ("_f16acc_" in name) == (precision == F16_SUMS)
        assert_exact(result, 2048 if precision == F16_SUMS else 2052)
