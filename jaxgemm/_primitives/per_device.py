"""The product of one device's shards: the FFI call on CUDA, XLA's ops elsewhere."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxgemm._base.meshes import varying_alike
from jaxgemm._base.tracing import Arrays, register_lowering
from jaxgemm._product import dequantization, xla_ops
from jaxgemm._product.arrays import transposed
from jaxgemm._product.encoding import DECODERS, TWINS
from jaxgemm._product.product import Product
from jaxgemm._route import conversion, exactness, handler_arguments, routing
from jaxgemm._route.rearrangement import RESULT, rearranged

FFI_TARGET = "jaxgemm_gemm"
INDEX = "index"  # of the layer, where some operands are stacks
# In the order of the call's operands.
FFI_ROLES = ("a", "b", "c", "alpha", "beta", "bias", INDEX, *DECODERS, *TWINS)

_PRIMITIVES: dict[type[Product], Primitive] = {}


def define_primitive(name: str, kind: type[Product], lowering: Callable[..., Any]) -> None:
    """Each kind of product has its own, which `multiply_on_device` binds."""
    primitive = _PRIMITIVES[kind] = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(_shard_types)
    register_lowering(primitive, lowering)


def multiply_on_device(product: Product, operands: Mapping[str, jax.Array]) -> Arrays:
    alike = varying_alike(*product.ordered(operands))
    return tuple(_PRIMITIVES[type(product)].bind(*alike, product=product))


def _shard_types(*avals: ShapedArray, product: Product) -> list[ShapedArray]:
    result = avals[0].update(
        shape=product.result_shape(product.named(avals)),
        dtype=product.dtype,
        weak_type=False,
        sharding=avals[0].sharding.update(spec=jax.P()),
    )
    return [each.type_beside(result) for each in product.results]


def _ffi_attributes(product: Product, route: routing.Route) -> dict[str, Any]:
    axes = {role: route.stacks.labels(role, labels) for role, labels in product.labels}
    if route.stacks.roles:
        axes[INDEX] = ()
    encoding = handler_arguments.encoding_arguments(product)
    roles = [role for role in FFI_ROLES if role not in TWINS]
    return {
        **{f"{role}_axes": np.array(axes.get(role, ()), np.int64) for role in roles},
        **{f"has_{role}": role in axes for role in roles[2:]},
        "blocks": np.array(encoding["blocks"], np.int64),
        "packed_label": np.int64(encoding["packed_label"]),
        "packed_type": encoding["packed_type"],
        "precision": route.precision,
        **handler_arguments.step_attributes(product),
        "kernel": product.options.kernel or "",
        "split_k": np.int64(product.options.split_k or 0),
        "batch_invariant": product.options.batch_invariant,
        "share": np.float64(route.share),
    }


def grouped_attributes(product: Product, route: routing.Route) -> dict[str, Any]:
    """Of the product that a grouped call computes for each group, which picks the layer."""
    return {**_ffi_attributes(product, route), f"has_{INDEX}": False}


def _transpose_around(
    *values: jax.Array, product: Product, transposes: Mapping[str, tuple[int, ...]]
) -> Arrays:
    operands = product.named(values)
    moved, _ = rearranged(product, transposes, product.sizes(operands))
    for role, labels in product.axes.items():
        operands[role] = transposed(operands[role], labels, transposes.get(role, labels))
    order, results = transposes.get(RESULT, product.result), multiply_on_device(moved, operands)
    return tuple(transposed(result, order, product.result) for result in results)


def _dequantize_first(*values: jax.Array, product: Product) -> Arrays:
    return dequantization.multiply_decoded(product, product.named(values), multiply_on_device)


def _convert_around(*values: jax.Array, product: Product) -> Arrays:
    return conversion.multiply_converted(product, product.named(values), multiply_on_device)


def all_on_xla(*values: jax.Array, product: Product, platform: str) -> Arrays:
    def multiply(dense: Product, operands: Mapping[str, jax.Array]) -> Arrays:
        alike = varying_alike(*dense.ordered(operands))
        return xla_ops.multiply_on_xla(*alike, product=dense, platform=platform)

    if product.is_scaled_pair:
        return dequantization.multiply_unrounded(product, product.named(values), multiply)
    if product.encoding:
        return dequantization.multiply_decoded(product, product.named(values), multiply)
    return multiply(product, product.named(values))


def lower_on_device(
    platform: str, ctx: mlir.LoweringRuleContext, *values: Any, product: Product
) -> Any:
    def emit(fn: Callable[..., Arrays], **settings: Any) -> Any:
        bound = functools.partial(fn, **{"product": product, **settings})
        return mlir.lower_fun(bound, multiple_results=True)(ctx, *values)

    device, operands = routing.target_device(product, platform), product.named(ctx.avals_in)
    if device is None or routing.reason_for_xla(product, operands, device):
        return emit(all_on_xla, platform=platform)

    route = routing.choose_route(product, operands, device)
    if route.why_xla:
        return emit(all_on_xla, platform=platform, product=exactness.for_xla(product, operands))
    if conversion.describe(product, operands):  # the route may also name those of later steps
        return emit(_convert_around)
    if route.dequantization:
        return emit(_dequantize_first)
    if route.transposes:
        return emit(_transpose_around, transposes=route.transposes)
    roles = [role for role in FFI_ROLES if role in operands]
    in_order = ctx.replace(avals_in=[operands[role] for role in roles])
    return call_handler(in_order, [product.named(values)[x] for x in roles], [product], [route])


def call_handler(
    ctx: mlir.LoweringRuleContext,
    values: Sequence[Any],
    products: Sequence[Product],
    routes: Sequence[routing.Route],
) -> Any:
    parts = enumerate(zip(products, routes, strict=True))
    attributes = {f"product{i}": _ffi_attributes(*part) for i, part in parts}
    count = len(ctx.avals_out)
    if size := routes[0].plan.workspace_bytes:  # only a lone product has one
        ctx = ctx.replace(avals_out=[*ctx.avals_out, ShapedArray((size,), np.dtype(np.uint8))])
    return jax.ffi.ffi_lowering(FFI_TARGET)(ctx, *values, **attributes)[:count]


define_primitive("jaxgemm_per_device", Product, lower_on_device)
