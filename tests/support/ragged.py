"""Ragged products in NumPy, in float64, and group sizes to try them on."""

import numpy as np
from hypothesis import strategies as st
from jax import lax

from support.arrays import f64

# [M, K] x [M, N] -> [G, K, N]: the weight gradient of `ragged_dot`.
RAGGED_CONTRACTING = lax.RaggedDotDimensionNumbers((((0,), (0,)), ((), ())), (0,), ())
INT32_MAX = 2**31 - 1


def group_rows(sizes, rows, groups=None, offset=0):
    """A slice for each of `groups` groups from `offset` on, with the documented clamping."""
    slices, start = {}, 0
    for group, size in enumerate(np.asarray(sizes).tolist()):
        end = min(start + max(size, 0), rows)
        slices[group], start = slice(start, end), end
    count = len(slices) if groups is None else groups
    return [slices.get(int(offset) + index, slice(0, 0)) for index in range(count)]


def rows_product(lhs, rhs, sizes, offset=0):
    """`ragged_dot`: `[M, K] x [G, K, N] -> [M, N]`."""
    lhs, rhs = f64(lhs), f64(rhs)
    result = np.zeros((len(lhs), rhs.shape[-1]))
    for rows, matrix in zip(group_rows(sizes, len(lhs), len(rhs), offset), rhs, strict=True):
        result[rows] = lhs[rows] @ matrix
    return result


def depth_product(lhs, rhs, sizes, groups=None, offset=0):
    """`[M, K] x [M, N] -> [groups, K, N]`."""
    lhs, rhs = f64(lhs), f64(rhs)
    matrices = [lhs[x].T @ rhs[x] for x in group_rows(sizes, len(lhs), groups, offset)]
    return np.reshape(matrices, (len(matrices), lhs.shape[1], rhs.shape[1]))


def value_and_gradients(lhs, rhs, sizes, cotangent, offset=0):
    """`ragged_dot`, and the cotangents of `lhs` and `rhs`."""
    return (
        rows_product(lhs, rhs, sizes, offset),
        rows_product(cotangent, f64(rhs).swapaxes(1, 2), sizes, offset),
        depth_product(lhs, cotangent, sizes, len(rhs), offset),
    )


def multinomial_sizes(groups, rows, seed=0):
    """Each row picks a group at random."""
    rng = np.random.default_rng([seed, groups, rows])
    return rng.multinomial(rows, np.full(groups, 1 / groups)).astype(np.int32)


@st.composite
def any_sizes(draw, groups, rows):
    """Even or lopsided, with empty groups, and sometimes too few rows, too many or nonsense."""
    cuts = sorted(draw(st.lists(st.integers(0, rows), min_size=groups, max_size=groups)))
    if draw(st.booleans()):
        cuts[-1] = rows
    sizes = np.diff([0, *cuts]).astype(np.int32)
    odd = st.sampled_from([0, 0, 1, -1, -INT32_MAX - 1, rows, INT32_MAX])
    for group in draw(st.lists(st.integers(0, groups - 1), max_size=2)):
        sizes[group] = draw(odd)
    return sizes
