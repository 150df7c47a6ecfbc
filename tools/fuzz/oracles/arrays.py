"""Seeded data and its products, made by NumPy so that a new shape compiles nothing."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Shape = tuple[int, ...]
Block = tuple[int | None, ...]


def normal(shape: Shape, dtype: Any, seed: int = 0) -> jax.Array:
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
    return jax.device_put(np.asarray(values).astype(jnp.dtype(dtype)))


def integers(shape: Shape, dtype: Any, seed: int = 0, bound: int = 3) -> jax.Array:
    """Whole numbers within `bound` of zero: f32 sums their products exactly, in any order."""
    values = np.random.default_rng([seed, *shape]).integers(-bound, bound + 1, shape)
    return jax.device_put(np.asarray(values).astype(jnp.dtype(dtype)))


def f64(array: Any) -> np.ndarray:
    # NumPy reads one replica. The others' launches would count towards the next test.
    return np.asarray(jax.block_until_ready(array)).astype(np.float64)


def per_element(entries: Any, shape: Shape, block: Block) -> Any:
    """One entry a block, repeated for each of its elements."""
    block = (1,) * (len(shape) - len(block)) + block
    indices = (
        np.arange(length) // (size or length) for length, size in zip(shape, block, strict=True)
    )
    return entries[np.ix_(*indices)]


def einsum(of_a: str, of_b: str, of_y: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.einsum`, which before NumPy 2.4 does not give a batch to BLAS."""
    sizes = dict(zip(of_a + of_b, a.shape + b.shape, strict=True))
    batch = [x for x in of_y if x in of_a and x in of_b]
    m, n = [x for x in of_y if x not in of_b], [x for x in of_y if x not in of_a]
    k = [x for x in of_a if x not in of_y]

    def matrices(array: np.ndarray, own: str, *groups: list[str]) -> np.ndarray:
        grouped = array.transpose([own.index(x) for group in groups for x in group])
        shape = [math.prod(sizes[x] for x in group) for group in groups]
        return np.ascontiguousarray(grouped).reshape(shape)

    order = batch + m + n
    y = matrices(a, of_a, batch, m, k) @ matrices(b, of_b, batch, k, n)
    return y.reshape([sizes[x] for x in order]).transpose([order.index(x) for x in of_y])
