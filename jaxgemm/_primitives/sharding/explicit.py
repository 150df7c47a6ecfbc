"""Explicit mesh axes: the types say where everything is, so a `shard_map` does the work."""

from collections.abc import Mapping

import jax
from jax.core import ShapedArray
from jax.sharding import NamedSharding

from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.sharding.placement import Placement, place, splits_of
from jaxgemm._product.product import Product


def placement_of(
    product: Product, operands: Mapping[str, ShapedArray], result: ShapedArray
) -> Placement:
    mesh = result.sharding.mesh
    return place(
        product,
        product.sizes(operands),
        {axis: mesh.shape[axis] for axis in mesh.explicit_axes},
        a=splits_of(operands["a"].sharding.spec, product.axes["a"]),
        b=splits_of(operands["b"].sharding.spec, product.axes["b"]),
        result=splits_of(result.sharding.spec, product.result),
    )


def multiply_shards(*values: jax.Array, product: Product, result: ShapedArray) -> Arrays:
    mesh = result.sharding.mesh
    placement = placement_of(product, product.named(map(jax.typeof, values)), result)
    specs = placement.operand_specs()
    with jax.sharding.use_abstract_mesh(mesh):
        placed = [
            jax.reshard(value, NamedSharding(mesh, spec))
            for value, spec in zip(values, specs, strict=True)
        ]
        results = jax.shard_map(
            placement.multiply,
            in_specs=specs,
            out_specs=placement.result_specs(),
            axis_names={*mesh.explicit_axes, *mesh.auto_axes},
            check_vma=False,
        )(*placed)
        return jax.reshard(results, tuple(x.type_beside(result).sharding for x in product.results))
