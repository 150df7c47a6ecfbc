"""Lowers a product of whole arrays: to XLA's ops, or to the per-device primitive on each shard."""

from typing import Any

import jax
from jax.interpreters import mlir
from jax.sharding import NamedSharding

from jaxgemm._base.meshes import decides_placement
from jaxgemm._base.tracing import Arrays, devices_sharing, register_lowering
from jaxgemm._primitives.per_device import lower_on_device
from jaxgemm._primitives.primitive import product_p
from jaxgemm._primitives.sharding import auto, explicit
from jaxgemm._product.product import Product
from jaxgemm._product.reference import on_xla
from jaxgemm._route.route import router_for, target_device


def _lower(
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    product: Product,
    out_sharding: NamedSharding | None,
) -> Any:
    def whole(*arrays: jax.Array) -> Arrays:
        return on_xla(product, product.named(arrays), platform, out_sharding, devices > 1)

    product = product.naming(())
    device, devices = target_device(product.options, platform), devices_sharing(ctx)
    types, result = product.named(ctx.avals_in), ctx.avals_out[0]
    # Screened here for every kind, since an error would be lost in XLA's callback.
    for_xla = device is None or router_for(product, types, device).screen()
    # Shardy takes no rule for symbolic sizes, and without one a kernel's operands are gathered.
    lacks_rule = devices > 1 and not decides_placement(result) and not product.is_static(types)
    if lacks_rule and not product.options.demand_for_kernels():
        for_xla = True
    if for_xla and product.xla_splits_it:
        return mlir.lower_fun(whole, multiple_results=True)(ctx, *values)
    if devices == 1 or lacks_rule:
        return lower_on_device(platform, ctx, *values, product=product)
    if decides_placement(result):
        return explicit.lower(ctx, *values, product=product)
    return auto.lower(platform, ctx, *values, product=product, devices=devices)


register_lowering(product_p, _lower)
