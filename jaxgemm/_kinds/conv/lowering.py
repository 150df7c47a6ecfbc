"""Lowers a convolution: to XLA's op, or to the FFI call on each device's shards."""

import functools
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from jaxgemm._kinds.conv import routing
from jaxgemm._kinds.conv.primitive import conv_p
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._kinds.conv.xla_ops import convolve_on_xla
from jaxgemm._primitives import per_device
from jaxgemm._primitives.lowering import lower_on_each_device
from jaxgemm._route.routing import target_device

FFI_TARGET = "jaxgemm_conv"


def _lower(
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    product: Convolution,
    out_sharding: Any,
) -> Any:
    device = target_device(product, platform)
    if device is None or routing.reason_for_xla(product, product.named(ctx.avals_in), device):
        return _lower_on_xla(ctx, values, product, platform, out_sharding)
    return lower_on_each_device(_lower_on_device, platform, ctx, *values, product=product)


def _lower_on_device(
    platform: str, ctx: mlir.LoweringRuleContext, *values: Any, product: Convolution
) -> Any:
    device = target_device(product, platform)
    if device is None or routing.choose_route(product, product.named(ctx.avals_in), device).why_xla:
        return _lower_on_xla(ctx, values, product, platform, None)
    attributes = {
        name: np.array(value, np.int64) if isinstance(value, list) else value
        for name, value in routing.window_arguments(product).items()
    }
    kernel = product.options.kernel or ""
    return jax.ffi.ffi_lowering(FFI_TARGET)(ctx, *values, **attributes, kernel=kernel)


def _lower_on_xla(
    ctx: mlir.LoweringRuleContext, values: Any, product: Convolution, platform: str, sharding: Any
) -> Any:
    on_xla = functools.partial(
        convolve_on_xla, product=product, platform=platform, out_sharding=sharding
    )
    return mlir.lower_fun(on_xla, multiple_results=True)(ctx, *values)


per_device.define_primitive("jaxgemm_conv_per_device", Convolution, _lower_on_device)
per_device.register_lowering(conv_p, _lower)
