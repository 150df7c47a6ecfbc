"""A quantized array as it lies in memory: what products read, and what loaders write."""

from __future__ import annotations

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

    @classmethod
    def as_given(cls, codes: Any, scale: Any, zero_point: Any, block: Block, dtype: Any) -> Storage:
        """With one code an element, and the array's own axes."""
        axes = tuple(range(len(codes.shape)))
        return cls(codes, scale, zero_point, codes.dtype, codes.shape, block, None, axes, dtype)

    @property
    def logical_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.axes)

    def map_scales(self, fn: Callable[[Any], Any]) -> Storage:
        """Applies `fn` to the scale and to the zero point, which always have one shape."""
        zero_point = None if self.zero_point is None else fn(self.zero_point)
        return dataclasses.replace(self, scale=fn(self.scale), zero_point=zero_point)

    @property
    def order_leading_axes(self) -> int:
        """How many of the first stored axes have an order for each index."""
        return 0 if self.order is None else self.order.ndim - 1

    def with_leaves_transposed(self, axes: Sequence[int]) -> Storage:
        """The same array, its leaves transposed by `axes`, which leave the order's in place."""

        def transposed(leaf: Any) -> Any:
            leaf = leaf.transpose(axes)
            return np.ascontiguousarray(leaf) if isinstance(leaf, np.ndarray) else leaf

        return dataclasses.replace(
            self.map_scales(transposed),
            codes=transposed(self.codes),
            shape=tuple(self.shape[axis] for axis in axes),
            block=tuple(self.block[axis] for axis in axes),
            axes=tuple(map(axes.index, self.axes)),
            packed_axis=None if self.packed_axis is None else axes.index(self.packed_axis),
            order_axis=None if self.order_axis is None else axes.index(self.order_axis),
        )

    def with_packed_axis_major(self) -> Storage:
        """Swaps the last two stored axes if the last is packed, which the kernels cannot read."""
        rank = len(self.shape)
        if self.packed_axis != rank - 1 or self.order_leading_axes > rank - 2:
            return self
        return self.with_leaves_transposed((*range(rank - 2), rank - 1, rank - 2))

    def with_axes_replaced(
        self, axis: int, count: int, shape: Shape, block: Block, position: int | None = None
    ) -> Storage:
        """Records that `count` stored axes from `axis` on are now `shape`, as in the leaves.

        They are neighbours in the array too, from `position` on. A packed last one stays packed.
        """
        position = self.axes.index(axis) if position is None else position

        def moved(old: int) -> int:
            return old if old < axis else old + len(shape) - count

        return dataclasses.replace(
            self,
            shape=(*self.shape[:axis], *shape, *self.shape[axis + count :]),
            block=(*self.block[:axis], *block, *self.block[axis + count :]),
            axes=(
                *map(moved, self.axes[:position]),
                *range(axis, axis + len(shape)),
                *map(moved, self.axes[position + count :]),
            ),
            packed_axis=None if self.packed_axis is None else moved(self.packed_axis),
            order_axis=None if self.order_axis is None else moved(self.order_axis),
        )

    def refined(self, axis: int, size: int) -> Storage:
        """The same values in blocks of `size` along `axis`, which divides the present size."""
        present = self.block[axis]
        if present is None or present == size:
            return self
        times, count = present // size, block_count(self.shape[axis], size)
        shape = with_entry(self.scale.shape, axis, count)

        def repeat(leaf: Any) -> Any:
            if isinstance(leaf, jax.ShapeDtypeStruct):
                return jax.ShapeDtypeStruct(shape, leaf.dtype)
            if isinstance(leaf, np.ndarray):
                return repeated(leaf, axis, times, count)
            return split_like(leaf, [shape], lambda x: [repeated(x, axis, times, count)], leaf)[0]

        block = with_entry(self.block, axis, size)
        return dataclasses.replace(self.map_scales(repeat), block=block)


_ARRAYS = ["codes", "scale", "zero_point", "order"]
jax.tree_util.register_dataclass(
    Storage, _ARRAYS, [x.name for x in dataclasses.fields(Storage) if x.name not in _ARRAYS]
)
