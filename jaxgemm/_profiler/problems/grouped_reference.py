"""A grouped problem's bounds: those of a dense product for each group, cut out on the host."""

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from jaxgemm._profiler.checking.verification import Bounds
from jaxgemm._profiler.problems.operand import values_of

if TYPE_CHECKING:
    from jaxgemm._profiler.problems.grouped import GroupedProblem

_MOST_PADDING = 4  # a group's rows are padded with zeros to at most this many times their number
_FEW_ROWS = 16  # or to this many


def bounds(
    problem: "GroupedProblem", a: Any, b: Any, rules: Mapping[str, jax.Array], sums_rows: bool
) -> Bounds:
    """It reads no sizes from the device. What belongs to no group must be exactly 0."""
    if isinstance(a, jaxgemm.QuantizedArray):  # its blocks may span groups
        a = values_of(a, jnp.float32)
    sizes = np.array(problem.sizes)
    starts = np.cumsum(sizes) - sizes

    def add_group(padded: int, found: Bounds, span: tuple[jax.Array, ...]) -> tuple[Bounds, None]:
        group, start, size = span
        offsets = jnp.arange(padded)
        rows = jnp.where(offsets < size, start + offsets, len(a))
        of_b = _rows_or_zeros(b, rows) if sums_rows else b[group]
        own = problem.on_rows(padded).bounds(_rows_or_zeros(a, rows), of_b, **rules)
        place = group if sums_rows else rows
        return jax.tree.map(lambda x, part: x.at[place].set(part, mode="drop"), found, own), None

    zeros = jnp.zeros_like(problem.result_shape)
    found = Bounds(zeros, zeros)
    for groups in _of_like_size(sizes):
        step = functools.partial(add_group, int(sizes[groups].max()))
        found, _ = jax.lax.scan(step, found, (groups, starts[groups], sizes[groups]))
    return found


def _rows_or_zeros(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x.at[rows].get(mode="fill", fill_value=0)


def _of_like_size(sizes: np.ndarray) -> Iterator[np.ndarray]:
    """The groups that have rows, in a few classes, each of which is one loop to compile."""
    left = np.flatnonzero(sizes)
    while left.size:
        largest = sizes[left].max()
        is_alike = (sizes[left] * _MOST_PADDING >= largest) | (largest <= _FEW_ROWS)
        yield left[is_alike]
        left = left[~is_alike]
