"""Takes a QuantizedArray apart into the labelled operands of a product. No code moves."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import split_like
from jaxgemm._base.precision import input_type, is_full_f32, once_widened
from jaxgemm._base.tracing import Arrays
from jaxgemm._kinds.ragged.product import SIZES, RaggedProduct
from jaxgemm._ops.quantized import (
    QuantizedOperand,
    as_dense,
    code_type_of,
    quantized_among,
    why_out_of_reach,
    within_reach,
)
from jaxgemm._primitives.primitive import multiply_all, multiply_then_gate
from jaxgemm._product.arrays import Labels
from jaxgemm._product.dequantization import storage_of
from jaxgemm._product.encoding import DECODERS, TWINS, Encoding
from jaxgemm._product.product import Product
from jaxgemm._quant.storage import Storage
from jaxgemm._route.reasons import Dequantizes, Lack, Note, Reason, all_of


def multiply_operands(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> jax.Array:
    """`multiply`, where a multiplicand may be a QuantizedOperand, labelled as its `.shape` is."""
    return multiply_all_operands(product.without_added_results(), operands, out_sharding)[0]


def multiply_all_operands(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> Arrays:
    """Likewise, for all of its results."""
    if isinstance(product, RaggedProduct):
        product, operands = _in_one_order(product, operands)
    product, operands = within_reach(product, operands)
    if product.branch_count > 1 and (why := _why_two_products(product, operands)):
        return multiply_then_gate(product, operands, out_sharding, why, multiply_operands)
    roles = quantized_among(operands)
    if not roles:
        return multiply_all(product, operands, out_sharding)
    role = roles[0]
    stored: Storage = operands[role].storage
    if stored.order is None:
        return multiply_all(*_taken_apart(product, operands, roles), out_sharding)
    labels = operands[role].stored_labels(product.axes[role])
    if not ActOrder.of(stored, labels).moves_outside(product):
        product = product.noting(Dequantizes.ORDER_ALONG_K(role))
        return multiply_all(product, {**operands, role: as_dense(operands[role])}, out_sharding)
    # Relabelling may renumber the contracted axes.
    product, operands = _taken_apart(product, operands, roles)
    return ActOrder.of(stored, product.axes[role]).multiply(product, operands, out_sharding)


def as_one_product(
    product: Product, operands: Mapping[str, Any]
) -> tuple[Product, dict[str, Any]] | None:
    """`_taken_apart`, if the quantized operands need no more than that. None has an act-order."""
    if why_out_of_reach(product, operands):
        return None
    if product.branch_count > 1 and _why_two_products(product, operands):
        return None
    return _taken_apart(product, operands, quantized_among(operands))


def _in_one_order(
    product: RaggedProduct, operands: Mapping[str, Any]
) -> tuple[RaggedProduct, Mapping[str, Any]]:
    """With an operand dequantized if one permutation of the rows' columns cannot undo its order."""
    for role in ("a", "b"):
        operand = operands[role]
        if not isinstance(operand, QuantizedOperand) or (stored := operand.storage).order is None:
            continue
        assert stored.order_axis is not None
        label = operand.stored_labels(product.axes[role])[stored.order_axis]
        is_shared = stored.order.ndim == 1 and label not in (product.group, *product.axes[SIZES])
        if role != product.stack or not is_shared:
            operands = {**operands, role: as_dense(operand)}
            product = product.noting(
                Dequantizes.ORDER_BY_GROUP(role), precision=once_widened(product.precision)
            )
    return product, operands


def _taken_apart(
    product: Product, operands: Mapping[str, Any], roles: list[str]
) -> tuple[Product, dict[str, Any]]:
    """With codes, scales and zero points in place of the QuantizedOperands that have `roles`."""
    encoding, axes, leaves = _encoding(product, operands, roles), product.axes, dict(operands)
    for role in roles:
        labels = product.axes[role]
        own = _leaves(operands[role].storage, encoding, role)
        axes |= dict.fromkeys(own, tuple(operands[role].blocks(labels)))
        axes[role] = operands[role].stored_labels(labels)
        leaves |= own
    if product.gated:
        up = _leaves(operands["up"].storage, encoding, "b")
        twins = {twin: own for twin, own in TWINS.items() if own in up}
        axes |= {twin: axes[own] for twin, own in twins.items()}
        leaves |= {twin: up[own] for twin, own in twins.items()}
    return dataclasses.replace(product, encoding=encoding).relabelled(axes), leaves


def put_together(product: Product, operands: Mapping[str, Any]) -> tuple[Product, dict[str, Any]]:
    """Undoes `_taken_apart` for a product with one wide operand, which may be quantized now."""
    assert product.encoding is not None
    role, wide = product.encoding.narrow_role, operands[product.encoding.wide_role]
    sizes, whole = product.sizes(operands), {}
    for name, branch in zip((role, "up"), product.branches(operands), strict=False):
        whole[name] = QuantizedOperand(storage_of(product, branch, role, sizes, wide.dtype))
    kept = [name for name in product.axes if TWINS.get(name, name) not in DECODERS]
    return product.restricted(kept), {name: whole.get(name, operands[name]) for name in kept}


def _encoding(product: Product, operands: Mapping[str, Any], roles: list[str]) -> Encoding:
    code_types = tuple((role, code_type_of(operands[role])) for role in roles)
    blocks = {x for role in roles for x in operands[role].blocks(product.axes[role]).items()}
    encoding = Encoding(code_types, tuple(x for x in sorted(blocks) if x[1] != 1))
    first = operands[roles[0]]
    if dtypes.is_8_bit_pair(code_type_of(operands["a"]), code_type_of(operands["b"])):
        return dataclasses.replace(encoding, pair_type=first.dtype)
    encoding = dataclasses.replace(encoding, has_f32_tangent=first.is_wide)
    if first.is_rounded:
        encoding = dataclasses.replace(encoding, rounded_to=first.dtype)
    if (packed := first.storage.packed_axis) is None:
        return encoding
    label = first.stored_labels(product.axes[roles[0]])[packed]
    return dataclasses.replace(
        encoding, packed_label=label, packed_length=first.storage.shape[packed]
    )


def _leaves(stored: Storage, encoding: Encoding, role: str) -> dict[str, jax.Array]:
    whole = [axis for axis, count in enumerate(stored.scale.shape) if count == 1]
    decoders = {encoding.scale(role): stored.scale}
    if (zero := stored.zero_point) is not None:
        decoders["zero"] = zero if zero.dtype in dtypes.KERNEL_ZEROS else zero.astype(jnp.float32)
    return {role: stored.codes, **{name: lax.squeeze(x, whole) for name, x in decoders.items()}}


def _why_two_products(product: Product, operands: Mapping[str, Any]) -> Reason | None:
    """Why no one kernel should read both weights of a gated product, or None if one should."""
    a, b = code_type_of(operands["a"]), code_type_of(operands["b"])
    if dtypes.is_8_bit_pair(a, b):
        return Lack.GATE_PAIR()
    dtype = input_type(product.precision, a, b)
    if isinstance(operands["a"], QuantizedOperand) or (dtypes.is_narrow(a) and dtype is not None):
        return Lack.GATE_NARROW_INPUT()
    is_free = not (product.options.kernel or product.options.batch_invariant)
    if is_free and is_full_f32(product.precision, a, b):
        return Lack.GATE_FULL_F32()
    if product.halves:
        return Lack.GATE_ORDERS() if _orders_halves(product, operands["b"]) else None
    gate, up = (_traits(operands[role], product.axes[role]) for role in ("b", "up"))
    if gate.get("act-order") or up.get("act-order"):
        return Lack.GATE_ORDERS()
    differing = next((trait for trait in gate if gate[trait] != up[trait]), None)
    return Lack.GATE_UNLIKE_WEIGHTS(differing) if differing else None


def _orders_halves(product: Product, weight: Any) -> bool:
    """Whether its act-order mixes the halves, or differs between them."""
    if not isinstance(weight, QuantizedOperand) or weight.storage.order is None:
        return False
    assert product.halves is not None
    order = ActOrder.of(weight.storage, weight.stored_labels(product.axes["b"]))
    return product.halves.label in (order.label, *order.stacked)


def _traits(weight: Any, labels: Labels) -> dict[str, Any]:
    if not isinstance(weight, QuantizedOperand):
        return {"being quantized": False, "type": weight.dtype, "layout": labels}
    stored = weight.storage
    blocks = zip(stored.block, stored.scale.shape, strict=True)
    return {
        "being quantized": True,
        "type": (stored.code_type, stored.dtype),
        "layout": (weight.stored_labels(labels), stored.packed_axis),
        "blocks": [None if count == 1 else block for block, count in blocks],
        "their scales' type": stored.scale.dtype,
        "their zero points": None if stored.zero_point is None else stored.zero_point.dtype.name,
        "act-order": stored.order is not None,
    }


@dataclasses.dataclass(frozen=True)
class ActOrder:
    """The codes stay as they are stored, and XLA permutes the arrays around them.

    Stored index i along `label` is index `indices[..., i]` of the other arrays.
    """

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
        product = product.noting(Note.PERMUTES(all_of(moved), owner)).relabelled(axes)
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
