"""A quantized array as it lies in memory: what products read, and what loaders write."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxgemm._base.meshes import split_like
from jaxgemm._base.tracing import Shape
from jaxgemm._quant.blocks import Block, block_count, repeated, with_entry


@dataclasses.dataclass(frozen=True)
class Storage:
    """Everything here but `axes` is in the order of the stored axes, leading ones included."""

    codes: Any  # of `code_type`, or uint8 if there is a `packed_axis`
    scale: Any  # of the same rank, with ceil(length / block) entries along each axis
    zero_point: Any | None  # of the scale's shape
    code_type: np.dtype
    shape: tuple[int, ...]  # of the codes once unpacked
    block: tuple[int | None, ...]  # for every axis; None for the whole of it
    packed_axis: int | None  # see packing.py
    axes: tuple[int, ...]  # the array that it stands for is `stored.transpose(axes)`
    dtype: np.dtype  # of that array
    # Stored index i along `order_axis` is index `order[..., i]` of that array. The other axes of
    # `order` are the first stored ones.
    order: Any | None = None
    order_axis: int | None = None


def logical_shape(storage: Storage) -> Shape:
    return tuple(storage.shape[axis] for axis in storage.axes)


def map_scales(storage: Storage, fn: Callable[[Any], Any]) -> Storage:
    """Applies `fn` to the scale and to the zero point, which always have one shape."""
    zero_point = None if storage.zero_point is None else fn(storage.zero_point)
    return dataclasses.replace(storage, scale=fn(storage.scale), zero_point=zero_point)


def order_leading_axes(storage: Storage) -> int:
    """How many of the first stored axes have an order for each index."""
    return 0 if storage.order is None else storage.order.ndim - 1


def with_leaves_transposed(storage: Storage, axes: Sequence[int]) -> Storage:
    """The same array with its leaves transposed by `axes`, which leave the order's own in place."""

    def transposed(leaf: Any) -> Any:
        leaf = leaf.transpose(axes)
        return np.ascontiguousarray(leaf) if isinstance(leaf, np.ndarray) else leaf

    return dataclasses.replace(
        map_scales(storage, transposed),
        codes=transposed(storage.codes),
        shape=tuple(storage.shape[axis] for axis in axes),
        block=tuple(storage.block[axis] for axis in axes),
        axes=tuple(map(axes.index, storage.axes)),
        packed_axis=None if storage.packed_axis is None else axes.index(storage.packed_axis),
        order_axis=None if storage.order_axis is None else axes.index(storage.order_axis),
    )


def with_packed_axis_major(storage: Storage) -> Storage:
    """Swaps the last two stored axes if the last is packed, which the kernels cannot read."""
    rank = len(storage.shape)
    if storage.packed_axis != rank - 1 or order_leading_axes(storage) > rank - 2:
        return storage
    return with_leaves_transposed(storage, (*range(rank - 2), rank - 1, rank - 2))


def with_axes_replaced(
    storage: Storage, axis: int, count: int, shape: Shape, block: Block, position: int | None = None
) -> Storage:
    """Records that `count` stored axes from `axis` on are now `shape`. The leaves already are.

    They are neighbours in the array too, from `position` on. If the last was packed, it still is.
    """
    position = storage.axes.index(axis) if position is None else position

    def moved(old: int) -> int:
        return old if old < axis else old + len(shape) - count

    return dataclasses.replace(
        storage,
        shape=(*storage.shape[:axis], *shape, *storage.shape[axis + count :]),
        block=(*storage.block[:axis], *block, *storage.block[axis + count :]),
        axes=(
            *map(moved, storage.axes[:position]),
            *range(axis, axis + len(shape)),
            *map(moved, storage.axes[position + count :]),
        ),
        packed_axis=None if storage.packed_axis is None else moved(storage.packed_axis),
        order_axis=None if storage.order_axis is None else moved(storage.order_axis),
    )


def refined(storage: Storage, axis: int, size: int) -> Storage:
    """The same values in blocks of `size` along `axis`, which divides the present size."""
    present = storage.block[axis]
    if present is None or present == size:
        return storage
    times, count = present // size, block_count(storage.shape[axis], size)
    shape = with_entry(storage.scale.shape, axis, count)

    def repeat(leaf: Any) -> Any:
        if isinstance(leaf, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(shape, leaf.dtype)
        if isinstance(leaf, np.ndarray):
            return repeated(leaf, axis, times, count)
        return split_like(leaf, [shape], lambda x: [repeated(x, axis, times, count)], leaf)[0]

    block = with_entry(storage.block, axis, size)
    return dataclasses.replace(map_scales(storage, repeat), block=block)
