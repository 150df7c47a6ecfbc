"""Indexes a `Storage`, exactly: where a selection cuts blocks, their scales are repeated."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base.dtypes import is_integer
from jaxgemm._base.errors import advised
from jaxgemm._base.meshes import gathered_sharding, on_auto_axes, split_like
from jaxgemm._quant.blocks import block_count, with_entry
from jaxgemm._quant.packing import RUN, RUN_BYTES, packed, packed_length, unpacked
from jaxgemm._quant.reshaping import with_new_axis
from jaxgemm._quant.storage import (
    Storage,
)


def indexed(storage: Storage, key: Any) -> Storage:
    """As NumPy, for integers, slices, `...`, None and at most one array of integers."""
    given = [_checked(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    entries = _without_ellipsis(given, storage.logical_shape)
    arrays = [i for i, entry in enumerate(entries) if getattr(entry, "ndim", 0)]
    if len(arrays) > 1:
        raise IndexError(
            f"A QuantizedArray takes at most one array of indices, got {len(arrays)}. "
            "Index one axis at a time, or call .dequantize() first."
        )

    # In stored order, so that an order has lost its leading axes before its own is indexed.
    selections = [entry for entry in entries if entry is not None]
    axis = 0
    for position in np.argsort(storage.axes).tolist():
        entry = selections[position]
        if isinstance(entry, slice):
            storage = _sliced(storage, axis, entry)
        else:
            storage = _gathered(storage, axis, _in_range(entry, storage.shape[axis], position))
        axis += _result_rank(entry)

    starts = np.cumsum([0, *map(_result_rank, entries)]).tolist()
    for entry, start in zip(entries, starts, strict=False):
        if entry is None:
            storage = with_new_axis(storage, start)
    if arrays and _are_apart(given):
        start, stop = starts[arrays[0]], starts[arrays[0] + 1]
        axes = storage.axes[start:stop] + storage.axes[:start] + storage.axes[stop:]
        storage = dataclasses.replace(storage, axes=axes)
    return packed(storage)


def _checked(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    indices = np.asarray(entry) if isinstance(entry, int | list | np.generic) else entry
    if isinstance(indices, jax.Array | np.ndarray) and is_integer(indices.dtype):
        return indices
    raise IndexError(
        "A QuantizedArray is indexed by integers, slices, ..., None and one array of integers, got "
        f"{getattr(indices, 'dtype', type(entry).__name__)}. Call .dequantize() first."
    )


def _without_ellipsis(entries: list[Any], shape: tuple[int, ...]) -> list[Any]:
    ellipses = [i for i, entry in enumerate(entries) if entry is ...]
    used = sum(entry is not None for entry in entries) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError(f"An index can have one ..., got {len(ellipses)}.")
    if used > len(shape):
        raise IndexError(f"Got {used} indices for an array of shape {shape}, which has fewer axes.")
    at = ellipses[0] if ellipses else len(entries)
    return [*entries[:at], *[slice(None)] * (len(shape) - used), *entries[at + 1 :]]


def _result_rank(entry: Any) -> int:
    return getattr(entry, "ndim", 1)


def _are_apart(entries: list[Any]) -> bool:
    """NumPy puts an array's axes first if anything parts it from an integer index."""
    places = [i for i, entry in enumerate(entries) if hasattr(entry, "ndim")]
    return places[-1] - places[0] >= len(places)


def _in_range(indices: Any, length: int, position: int) -> Any:
    """Negative ones count from the end. A JAX array's are clamped, as JAX itself does."""
    if isinstance(indices, jax.Array):
        indices = indices.astype(int)
        return jnp.clip(jnp.where(indices < 0, indices + length, indices), 0, length - 1)
    indices = indices.astype(np.int64)
    if (outside := indices[(indices < -length) | (indices >= length)]).size:
        raise IndexError(
            f"Index {outside[0]} is out of bounds for axis {position}, of length {length}."
        )
    return np.where(indices < 0, indices + length, indices)


def _along(leaf: Any, axis: int, index: Any) -> Any:
    before = (slice(None),) * axis
    if isinstance(index, slice):
        if isinstance(leaf, np.ndarray):
            return leaf[*before, index]
        shape = with_entry(leaf.shape, axis, len(range(leaf.shape[axis])[index]))
        return split_like(leaf, [shape], lambda leaf: [leaf[*before, index]], leaf)[0]
    if (sharding := gathered_sharding(leaf, axis, index)) is not None:
        gather = on_auto_axes(lambda x, i: jnp.asarray(x)[*before, i], sharding.mesh, sharding)
        return gather(leaf, jnp.asarray(index))
    if isinstance(index, jax.Array):
        return jnp.asarray(leaf)[*before, index]
    return leaf[*before, index if index.ndim else int(index), ...]  # an int slices: no gather


def _sliced(storage: Storage, axis: int, piece: slice) -> Storage:
    length = storage.shape[axis]
    if piece in (slice(None), slice(0, length, 1)):  # `indices` would refuse a symbolic length
        return storage
    start, stop, step = piece.indices(length)
    if (start, stop, step) == (0, length, 1):
        return storage
    if step != 1 or start >= stop or axis == storage.order_axis:
        return _gathered(storage, axis, np.arange(start, stop, step))

    if (size := storage.block[axis]) is not None:
        if start // size != (stop - 1) // size:
            size = math.gcd(size, start)
            storage = storage.refined(axis, size)
        blocks = slice(start // size, block_count(stop, size))
        storage = storage.map_scales(lambda leaf: _along(leaf, axis, blocks))
    if axis == storage.packed_axis and (start % RUN or (stop % RUN and stop < length)):
        storage = unpacked(storage)
    if axis == storage.packed_axis:
        piece = slice(packed_length(start), packed_length(stop))
    has_order = axis < storage.order_leading_axes
    return dataclasses.replace(
        storage,
        codes=_along(storage.codes, axis, piece),
        order=_along(storage.order, axis, piece) if has_order else storage.order,
        shape=with_entry(storage.shape, axis, stop - start),
    )


def _gathered(storage: Storage, axis: int, indices: Any) -> Storage:
    """Replaces `axis` with the axes of `indices`."""
    if axis == storage.order_axis:
        indices = _along(_stored_indices(storage.order), 0, indices)
        storage = dataclasses.replace(storage, order=None, order_axis=None)
    elif axis < storage.order_leading_axes:
        storage = dataclasses.replace(storage, order=_along(storage.order, axis, indices))

    if axis == storage.packed_axis:
        pairs = _along(storage.codes, axis, indices // RUN * RUN_BYTES + indices % RUN_BYTES)
        shifts = np.uint8(4) * (indices % RUN >= RUN_BYTES).astype(np.uint8)
        shifts = shifts.reshape((1,) * axis + shifts.shape + (1,) * (len(storage.shape) - axis - 1))
        xp: Any = jnp if isinstance(pairs, jax.Array) else np
        storage = dataclasses.replace(
            storage, codes=xp.asarray(pairs >> shifts & 15), packed_axis=None
        )
    else:
        storage = dataclasses.replace(storage, codes=_along(storage.codes, axis, indices))

    size, rank = storage.block[axis], np.ndim(indices)
    if size is None or (size > 1 and storage.scale.shape[axis] == 1):
        size, blocks = None, np.zeros((1,) * rank, np.int32)
    else:
        size, blocks = 1, indices // size
    storage = storage.map_scales(lambda leaf: _along(leaf, axis, blocks))
    return storage.with_axes_replaced(axis, 1, np.shape(indices), (size,) * rank)


def _stored_indices(order: Any) -> Any:
    if order.ndim > 1:
        raise advised(
            IndexError,
            f"This QuantizedArray has an order for each of its leading indices (shape "
            f"{order.shape}), so each would select other codes along the grouped axis",
            "Index the leading axes with integers, use jax.vmap, or call .dequantize() first.",
        )
    return order.argsort()
