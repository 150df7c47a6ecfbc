"""Operands whose product is known, or shows a kernel's rounding or its way with infinities."""

import functools

import jax.numpy as jnp
import numpy as np

import jaxgemm
from tools.fuzz.oracles.arrays import f64


def as_tf32(values):
    """Rounded to nearest. How a tie goes is left open, so tests have none."""
    return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def without_ties(values):
    return (values.view(np.uint32) | 1).view(np.float32)


def with_nan_and_inf(m, k, n, dtype):
    """Three matrices of a and of b, and their products. The middle ones have such corners."""
    rng, dtype = np.random.default_rng(0), jnp.dtype(dtype)
    # Every bit of its payload is set, as in the NaN that a GPU makes, so rounding may overflow it.
    nan = np.array(2 ** (8 * dtype.itemsize - 1) - 1, f"u{dtype.itemsize}").view(dtype)
    # Positive, so that an inf turns into NaN only where a kernel multiplies it by padding.
    a, b = (rng.integers(1, 3, shape).astype(dtype) for shape in [(3, m, k), (3, k, n)])
    expected = f64(a) @ f64(b)
    a[1, 0, 0] = b[1, 0, 0] = nan
    a[1, -1, -1] = b[1, -1, -1] = np.inf
    expected[1, -1, :] = expected[1, :, -1] = np.inf
    expected[1, 0, :] = expected[1, :, 0] = np.nan
    return a, b, expected


def full(shape, value=1, dtype="bfloat16"):
    return np.full(shape, value).astype(jnp.dtype(dtype))


ONES = full((64, 64))
gemm_to_f32 = functools.partial(jaxgemm.gemm, out_dtype="float32")
matmul_to_f32 = functools.partial(jnp.matmul, preferred_element_type="float32")
