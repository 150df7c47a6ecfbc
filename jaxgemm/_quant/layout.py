"""The static part of a `QuantizedArray`, the names of its leaves, and the check that they agree."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxgemm._base.dtypes import INT8, SCALE_TYPES, UINT8, default_value_type, one_of
from jaxgemm._base.tracing import Shape
from jaxgemm._quant import packing
from jaxgemm._quant.blocks import Block, ends_short, scale_shape, without_leading_ones
from jaxgemm._quant.storage import Storage


@dataclasses.dataclass(frozen=True)
class Layout:
    """What a `Storage` holds besides arrays, for its trailing axes only.

    Axes are stored ones, counted from the end, so leading axes can come and go.
    """

    code_type: np.dtype
    block: Block
    axes: tuple[int, ...]  # without those in front that stay in place
    packed_axis: int | None
    order_axis: int | None
    has_zero_point: bool
    # (axis, length) for each axis whose leaves cannot be cut or joined along it: it has an order,
    # or its last run or block is short.
    fixed_lengths: tuple[tuple[int, int], ...]
    dtype: np.dtype | None  # None follows the scale, so that casting the scale casts the array

    @classmethod
    def of(cls, storage: Storage) -> Layout:
        rank = len(storage.shape)
        in_place = next((i for i, axis in enumerate(storage.axes) if axis != i), rank)
        follows_scale = storage.dtype == default_value_type(storage.scale.dtype)
        return cls(
            code_type=np.dtype(storage.code_type),
            block=without_leading_ones(tuple(storage.block)),
            axes=tuple(int(axis) - rank for axis in storage.axes[in_place:]),
            packed_axis=None if storage.packed_axis is None else storage.packed_axis - rank,
            order_axis=None if storage.order_axis is None else storage.order_axis - rank,
            has_zero_point=storage.zero_point is not None,
            fixed_lengths=_fixed_lengths(storage),
            dtype=None if follows_scale else np.dtype(storage.dtype),
        )

    @functools.cached_property
    def rank(self) -> int:
        """How many trailing axes it describes."""
        marked = (self.packed_axis or 0, self.order_axis or 0)
        return max(len(self.block), len(self.axes), -min(marked))

    @functools.cached_property
    def leaf_names(self) -> dict[str, str]:
        """By field of `Storage`. This is format version 1: saved checkpoints depend on it.

        A name says whatever the shapes cannot, so a checkpoint fits no template of another meaning.
        That includes the code type, since Orbax converts a leaf to its template's type.
        """
        lengths = dict(self.fixed_lengths)
        parts = ["qvalue"]
        if self.code_type != INT8:
            parts.append(self.code_type.name)
        if self.packed_axis is not None:
            parts.append(f"pack{-self.packed_axis}")
            if filler := -lengths.get(self.packed_axis, 0) % packing.RUN:
                parts.append(f"fill{filler}")
        if self.axes:
            parts.append("axes" + "x".join(str(axis + len(self.axes)) for axis in self.axes))
        block = self.full_block(self.rank)
        if any(ends_short(length, block[axis]) for axis, length in lengths.items()):
            parts.append("block" + "x".join(str(size or "all") for size in self.block))
        names = {"codes": "_".join(parts), "scale": "scale"}
        if self.has_zero_point:
            names["zero_point"] = "zero_point"
        if self.order_axis is not None:
            names["order"] = "order" if self.order_axis == -2 else f"order_axis{-self.order_axis}"
        return names

    def full_block(self, rank: int) -> Block:
        return (1,) * (rank - len(self.block)) + self.block

    def full_axes(self, rank: int) -> tuple[int, ...]:
        return (*range(rank - len(self.axes)), *(axis + rank for axis in self.axes))

    def stored_shape(self, codes: Any) -> Shape:
        """The shape of `codes` once unpacked."""
        _check_is_array("qvalue", codes)
        shape = list(codes.shape)
        if len(shape) < self.rank:
            raise ValueError(
                f"This QuantizedArray's layout covers its last {self.rank} axes, but its codes "
                f"have shape {tuple(shape)}. vmap, scan and jax.tree.map can take only the axes "
                "in front of those. Index the array itself, or call .dequantize() first."
            )
        if (axis := self.packed_axis) is not None:
            length = dict(self.fixed_lengths).get(axis, 2 * shape[axis])
            if packing.packed_length(length) != shape[axis]:
                raise _cut_leaves(codes)
            shape[axis] = length
        return tuple(shape)

    def storage(self, leaves: dict[str, Any]) -> Storage:
        """Checks the leaves, which a transformation or a checkpoint may have replaced."""
        shape = self.stored_shape(leaves["codes"])
        for field in list(leaves)[1:]:
            _check_is_array(field, leaves[field])
        rank = len(shape)
        storage = Storage(
            codes=leaves["codes"],
            scale=leaves["scale"],
            zero_point=leaves.get("zero_point"),
            code_type=self.code_type,
            shape=shape,
            block=self.full_block(rank),
            packed_axis=None if self.packed_axis is None else self.packed_axis + rank,
            axes=self.full_axes(rank),
            dtype=self.value_type(leaves["scale"]),
            order=leaves.get("order"),
            order_axis=None if self.order_axis is None else self.order_axis + rank,
        )
        check_leaves(storage)
        if _fixed_lengths(storage) != self.fixed_lengths:
            raise _cut_leaves(storage.codes)
        return storage

    def value_type(self, scale: Any) -> np.dtype:
        if self.dtype is not None:
            return self.dtype
        _check_is_array("scale", scale)
        return default_value_type(scale.dtype)


def check_leaves(storage: Storage) -> None:
    """Errors give shapes as the user sees them, not as they are stored."""

    def logical(entries: tuple[Any, ...]) -> tuple[Any, ...]:
        fits = len(entries) == len(storage.axes)
        return tuple(entries[axis] for axis in storage.axes) if fits else entries

    held_in = storage.code_type if storage.packed_axis is None else UINT8
    if storage.codes.dtype != held_in:
        raise TypeError(
            f"qvalue holds {storage.code_type} codes in a leaf of type {held_in}, but that leaf is "
            f"now {storage.codes.dtype}. Leave the codes out of casts and optimizer updates: "
            "is_leaf=lambda x: isinstance(x, QuantizedArray) stops jax.tree.map at the array."
        )
    if storage.scale.dtype not in SCALE_TYPES:
        one_of("scale's type", storage.scale.dtype, SCALE_TYPES, "Convert it with astype.")
    needed = scale_shape(storage.shape, storage.block)
    for name, leaf in (("scale", storage.scale), ("zero_point", storage.zero_point)):
        if leaf is not None and tuple(leaf.shape) != needed:
            is_transposed = tuple(leaf.shape) == (*needed[:-2], *needed[:-3:-1])
            raise ValueError(
                f"{name} has shape {logical(tuple(leaf.shape))}, but codes of shape "
                f"{logical(storage.shape)} with block={logical(storage.block)} need "
                f"{logical(needed)}: one entry for each block, a short last one included. "
                + (f"Transpose {name}." if is_transposed else f"Change {name} or block.")
            )
    if storage.order_axis is not None:
        _check_order(storage.order, storage.shape, storage.order_axis)


def _check_order(order: Any, shape: Shape, axis: int) -> None:
    if not jnp.issubdtype(order.dtype, jnp.integer):
        raise TypeError(f"order must hold integers, got {order.dtype}. Pass argsort(g_idx).")
    allowed = [(*shape[:leading], shape[axis]) for leading in range(axis + 1)]
    if tuple(order.shape) not in allowed:
        raise ValueError(
            f"order has shape {tuple(order.shape)}, but it permutes the grouped axis, of length "
            f"{shape[axis]}. It must have shape {' or '.join(map(str, allowed))}."
        )


def _fixed_lengths(storage: Storage) -> tuple[tuple[int, int], ...]:
    return tuple(
        (axis - len(storage.shape), length)
        for axis, length in enumerate(storage.shape)
        if axis == storage.order_axis
        or ends_short(length, storage.block[axis])
        or (axis == storage.packed_axis and length % packing.RUN)
    )


def _check_is_array(name: str, leaf: Any) -> None:
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        raise TypeError(
            f"This QuantizedArray's {name} is {leaf!r}, not an array, so it has no values. "
            "If it is one part of a partitioned tree, combine the parts first."
        )


def _cut_leaves(codes: Any) -> ValueError:
    return ValueError(
        f"This QuantizedArray's leaves were cut or joined (its codes now have shape "
        f"{tuple(codes.shape)}) inside a block, inside a run of {packing.RUN} packed codes, or "
        "along an axis with an order. Index the array itself, or split it with .shard(), whose "
        "leaves' shardings are the ones to give shard_map."
    )
