"""Lowers the outer primitives: to XLA's ops, or to the per-device primitive on each shard."""

import functools
from typing import Any

from jax.interpreters import mlir
from jax.sharding import NamedSharding

from jaxgemm._primitives import routing, xla_ops
from jaxgemm._primitives.outer import PRODUCTS
from jaxgemm._primitives.per_device import lower_on_device, register_lowering
from jaxgemm._primitives.product import Product
from jaxgemm._primitives.sharding import auto, explicit


def devices_sharing(ctx: mlir.LoweringRuleContext) -> int:
    """How many devices an array may be spread over here."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        devices = context.mesh.size
        for axis in context.manual_axes:
            devices //= context.mesh.shape[axis]
        return devices
    return getattr(context, "num_devices", 1)


def _lower(
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    product: Product,
    out_sharding: NamedSharding | None,
) -> Any:
    device = routing.target_device(product, platform)
    devices = devices_sharing(ctx)
    for_xla = device is None or routing.reason_for_xla(product, product.named(ctx.avals_in), device)
    # Codes are decoded shard by shard even for XLA, which would otherwise send what it decoded.
    if for_xla and product.encoding is None:
        on_xla = functools.partial(
            xla_ops.multiply_on_xla,
            product=product,
            platform=platform,
            out_sharding=out_sharding,
            partitioned=devices > 1,
        )
        return mlir.lower_fun(on_xla, multiple_results=True)(ctx, *values)
    if devices == 1:
        return lower_on_device(platform, ctx, *values, product=product)
    return lower_on_shards(ctx, *values, product=product, devices=devices)


def lower_on_shards(
    ctx: mlir.LoweringRuleContext, *values: Any, product: Product, devices: int
) -> Any:
    result = ctx.avals_out[0]
    if explicit.decides_placement(result):
        on_shards = functools.partial(explicit.multiply_shards, product=product, result=result)
        return mlir.lower_fun(on_shards, multiple_results=True)(ctx, *values)
    return auto.lower(ctx, *values, product=product, devices=devices)


for _primitive in PRODUCTS:
    register_lowering(_primitive, _lower)
