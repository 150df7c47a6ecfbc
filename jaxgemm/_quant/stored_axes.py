"""Bookkeeping for changes to the stored axes of a `Storage`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxgemm._quant.storage import Storage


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
