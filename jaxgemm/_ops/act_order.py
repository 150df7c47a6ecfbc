"""Act-order: the codes stay as they are stored, and XLA permutes the arrays around them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding

from jaxgemm._base.meshes import split_like
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives import multiply_all
from jaxgemm._product.arrays import Labels
from jaxgemm._product.product import Product
from jaxgemm._quant.storage import Storage
from jaxgemm._route.reasons import Note, all_of


@dataclasses.dataclass(frozen=True)
class ActOrder:
    """Stored index i along `label` is index `indices[..., i]` of the other arrays."""

    indices: jax.Array
    label: int
    stacked: Labels  # of the leading axes of `indices`

    @classmethod
    def of(cls, storage: Storage, labels: Labels) -> ActOrder:
        """`labels` are those of the stored axes."""
        assert storage.order is not None and storage.order_axis is not None
        return cls(storage.order, labels[storage.order_axis], labels[: storage.order.ndim - 1])

    def moves_outside(self, product: Product) -> bool:
        """False if a sum runs over terms whose rows of the result are in different orders."""
        return self.label in product.contracted or set(self.stacked).isdisjoint(product.contracted)

    def multiply(
        self, product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
    ) -> Arrays:
        assert product.encoding is not None
        operands, axes, moved = dict(operands), product.axes, []
        for role in (product.encoding.wide_role, *product.step_arrays):
            if self.label in axes[role]:
                operands[role], axes[role] = self._along(_to_stored, operands[role], axes[role])
                moved.append(role)
        in_result = self.label in product.result
        moved += ["the result"] * in_result
        owner = product.encoding.narrow_role
        note = Note.PERMUTES(all_of(moved), owner)
        product = dataclasses.replace(product, notes=(*product.notes, note)).relabelled(axes)
        results = multiply_all(product, operands, out_sharding)
        if not in_result:
            return results
        return tuple(self._along(_from_stored, x, product.result)[0] for x in results)

    def _along(
        self, permute: Callable[..., jax.Array], array: jax.Array, labels: Labels
    ) -> tuple[jax.Array, Labels]:
        """Each of a stack's orders needs its own copy, so the array gains the labels it lacks."""
        sizes = zip(self.stacked, self.indices.shape, strict=False)
        gained = {label: size for label, size in sizes if label not in labels}
        array, labels = lax.broadcast(array, list(gained.values())), (*gained, *labels)
        inner = [label for label in labels if label not in self.stacked]
        fn: Callable[..., jax.Array] = functools.partial(permute, axis=inner.index(self.label))
        for depth in reversed(range(len(self.stacked))):
            axis = [x for x in labels if x not in self.stacked[:depth]].index(self.stacked[depth])
            fn = jax.vmap(fn, in_axes=(axis, 0), out_axes=axis)
        (result,) = split_like(array, [array.shape], lambda *x: [fn(*x)], array, self.indices)
        return result, labels


def _to_stored(values: jax.Array, indices: jax.Array, axis: int) -> jax.Array:
    # An order that is no permutation then shows as NaN.
    return jnp.take(values, indices, axis, mode="fill", unique_indices=True)


def _from_stored(values: jax.Array, indices: jax.Array, axis: int) -> jax.Array:
    length = len(indices)
    missing = jnp.full_like(indices, length, jnp.int32)
    inverse = missing.at[indices].set(jnp.arange(length, dtype=jnp.int32), unique_indices=True)
    return _to_stored(values, inverse, axis)
