"""Reshapes a `Storage`, as splits and merges of neighbouring axes that keep its blocks whole."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.errors import InconclusiveDimensionOperation
from jax.export import is_symbolic_dim

from jaxgemm._base.errors import advised
from jaxgemm._base.tracing import Shape
from jaxgemm._quant.blocks import Block, block_count, scale_shape
from jaxgemm._quant.packing import RUN, packed, unpacked
from jaxgemm._quant.storage import (
    Storage,
)

# Below the kernels' smallest group, repeating scales gains nothing over dequantizing.
SMALLEST_REFINED_BLOCK = 32


class _Inexact(Exception):
    """Says what stands in the way of one split or merge."""


def reshaped(storage: Storage, requested: Any) -> Storage:
    old = storage.logical_shape
    new = _resolved(requested, old)
    if new == old:
        return storage
    try:
        return packed(_reshape(storage, old, new))
    except (_Inexact, InconclusiveDimensionOperation) as error:
        reason = error if isinstance(error, _Inexact) else "that depends on a symbolic length"
        block = tuple(storage.block[axis] for axis in storage.axes)
        fault = f"A QuantizedArray of shape {old} with block={block} cannot take shape {new}"
        advice = "Reshape before quantizing, or call .dequantize() first."
        raise advised(ValueError, f"{fault}: {reason}", advice) from None


def with_new_axis(storage: Storage, position: int) -> Storage:
    """Stored no later than it stands, so that a new leading axis leads the leaves too."""
    axis = next((i for i in range(position) if storage.axes[i] != i), position)
    return _regrouped(storage, axis, 0, (1,), (1,), position)


def _resolved(requested: Any, old: Shape) -> Shape:
    if not all(isinstance(n, int | np.integer) or is_symbolic_dim(n) for n in requested):
        raise TypeError(f"shape must be a sequence of ints, got {requested!r}.")
    size, known = math.prod(old), math.prod(length for length in requested if length != -1)
    can_infer = list(requested).count(-1) == 1 and known != 0
    lengths = (size // known if n == -1 and can_infer else n for n in requested)
    new: Any = tuple(n if is_symbolic_dim(n) else int(n) for n in lengths)
    if math.prod(new) != size or any(length < 0 for length in new):
        raise ValueError(
            f"shape={tuple(requested)} does not hold the {size} elements of an array of shape "
            f"{old}. At most one length can be -1."
        )
    return new


def _reshape(storage: Storage, old: Shape, new: Shape) -> Storage:
    if 0 in old:
        raise _Inexact("it is empty")
    for position in reversed(range(len(old))):
        if old[position] == 1:
            storage = without_axis(storage, storage.axes[position])
    position = 0
    for merged, lengths in stretches(storage.logical_shape, [n for n in new if n != 1]):
        for outer in reversed(range(position, position + merged - 1)):
            storage = _merged(storage, outer)
        for offset, length in enumerate(lengths[:-1]):
            storage = _split(storage, storage.axes[position + offset], length)
        position += len(lengths)
    for position, length in enumerate(new):
        if length == 1:
            storage = with_new_axis(storage, position)
    return storage


def stretches(old: Shape, new: list[int]) -> Iterator[tuple[int, list[int]]]:
    """The shortest stretches of equal size: how many old axes each has, and its new lengths."""
    while old:
        olds = news = 1
        while (excess := math.prod(old[:olds]) - math.prod(new[:news])) != 0:
            olds, news = (olds, news + 1) if excess > 0 else (olds + 1, news)
        yield olds, new[:news]
        old, new = old[olds:], new[news:]


def without_axis(storage: Storage, axis: int) -> Storage:
    if axis == storage.order_axis:
        storage = dataclasses.replace(storage, order=None, order_axis=None)
    return _regrouped(
        unpacked(storage) if axis == storage.packed_axis else storage, axis, 1, (), ()
    )


def _split(storage: Storage, axis: int, outer: int) -> Storage:
    length, size = storage.shape[axis], storage.block[axis]
    inner = length // outer
    block: Block
    if size is None or size >= length:
        block = (None, None)
    elif inner % size == 0:
        block = (1, size)
    elif size % inner == 0:
        block = (size // inner, None)
    elif (common := math.gcd(size, inner)) % SMALLEST_REFINED_BLOCK == 0:
        storage, block = storage.refined(axis, common), (1, common)
    else:
        raise _Inexact(f"rows of {inner} would cut its blocks of {size}")
    if axis == storage.packed_axis and inner % RUN:
        storage = unpacked(storage)
    return _regrouped(storage, axis, 1, (outer, inner), block)


def _merged(storage: Storage, position: int) -> Storage:
    """Merges the array's axes `position` and `position + 1`."""
    storage = _with_stored_neighbours(storage, position)
    axis = storage.axes[position]
    (outer, inner), (outer_size, size) = storage.shape[axis:][:2], storage.block[axis:][:2]
    if size is None or block_count(inner, size) == 1:
        size = None if outer_size is None else outer_size * inner
    elif outer_size != 1:
        raise _Inexact("the elements that share a scale would no longer be neighbours")
    elif inner % size:
        raise _Inexact(f"a short block ends each row of {inner}")
    if storage.packed_axis == axis or (storage.packed_axis == axis + 1 and inner % RUN):
        storage = unpacked(storage)
    return _regrouped(storage, axis, 2, (outer * inner,), (size,))


def _with_stored_neighbours(storage: Storage, position: int) -> Storage:
    outer, inner = storage.axes[position : position + 2]
    if inner == outer + 1:
        return storage
    if min(outer, inner) < storage.order_leading_axes:
        raise _Inexact("each of its leading indices has its own order")
    axes = [axis for axis in range(len(storage.shape)) if axis != inner]
    axes.insert(axes.index(outer) + 1, inner)
    return storage.with_leaves_transposed(axes)


def _regrouped(
    storage: Storage, axis: int, count: int, shape: Shape, block: Block, position: int | None = None
) -> Storage:
    """Reshapes `count` stored axes from `axis` on, of which only the last may be packed."""
    stop, leading, order = axis + count, storage.order_leading_axes, storage.order

    def reshape(leaf: Any, lengths: Shape) -> Any:
        return leaf.reshape((*leaf.shape[:axis], *lengths, *leaf.shape[stop:]))

    if storage.order_axis in range(axis, stop):
        raise _Inexact("its order permutes an axis that would be split or merged")
    if axis < leading < stop:
        raise _Inexact("each of its leading indices has its own order")
    held = shape
    if storage.packed_axis in range(axis, stop):
        held = (*shape[:-1], shape[-1] // 2)
    storage = dataclasses.replace(
        storage.map_scales(lambda leaf: reshape(leaf, scale_shape(shape, block))),
        codes=reshape(storage.codes, held),
        order=reshape(order, shape) if axis < leading else order,
    )
    return storage.with_axes_replaced(axis, count, shape, block, position)
