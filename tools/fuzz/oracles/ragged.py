"""Ragged products in NumPy, in float64, and group sizes to try them on."""

from typing import Any

import numpy as np
from jax import lax

from tools.fuzz.oracles.arrays import f64

# [M, K] x [M, N] -> [G, K, N]: the weight gradient of `ragged_dot`.
RAGGED_CONTRACTING = lax.RaggedDotDimensionNumbers((((0,), (0,)), ((), ())), (0,), ())


def group_rows(sizes: Any, rows: int, groups: int | None = None, offset: int = 0) -> list[slice]:
    """A slice for each of `groups` groups from `offset` on, with the documented clamping."""
    slices, start = {}, 0
    for group, size in enumerate(np.asarray(sizes).tolist()):
        end = min(start + max(size, 0), rows)
        slices[group], start = slice(start, end), end
    count = len(slices) if groups is None else groups
    return [slices.get(int(offset) + index, slice(0, 0)) for index in range(count)]


def rows_product(lhs: Any, rhs: Any, sizes: Any, offset: int = 0) -> np.ndarray:
    """`ragged_dot`: `[M, K] x [G, K, N] -> [M, N]`."""
    lhs, rhs = f64(lhs), f64(rhs)
    result = np.zeros((len(lhs), rhs.shape[-1]))
    for rows, matrix in zip(group_rows(sizes, len(lhs), len(rhs), offset), rhs, strict=True):
        result[rows] = lhs[rows] @ matrix
    return result


def depth_product(
    lhs: Any, rhs: Any, sizes: Any, groups: int | None = None, offset: int = 0
) -> np.ndarray:
    """`[M, K] x [M, N] -> [groups, K, N]`."""
    lhs, rhs = f64(lhs), f64(rhs)
    matrices = [lhs[x].T @ rhs[x] for x in group_rows(sizes, len(lhs), groups, offset)]
    return np.reshape(matrices, (len(matrices), lhs.shape[1], rhs.shape[1]))


def value_and_gradients(
    lhs: Any, rhs: Any, sizes: Any, cotangent: Any, offset: int = 0
) -> tuple[np.ndarray, ...]:
    """`ragged_dot`, and the cotangents of `lhs` and `rhs`."""
    return (
        rows_product(lhs, rhs, sizes, offset),
        rows_product(cotangent, f64(rhs).swapaxes(1, 2), sizes, offset),
        depth_product(lhs, cotangent, sizes, len(rhs), offset),
    )


def multinomial_sizes(groups: int, rows: int, seed: int = 0) -> np.ndarray:
    """Each row picks a group at random."""
    rng = np.random.default_rng([seed, groups, rows])
    return rng.multinomial(rows, np.full(groups, 1 / groups)).astype(np.int32)
