"""The ragged primitive that users' programs hold. It shares the dense products' derivative rules.

It takes the parameters `product` and `out_sharding`, and is bound by `multiply`, as they are.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, xla
from jax.sharding import NamedSharding

from jaxgemm._base.meshes import shard_count, varying_alike
from jaxgemm._base.tracing import Arrays, register_lowering
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._primitives import autodiff, remat
from jaxgemm._primitives.batching import batch
from jaxgemm._primitives.lowering import lower
from jaxgemm._primitives.outer import check_dimensions, multiply, multiply_all
from jaxgemm._primitives.sharding import explicit
from jaxgemm._primitives.sharding.placement import MeshAxes, splits_of
from jaxgemm._primitives.unreduced import map_unreduced
from jaxgemm._product.product import GROUPING, Product

ragged_p = Primitive("jaxgemm_ragged")
ragged_p.multiple_results = True


@multiply_all.register
def _multiply(
    product: RaggedProduct, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> Arrays:
    bound = product.restricted(operands)
    values = varying_alike(*bound.ordered(operands))
    if out_sharding is not None and out_sharding.spec.unreduced:
        return (_multiply_unreduced(bound, values, out_sharding),)
    return tuple(ragged_p.bind(*values, product=bound, out_sharding=out_sharding))


def _multiply_unreduced(
    product: Product, values: Sequence[jax.Array], out_sharding: NamedSharding
) -> jax.Array:
    """Leaves each device with its own partial sum."""
    avals, mesh = product.named(map(jax.typeof, values)), out_sharding.mesh
    result = ShapedArray(product.result_shape(avals), product.dtype, sharding=out_sharding)
    placement = dataclasses.replace(explicit.placement_of(product, avals, result), scattered={})
    unreduced, specs = out_sharding.spec.unreduced, placement.operand_specs()
    if {axis for axis in unreduced if mesh.shape[axis] > 1} != set(placement.summed_over):
        raise ValueError(
            f"out_sharding={out_sharding.spec} is unreduced, but this ragged product sums over the "
            f"mesh axes {placement.summed_over}. Leave just those unreduced, or none."
        )
    local = product.resized(placement.shard_sizes)

    def partial_sum(*shards: jax.Array) -> jax.Array:
        return multiply(*placement.positioned(local, product.named(shards)), None)

    return map_unreduced(partial_sum, values, specs, placement.result_specs()[0], out_sharding)


def _abstract_eval(
    *avals: ShapedArray, product: RaggedProduct, out_sharding: NamedSharding | None
) -> list[ShapedArray]:
    operands = product.named(avals)
    sizes = product.sizes(operands)
    for role in ("a", "b"):
        check_dimensions(role, product.shape(role, sizes))
    result = operands["a"].update(
        shape=product.result_shape(operands),
        dtype=product.dtype,
        weak_type=operands["a"].weak_type and operands["b"].weak_type,
        sharding=out_sharding or _inferred_sharding(product, operands),
    )
    return [result]


def _inferred_sharding(
    product: RaggedProduct, operands: Mapping[str, ShapedArray]
) -> NamedSharding:
    """Each axis is split as in the first operand that splits it, if those mesh axes are free."""
    meshes = [aval.sharding.mesh for aval in operands.values()]
    mesh, sizes = next((x for x in meshes if not x.empty), meshes[0]), product.sizes(operands)
    splits: dict[int, MeshAxes] = dict.fromkeys(product.result, ())
    for role in ("a", "b"):
        for label, axes in splits_of(operands[role].sharding.spec, product.axes[role]).items():
            is_free = all(set(axes).isdisjoint(taken) for taken in splits.values())
            if splits.get(label) == () and is_free and sizes[label] % shard_count(mesh, axes) == 0:
                splits[label] = axes
    return NamedSharding(mesh, jax.P(*(axes or None for axes in splits.values())))


def _batch(
    axis_data: Any,
    values: Sequence[jax.Array],
    mapped_axes: Sequence[int | None],
    *,
    product: RaggedProduct,
    out_sharding: NamedSharding | None,
) -> tuple[Arrays, Sequence[int | None]]:
    """The dense rule, once each batch entry that has its own groups also has its own rows."""
    operands, mapped = product.named(values), product.named(mapped_axes)
    if grouping := [role for role in GROUPING if mapped.get(role) is not None]:
        for role in (*grouping, *(x for x in product.ragged_operands if mapped[x] is None)):
            operands[role] = batching.bdim_at_front(
                operands[role], mapped[role], axis_data.size, mesh_axis=axis_data.explicit_mesh_axis
            )
            mapped[role] = 0
    values, mapped_axes = product.ordered(operands), product.ordered(mapped)
    return batch(axis_data, values, mapped_axes, product=product, out_sharding=out_sharding)


ragged_p.def_abstract_eval(_abstract_eval)
ragged_p.def_impl(functools.partial(xla.apply_primitive, ragged_p))
autodiff.register(ragged_p)
remat.register(ragged_p)
register_lowering(ragged_p, lower)
batching.fancy_primitive_batchers[ragged_p] = _batch
