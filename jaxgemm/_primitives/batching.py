"""The vmap rule: the mapped axis is one more label, so any subset of operands is one launch."""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import batching
from jax.sharding import NamedSharding

from jaxgemm import _dtypes
from jaxgemm._primitives import xla_ops
from jaxgemm._primitives.outer import dot_p, fused_p, multiply
from jaxgemm._primitives.product import Product

MAPPED = -1  # a label that no product uses


def _static_size(operand: jax.Array) -> float:
    return operand.size if isinstance(operand.size, int) else math.inf


def _batch(
    axis_data: Any,
    values: Sequence[jax.Array],
    mapped_axes: Sequence[int | None],
    *,
    product: Product,
    out_sharding: NamedSharding | None,
) -> tuple[jax.Array, int | None]:
    operands, mapped = product.named(values), product.named(mapped_axes)
    if all(axis is None for axis in mapped_axes):
        return multiply(product, operands, out_sharding), None

    def map_at_front(role: str) -> None:
        operands[role] = batching.bdim_at_front(
            operands[role], mapped[role], axis_data.size, mesh_axis=axis_data.explicit_mesh_axis
        )
        mapped[role] = 0

    if encoding := product.encoding:
        # A scale and its zero point have the same labels, and the codes have those too.
        if mapped.get("zero", mapped["scale"]) != mapped["scale"]:
            map_at_front("scale")
            map_at_front("zero")
        if mapped["scale"] is not None and mapped[encoding.role] is None:
            map_at_front(encoding.role)

    if mapped["a"] is None and mapped["b"] is None and product.options.batch_invariant:
        # XLA may round an epilogue differently, so each one gets a product in the kernel.
        smaller = min(("a", "b"), key=lambda role: _static_size(operands[role]))
        map_at_front(encoding.wide_role if encoding else smaller)

    if mapped["a"] is None and mapped["b"] is None:
        # Only the epilogue differs, so the product is computed once.
        a, b = operands["a"], operands["b"]
        bare = product.bare(_dtypes.accumulator_type(a.dtype, b.dtype, product.dtype))
        total = multiply(bare, operands, out_sharding)
        finish = jax.vmap(lambda each: xla_ops.epilogue(product, total, each), in_axes=(mapped,))
        return finish(operands), 0

    axes = {role: list(labels) for role, labels in product.axes.items()}
    for role, axis in mapped.items():
        if axis is not None:
            axes[role].insert(axis, MAPPED)
    if out_sharding is not None:
        entries = (axis_data.explicit_mesh_axis, *out_sharding.spec.partitions)
        out_sharding = out_sharding.update(spec=out_sharding.spec.update(partitions=entries))
    # First in the result, where vmap wants it unless told otherwise.
    batched = product.relabelled(axes, result=(MAPPED, *product.result))
    return multiply(batched, operands, out_sharding), 0


for _primitive in (dot_p, fused_p):
    batching.fancy_primitive_batchers[_primitive] = _batch
