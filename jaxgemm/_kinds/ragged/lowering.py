"""Lowers a ragged product on each device's shards: the FFI call on CUDA, XLA's ops elsewhere."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.interpreters import mlir

from jaxgemm._base.meshes import without_mesh
from jaxgemm._base.tracing import Arrays
from jaxgemm._kinds.ragged import routing, widening, xla_ops
from jaxgemm._kinds.ragged.folding import Fold
from jaxgemm._kinds.ragged.handler import call_handler
from jaxgemm._kinds.ragged.primitive import ragged_p
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._primitives import per_device
from jaxgemm._primitives.lowering import lower_on_each_device
from jaxgemm._primitives.outer import MAX_DIMENSION
from jaxgemm._route import conversion
from jaxgemm._route.routing import target_device

if TYPE_CHECKING:
    from jaxgemm._native import Device


def _lower(
    platform: str,
    ctx: mlir.LoweringRuleContext,
    *values: Any,
    product: RaggedProduct,
    out_sharding: Any,
) -> Any:
    if device := target_device(product, platform):  # its errors would be lost in XLA's callback
        routing.reason_for_xla(product, product.named(ctx.avals_in), device)
    return lower_on_each_device(_lower_on_device, platform, ctx, *values, product=product)


def _lower_on_device(
    platform: str, ctx: mlir.LoweringRuleContext, *values: Any, product: RaggedProduct
) -> Any:
    def multiply(*arrays: jax.Array) -> Arrays:
        device, operands = target_device(product, platform), product.named(arrays)
        if device is None or routing.reason_for_xla(product, operands, device):
            return _on_xla(product, operands, platform)
        if routing.choose_route(product, operands, device).why_xla:
            return _on_xla(product, operands, platform)
        return _on_kernels(product, operands, device)

    with without_mesh():  # the shards are plain arrays, which any reshape suits
        plain = [ShapedArray(aval.shape, aval.dtype) for aval in ctx.avals_in]  # type: ignore[attr-defined]
        return mlir.lower_fun(multiply, multiple_results=True)(ctx.replace(avals_in=plain), *values)


def _on_xla(product: RaggedProduct, operands: Mapping[str, jax.Array], platform: str) -> Arrays:
    if routing.is_empty(product, operands):
        return (jnp.zeros(product.result_shape(operands), product.dtype),)
    while product.encoding and widening.why_it_cannot_fold(product, operands):
        product, operands = widening.widened(product, operands)
    fold = Fold(product, product.sizes(operands))
    routing.check_rows(fold, MAX_DIMENSION)
    return (fold.multiply(operands, functools.partial(xla_ops.multiply_on_xla, platform=platform)),)


def _on_kernels(product: Any, operands: Mapping[str, jax.Array], device: Device) -> Arrays:
    rest = functools.partial(_on_kernels, device=device)
    if conversion.describe(product, operands):
        return conversion.multiply_converted(product, operands, rest)
    if routing.choose_route(product, operands, device).dequantization:
        return rest(*widening.widened(product, operands))
    fold = Fold(product, product.sizes(operands))
    return (fold.multiply(operands, functools.partial(call_handler, device=device)),)


per_device.define_primitive("jaxgemm_ragged_per_device", RaggedProduct, _lower_on_device)
per_device.register_lowering(ragged_p, _lower)
