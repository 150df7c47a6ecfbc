"""`QuantizedArray`: the public face of a `Storage`, and a pytree."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._base.dtypes import VALUE_TYPES, one_of
from jaxgemm._base.tracing import Shape
from jaxgemm._quant import decoding
from jaxgemm._quant.blocks import Block, without_leading_ones
from jaxgemm._quant.construction import storage_from
from jaxgemm._quant.indexing import indexed
from jaxgemm._quant.layout import Layout
from jaxgemm._quant.packing import typed_codes
from jaxgemm._quant.reshaping import reshaped
from jaxgemm._quant.sharding import sharded
from jaxgemm._quant.storage import Storage


@jax.tree_util.register_pytree_with_keys_class
class QuantizedArray:
    """An array held as narrow codes. It stands for `(qvalue - zero_point) * scale`.

    It is a pytree: `jit` takes it, and `vmap`, `scan` and stacking work on its leading axes.
    NumPy arguments stay on the host until `shard` or `jax.device_put` places them.

    Args:
      qvalue: one code an element: int8, uint8, int4, uint4, float8_e4m3fn, float8_e5m2 or
        float4_e2m1fn. 4-bit codes are packed two to a byte.
      scale: f16, bf16, f32 or float8_e8m0fnu, with `ceil(length / block)` entries along each axis.
      zero_point: anything that broadcasts to the scale, or None for zero.
      block: how many elements share a scale along each trailing axis, None for the whole axis.
        For a `[K, N]` weight, `(128, 1)` is groups of 128 and `(None, 1)` is a scale a column.
      order: the act-order permutation of the grouped axis, `argsort(g_idx)`. Index `i` of `qvalue`
        along that axis is index `order[i]` of the array.
      dtype: the type it stands for. By default the scale's, or bf16 if that is float8_e8m0fnu.
    """

    __slots__ = ("__weakref__", "_layout", "_leaves")
    __array_ufunc__ = None  # so that NumPy leaves `x @ q` to __rmatmul__

    _layout: Layout
    _leaves: dict[str, Any]  # by field of `Storage`

    def __init__(
        self,
        qvalue: ArrayLike,
        scale: ArrayLike,
        zero_point: ArrayLike | None = None,
        *,
        block: tuple[int | None, ...],
        order: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._hold(storage_from(qvalue, scale, zero_point, block, order, dtype))

    @classmethod
    def _from_storage(cls, storage: Storage) -> QuantizedArray:
        """Copies nothing. The leaves need only a shape and a dtype."""
        array = object.__new__(cls)
        array._hold(storage)
        return array

    def _hold(self, storage: Storage) -> None:
        self._layout = Layout.of(storage)
        self._leaves = {field: getattr(storage, field) for field in self._layout.leaf_names}

    def _storage(self) -> Storage:
        """Every use of the values starts here, since this checks the leaves against the layout."""
        return self._layout.storage(self._leaves)

    def tree_flatten(self) -> tuple[Iterable[Any], Layout]:
        return tuple(self._leaves.values()), self._layout

    def tree_flatten_with_keys(self) -> tuple[Iterable[tuple[Any, Any]], Layout]:
        keys = map(jax.tree_util.GetAttrKey, self._layout.leaf_names.values())
        return tuple(zip(keys, self._leaves.values(), strict=True)), self._layout

    @classmethod
    def tree_unflatten(cls, layout: Layout, leaves: Iterable[Any]) -> QuantizedArray:
        array = object.__new__(cls)
        array._layout = layout
        array._leaves = dict(zip(layout.leaf_names, leaves, strict=True))
        return array

    @property
    def shape(self) -> Shape:
        stored = self._layout.stored_shape(self._leaves["codes"])
        return tuple(stored[axis] for axis in self._layout.full_axes(len(stored)))

    @property
    def dtype(self) -> np.dtype:
        """The type it stands for. That of the codes is `code_type`."""
        return self._layout.value_type(self._leaves["scale"])

    @property
    def code_type(self) -> np.dtype:
        return self._layout.code_type

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Of all the leaves together."""
        return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in self._leaves.values())

    @property
    def block(self) -> Block:
        """For the trailing axes, without leading 1s."""
        rank = self._layout.rank
        stored = self._layout.full_block(rank)
        return without_leading_ones(tuple(stored[axis] for axis in self._layout.full_axes(rank)))

    @property
    def qvalue(self) -> Any:
        """One code an element, as the constructor takes them. 4-bit codes are unpacked."""
        codes = self._leaves["codes"]
        if self._layout.packed_axis is not None and isinstance(codes, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(self.shape, self.code_type)
        if self._layout.packed_axis is not None and isinstance(codes, jax.Array | np.ndarray):
            codes = typed_codes(self._storage())
        return self._view(codes)

    @property
    def scale(self) -> Any:
        return self._view(self._leaves["scale"])

    @property
    def zero_point(self) -> Any | None:
        return self._view(self._leaves.get("zero_point"))

    @property
    def order(self) -> Any | None:
        return self._leaves.get("order")

    if not TYPE_CHECKING:  # which would take any misspelling for a leaf

        def __getattr__(self, name: str) -> Any:
            """The leaves as they are stored, under the names in their key paths."""
            if not name.startswith("_"):
                for field, leaf_name in self._layout.leaf_names.items():
                    if leaf_name == name:
                        return self._leaves[field]
            advice = " For an array, call .dequantize()." if hasattr(jax.Array, name) else ""
            raise AttributeError(f"A QuantizedArray has no attribute {name!r}.{advice}")

    def _view(self, leaf: Any) -> Any:
        """With the array's axes. A leaf that has none, such as a mask, is its own view."""
        if not self._layout.axes or not hasattr(leaf, "ndim") or leaf.ndim < self._layout.rank:
            return leaf
        axes = self._layout.full_axes(leaf.ndim)
        if isinstance(leaf, jax.ShapeDtypeStruct):
            return jax.eval_shape(lambda x: x.transpose(axes), leaf)
        return leaf.transpose(axes)

    def dequantize(self) -> jax.Array:
        """`(qvalue - zero_point) * scale`, computed in f32 and rounded once to `dtype`."""
        return decoding.dequantize(self._storage())

    def astype(self, dtype: DTypeLike) -> QuantizedArray:
        """The same codes and scales, standing for another floating-point type."""
        advice = "For any other type, call .dequantize() first."
        dtype = one_of("A QuantizedArray's dtype", dtype, VALUE_TYPES, advice)
        return self._from_storage(dataclasses.replace(self._storage(), dtype=dtype))

    def transpose(self, *axes: Any) -> QuantizedArray:
        """As `jax.Array.transpose`. It moves no data: the result has the same leaves."""
        storage = self._storage()
        rank = len(storage.shape)
        given = axes[0] if len(axes) == 1 and not isinstance(axes[0], int | np.integer) else axes
        given = tuple(reversed(range(rank)) if given is None or not axes else given)
        if sorted(axis + rank if axis < 0 else axis for axis in given) != list(range(rank)):
            raise ValueError(
                f"axes={given} must name each axis of an array of shape {self.shape} once."
            )
        permuted = tuple(storage.axes[axis] for axis in given)
        return self._from_storage(dataclasses.replace(storage, axes=permuted))

    @property
    def T(self) -> QuantizedArray:
        return self.transpose()

    @property
    def mT(self) -> QuantizedArray:
        """With the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"mT swaps the last two axes, but the array has shape {self.shape}.")
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def reshape(self, *shape: Any) -> QuantizedArray:
        """As `jax.Array.reshape`, where blocks of the new shape can hold the same values.

        Raises:
          ValueError: if they cannot, or if the axis that `order` permutes is split or merged.
        """
        given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        return self._rearranged(lambda storage: reshaped(storage, given))

    def shard(self, sharding: jax.sharding.Sharding | jax.P) -> QuantizedArray:
        """Places every leaf, given the sharding that the unquantized array would have.

        Where a shard would cut a block, the scales are repeated, and `block` shrinks to fit. The
        values stay the same. It works under `jit`, and on the result of `jax.eval_shape`.
        """
        return self._from_storage(sharded(self._storage(), sharding))

    def __getitem__(self, key: Any) -> QuantizedArray:
        """Takes integers, slices, `...`, None and one array of integers, and keeps the values."""
        return self._rearranged(lambda storage: indexed(storage, key))

    def _rearranged(self, change: Callable[[Storage], Storage]) -> QuantizedArray:
        if isinstance(self._leaves["codes"], jax.ShapeDtypeStruct):
            return jax.eval_shape(lambda array: array._rearranged(change), self)
        return self._from_storage(change(self._storage()))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A QuantizedArray of shape () has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[QuantizedArray]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        """True like any object. `__len__` would raise for a tree of masks or shardings."""
        return True

    def __matmul__(self, other: Any) -> jax.Array:
        from jaxgemm._ops.gemm import gemm  # which imports this module

        return gemm(self, other)

    def __rmatmul__(self, other: Any) -> jax.Array:
        from jaxgemm._ops.gemm import gemm

        return gemm(other, self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(
            "A QuantizedArray is not converted to an array implicitly. Call .dequantize() for its "
            "values, or multiply it with jaxgemm.gemm, which keeps it quantized."
        )

    def __repr__(self) -> str:
        try:
            self._storage()
        except (TypeError, ValueError):  # a tree of masks, shardings or gradients
            names = self._layout.leaf_names
            fields = [f"{names[field]}={leaf!r}" for field, leaf in self._leaves.items()]
        else:
            fields = [f"{self.dtype}{list(self.shape)}", f"codes={self.code_type}"]
            fields += [f"{name}={self._leaves[name].dtype}" for name in list(self._leaves)[1:]]
        return f"QuantizedArray({', '.join(fields)}, block={self.block})"
