"""Blocks: how many elements share a scale along each axis."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim

from jaxgemm._base.tracing import Shape

Block = tuple[int | None, ...]


def checked_block(block: Any, shape: Shape) -> Block:
    """A user's `block`, with an entry for every axis of `shape`."""

    def is_size(size: Any) -> bool:
        return size is None or (isinstance(size, int | np.integer) and not isinstance(size, bool))

    if not isinstance(block, tuple | list) or not all(map(is_size, block)):
        raise TypeError(
            f"block must be a tuple with an int or None for each trailing axis, got {block!r}. "
            "For a [K, N] weight, (128, 1) is groups of 128 and (None, 1) is a scale a column. "
            "Under jax.jit, name it in static_argnames."
        )
    if any(size is not None and size < 1 for size in block):
        raise ValueError(
            f"block={tuple(block)} has a size below 1. For one scale along a whole axis, use None."
        )
    sizes = without_leading_ones(tuple(size if size is None else int(size) for size in block))
    if len(sizes) > len(shape):
        raise ValueError(
            f"block={tuple(block)} has {len(block)} entries, but the array has shape {shape}. "
            f"Give at most {len(shape)}, for its trailing axes."
        )
    return (1,) * (len(shape) - len(sizes)) + sizes


def without_leading_ones(block: Block) -> Block:
    return tuple(itertools.dropwhile(lambda size: size == 1, block))


def with_entry(entries: tuple[Any, ...], axis: int, entry: Any) -> tuple[Any, ...]:
    return (*entries[:axis], entry, *entries[axis + 1 :])


def block_count(length: int, size: int | None) -> int:
    return 1 if size is None else -(-length // size)


def scale_shape(shape: Shape, block: Block) -> Shape:
    return tuple(map(block_count, shape, block))


def ends_short(length: int, size: int | None) -> bool:
    """Whether the axis has several blocks, of which the last is shorter than the rest."""
    return size is not None and length % size != 0 and (is_symbolic_dim(length) or length > size)


def widest_axis(block: Block) -> int:
    """The axis with the largest block, which 4-bit codes are packed along."""

    def preference(axis: int) -> tuple[float, bool, int]:
        return block[axis] or np.inf, axis == len(block) - 2, axis

    return max(range(len(block)), key=preference)


def grouped_axis(block: Block) -> int:
    """The axis that an act-order permutes: the widest, leaving out whole axes if it can."""
    groups = tuple(size or 1 for size in block)
    return widest_axis(groups if max(groups) > 1 else block)


def repeated(entries: Any, axis: int, times: int, length: int) -> Any:
    """Each entry along `axis` taken `times` times, cut to `length`. NumPy stays NumPy.

    A broadcast and a reshape, unlike a gather, keep an axis sharded and transpose to a sum.
    """
    xp: Any = np if isinstance(entries, np.ndarray) else jnp
    before, count, after = entries.shape[:axis], entries.shape[axis], entries.shape[axis + 1 :]
    copies = xp.broadcast_to(xp.expand_dims(entries, axis + 1), (*before, count, times, *after))
    copies = copies.reshape(*before, count * times, *after)
    return copies if length == count * times else copies[(slice(None),) * axis + (slice(length),)]


def spread(entries: Any, shape: Shape, block: Block) -> Any:
    """One entry a block, made to broadcast against `shape`."""
    for axis, (length, size) in enumerate(zip(shape, block, strict=True)):
        if size is not None and entries.shape[axis] not in (1, length):
            entries = repeated(entries, axis, size, length)
    return entries
