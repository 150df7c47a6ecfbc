"""The vmap rule: the mapped axis is one more label, so any subset of operands is one launch."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import batching
from jax.sharding import NamedSharding

from jaxgemm._base.devices import planning_device
from jaxgemm._base.options import Taking
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.primitive import multiply, multiply_all, multiply_then_gate, product_p
from jaxgemm._product.encoding import TWINS
from jaxgemm._product.product import Product
from jaxgemm._route.call import bytes_of
from jaxgemm._route.estimate import pass_time
from jaxgemm._route.reasons import Lack

MAPPED = -1  # a label that no product uses
Batched = tuple[Arrays, Sequence[int | None]]  # the results, and the mapped axis of each


def _static_size(operand: jax.Array) -> float:
    return operand.size if isinstance(operand.size, int) else math.inf


def _paying_for_copy(product: Product, copy: jax.Array) -> Product:
    """The kernels need it written out, where XLA's own product would read the original."""
    context = product.context
    if not (context and product.options.weighs_time):
        return product
    time = pass_time(bytes_of(copy), planning_device(product.options.device))
    copying = context.copying._replace(making=context.copying.making + time)
    return dataclasses.replace(product, context=dataclasses.replace(context, copying=copying))


def _batch(
    axis_data: Any,
    values: Sequence[jax.Array],
    mapped_axes: Sequence[int | None],
    *,
    product: Product,
    out_sharding: NamedSharding | None,
) -> Batched:
    operands, mapped = product.named(values), product.named(mapped_axes)
    # A batch of whole products gains as each does. More rows for one matrix may not.
    if product.options.taking == Taking.TIED and None in (mapped["a"], mapped["b"]):
        product = product.taken(Taking.BY_GAIN)
    if all(axis is None for axis in mapped_axes):
        return multiply_all(product, operands, out_sharding), [None] * len(product.results)
    return batch(product, operands, mapped, axis_data, out_sharding)


@functools.singledispatch
def batch(
    product: Product,
    operands: dict[str, jax.Array],
    mapped: dict[str, int | None],
    axis_data: Any,
    out_sharding: NamedSharding | None,
) -> Batched:
    """Where some operand is mapped. It may change both dictionaries."""
    at_front = [0] * len(product.results)

    def map_at_front(role: str) -> None:
        for each in [x for x in operands if TWINS.get(x, x) == role]:
            operands[each] = batching.bdim_at_front(
                operands[each], mapped[each], axis_data.size, mesh_axis=axis_data.explicit_mesh_axis
            )
            mapped[each] = 0

    if unlike := [own for x, own in TWINS.items() if x in mapped and mapped[x] != mapped[own]]:
        if not product.options.batch_invariant:
            # A second launch costs less than a copy of the weights.
            why = Lack.GATE_MAPPED_APART()
            gate = jax.vmap(
                lambda each: multiply_then_gate(product, each, out_sharding, why), in_axes=(mapped,)
            )
            return gate(operands), at_front
        for role in unlike:
            map_at_front(role)

    for role in product.mapped_with([role for role, axis in mapped.items() if axis is not None]):
        map_at_front(role)
    # A scale and its zero point have the same labels, and the codes have those too.
    if "zero" in mapped and mapped["zero"] != mapped["scale"]:
        map_at_front("scale")
        map_at_front("zero")
    if encoding := product.encoding:
        for role in encoding.roles:
            if mapped[encoding.scale(role)] is not None and mapped[role] is None:
                map_at_front(role)
                product = _paying_for_copy(product, operands[role])

    if mapped["a"] is None and mapped["b"] is None and product.options.batch_invariant:
        # XLA may round an epilogue differently, so each one gets a product in the kernel.
        smaller = min(("a", "b"), key=lambda role: _static_size(operands[role]))
        map_at_front(encoding.wide_role if encoding and not encoding.is_pair else smaller)

    if mapped["a"] is None and mapped["b"] is None:
        # Only the steps differ, so the product is computed once.
        sums = [multiply(product.as_rounded() or product.summed(operands), operands, out_sharding)]
        finish = jax.vmap(lambda each: product.finish(sums, each), in_axes=(mapped,))
        return finish(operands), at_front

    axes = {role: list(labels) for role, labels in product.axes.items()}
    for role, axis in mapped.items():
        if axis is not None:
            axes[role].insert(axis, MAPPED)
    if out_sharding is not None:
        entries = (axis_data.explicit_mesh_axis, *out_sharding.spec.partitions)
        out_sharding = out_sharding.update(spec=out_sharding.spec.update(partitions=entries))
    # First in the result, where vmap wants it unless told otherwise.
    batched = product.relabelled(axes, result=(MAPPED, *product.result))
    return multiply_all(batched, operands, out_sharding), at_front


batching.fancy_primitive_batchers[product_p] = _batch
