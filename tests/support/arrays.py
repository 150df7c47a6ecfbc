"""Seeded test data, made by NumPy so that a new shape compiles nothing."""

import jax
import jax.numpy as jnp
import numpy as np


def normal(shape, dtype, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
    return jax.device_put(np.asarray(values).astype(jnp.dtype(dtype)))


def integers(shape, dtype, seed=0, bound=3):
    """Whole numbers within `bound` of zero: f32 sums their products exactly, in any order."""
    values = np.random.default_rng([seed, *shape]).integers(-bound, bound + 1, shape)
    return jax.device_put(np.asarray(values).astype(jnp.dtype(dtype)))


def f64(array):
    # NumPy reads one replica. The others' launches would count towards the next test.
    return np.asarray(jax.block_until_ready(array)).astype(np.float64)
