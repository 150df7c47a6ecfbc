"""The two primitives that users' programs hold. Their operands are whole arrays, not shards.

`dot_p` is the bilinear `a . b`. `fused_p` adds the epilogue. Both take the parameters `product`
and `out_sharding`, and return the result and then whatever it saves. Bind them through `multiply`.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import xla
from jax.sharding import NamedSharding

from jaxgemm._base.meshes import partitions, permuted_sharding, shard_count, varying_alike
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.unreduced import map_unreduced
from jaxgemm._product.encoding import unpacked_type
from jaxgemm._product.product import Product
from jaxgemm._product.steps import Addend

MAX_DIMENSION = 2**31 - 1

dot_p = Primitive("jaxgemm_dot")
fused_p = Primitive("jaxgemm_fused")
PRODUCTS = (dot_p, fused_p)


def primitive_for(product: Product) -> Primitive:
    return fused_p if product.steps else dot_p


def multiply(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> jax.Array:
    """Binds `product` over those of its operands that are given."""
    return multiply_all(product, operands, out_sharding)[0]


@functools.singledispatch  # a ragged product has its own primitive
def multiply_all(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding | None
) -> Arrays:
    """The result, and then whatever `product` saves."""
    product = product.restricted(operands)
    values = varying_alike(*product.ordered(operands))
    if out_sharding is not None and out_sharding.spec.unreduced:
        return (_multiply_unreduced(product, product.named(values), out_sharding),)
    return tuple(primitive_for(product).bind(*values, product=product, out_sharding=out_sharding))


def _multiply_unreduced(
    product: Product, operands: Mapping[str, Any], out_sharding: NamedSharding
) -> jax.Array:
    """Leaves each device with the sum over its own part of K."""
    for step in product.steps_of(Addend):
        raise ValueError(
            f"out_sharding={out_sharding.spec} is unreduced, so each device would add {step.name} "
            f"to its partial sum. Add {step.name} after the reduction."
        )
    if not product.is_linear or product.output.finished_as is not None:
        raise ValueError(
            f"out_sharding={out_sharding.spec} is unreduced, but an activation or a gate needs the "
            "whole sum. Ask for a result that is not unreduced, or apply it after the reduction."
        )
    avals = [jax.typeof(value) for value in product.ordered(operands)]
    result = _result_type(*avals, product=product, out_sharding=out_sharding).sharding
    entries = {
        **dict(zip(product.axes["a"], avals[0].sharding.spec.partitions, strict=True)),
        **dict(zip(product.result, partitions(result.spec, product.rank), strict=True)),
    }
    specs = tuple(jax.P(*(entries[x] for x in labels)) for labels in product.axes.values())
    counts = {label: shard_count(result.mesh, entry) for label, entry in entries.items()}
    sizes = product.sizes(operands)
    for label, size in sizes.items():
        if not product.can_split(label, size, counts[label]):
            raise ValueError(
                f"out_sharding={out_sharding.spec} is unreduced, so each device multiplies its own "
                f"shard, but {counts[label]} shards of a quantized axis of {size} would cut a "
                "block or a run of 16 packed codes. Place the array with its .shard method, or "
                "ask for a result that is not unreduced."
            )
    local = product.resized({label: size // counts[label] for label, size in sizes.items()})

    def partial_sum(*shards: jax.Array) -> jax.Array:
        return multiply(local, product.named(shards), None)

    return map_unreduced(partial_sum, product.ordered(operands), specs, result.spec, result)


def check_dimensions(name: str, shape: tuple[Any, ...]) -> None:
    if any(isinstance(size, int) and size > MAX_DIMENSION for size in shape):
        raise ValueError(
            f"{name} has shape {shape}, but no dimension may exceed 2^31 - 1 = "
            f"{MAX_DIMENSION}. Split that axis in two with a reshape."
        )


def _result_type(
    *avals: ShapedArray, product: Product, out_sharding: NamedSharding | None
) -> ShapedArray:
    operands = product.named(avals)
    if (encoding := product.encoding) and not encoding.is_pair:
        role, dtype = encoding.narrow_role, operands[encoding.wide_role].dtype
        shape = product.shape(role, product.sizes(operands))
        operands[role] = unpacked_type(operands[role], shape, dtype)
    for role, aval in operands.items():
        check_dimensions(role, aval.shape)
    # JAX's own rule gives the sharding, varying axes and weak type, and their errors.
    dimension_numbers, order = product.dimension_numbers()
    result, _ = lax.dot_general_p.abstract_eval(
        operands["a"],
        operands["b"],
        dimension_numbers=dimension_numbers,
        precision=product.precision,
        preferred_element_type=None,
        out_sharding=permuted_sharding(out_sharding, order),
    )
    return result.update(
        shape=product.result_shape(operands),
        dtype=product.dtype,
        sharding=permuted_sharding(result.sharding, np.argsort(order)),
    )


def _abstract_eval(*avals: ShapedArray, product: Product, out_sharding: Any) -> list[ShapedArray]:
    first = _result_type(*avals, product=product, out_sharding=out_sharding)
    return [result.type_beside(first) for result in product.results]


for _primitive in PRODUCTS:
    _primitive.multiple_results = True
    _primitive.def_abstract_eval(_abstract_eval)
    _primitive.def_impl(functools.partial(xla.apply_primitive, _primitive))
