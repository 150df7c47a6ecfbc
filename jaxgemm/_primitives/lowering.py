"""Lowers the outer primitives: to XLA's ops, or to the per-device primitive on each shard."""

import functools
from collections.abc import Callable
from typing import Any

from jax.interpreters import mlir
from jax.sharding import NamedSharding

from jaxgemm._base.meshes import decides_placement
from jaxgemm._base.tracing import devices_sharing, register_lowering
from jaxgemm._primitives.outer import PRODUCTS
from jaxgemm._primitives.per_device import lower_on_device
from jaxgemm._primitives.sharding import auto, explicit
from jaxgemm._product import xla_ops
from jaxgemm._product.product import Product
from jaxgemm._route import routing


def _lower(
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    product: Product,
    out_sharding: NamedSharding | None,
) -> Any:
    device = routing.target_device(product, platform)
    for_xla = device is None or routing.reason_for_xla(product, product.named(ctx.avals_in), device)
    # Codes are decoded shard by shard even for XLA, which would otherwise send what it decoded.
    if for_xla and product.encoding is None:
        on_xla = functools.partial(
            xla_ops.multiply_on_xla,
            product=product,
            platform=platform,
            out_sharding=out_sharding,
            partitioned=devices_sharing(ctx) > 1,
        )
        return mlir.lower_fun(on_xla, multiple_results=True)(ctx, *values)
    return lower_on_each_device(lower_on_device, platform, ctx, *values, product=product)


def lower_on_each_device(
    on_device: Callable[..., Any],
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    product: Product,
) -> Any:
    """`on_device` is the per-device primitive's rule. Shards reach it by binding that primitive."""
    if (devices := devices_sharing(ctx)) == 1:
        return on_device(platform, ctx, *values, product=product)
    result = ctx.avals_out[0]
    if decides_placement(result):
        on_shards = functools.partial(explicit.multiply_shards, product=product, result=result)
        return mlir.lower_fun(on_shards, multiple_results=True)(ctx, *values)
    return auto.lower(ctx, *values, product=product, devices=devices)


for _primitive in PRODUCTS:
    register_lowering(_primitive, _lower)
