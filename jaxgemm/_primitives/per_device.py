"""The product of one device's shards: it follows its route, or without a GPU runs on XLA's ops."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
from jax.core import ShapedArray
from jax.interpreters import mlir

from jaxgemm._base.meshes import varying_alike, without_mesh
from jaxgemm._base.tracing import Arrays, compiled_primitive, register_lowering
from jaxgemm._product.product import Product
from jaxgemm._product.reference import on_xla
from jaxgemm._route.call import bind_calls, lower_calls
from jaxgemm._route.route import Route, route, target_device

per_device_p = compiled_primitive("jaxgemm_per_device")


def multiply_on_device(product: Product, operands: Mapping[str, jax.Array]) -> Arrays:
    return tuple(per_device_p.bind(*varying_alike(*product.ordered(operands)), product=product))


@per_device_p.def_abstract_eval
def _shard_types(*avals: ShapedArray, product: Product) -> list[ShapedArray]:
    result = avals[0].update(
        shape=product.result_shape(product.named(avals)),
        dtype=product.dtype,
        weak_type=False,
        sharding=avals[0].sharding.update(spec=jax.P()),
    )
    return [each.type_beside(result) for each in product.results]


def lower_on_device(
    platform: str, ctx: mlir.LoweringRuleContext, *values: Any, product: Product
) -> Any:
    with without_mesh():  # the shards are plain arrays, which any reshape suits
        avals: list[Any] = list(ctx.avals_in)
        types = product.named(ShapedArray(aval.shape, aval.dtype) for aval in avals)
        device = target_device(product.options, platform)
        found = route(product, types, device) if device else Route()
        if (call := found.call) and not found.rewrites:
            named, ctx = product.named(values), ctx.replace(avals_in=[types[x] for x in call.roles])
            return lower_calls(ctx, *(named[role] for role in call.roles), calls=[call])

        def multiply(*arrays: jax.Array) -> Arrays:
            return _follow(found, platform, product, product.named(arrays))

        ctx = ctx.replace(avals_in=product.ordered(types))
        return mlir.lower_fun(multiply, multiple_results=True)(ctx, *values)


def _follow(
    found: Route, platform: str, product: Product, operands: Mapping[str, jax.Array]
) -> Arrays:
    if found.rewrites:
        first, rest = found.rewrites[0], dataclasses.replace(found, rewrites=found.rewrites[1:])
        follow_rest = functools.partial(_follow, rest, platform)
        return first.apply(operands, multiply_on_device if first.forks else follow_rest)
    if found.call:
        return bind_calls([found.call], [operands])
    return on_xla(product, operands, platform)


register_lowering(per_device_p, lower_on_device)
