"""Operands that show a kernel's rounding, or what it does with values that are not finite."""

import jax.numpy as jnp
import numpy as np

from support.arrays import f64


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
