"""A grouped product as the planner and the FFI handler take it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxgemm._base.extension import native
from jaxgemm._kinds.ragged.folding import Grouped
from jaxgemm._kinds.ragged.product import OFFSET, SIZES
from jaxgemm._primitives.per_device import grouped_attributes
from jaxgemm._product.product import GROUPING, Product
from jaxgemm._route import handler_arguments
from jaxgemm._route.routing import Route, Stacks

if TYPE_CHECKING:
    from jaxgemm._native import Device

FFI_TARGET = "jaxgemm_grouped"

# `jax.ffi.ffi_call` takes no arrays within a dictionary of attributes.
call_p = Primitive("jaxgemm_grouped_call")


def planned_call(
    grouped: Grouped, operands: Mapping[str, Any], device: Device
) -> tuple[Product, Route]:
    """The product as the handler labels it, and its plan."""
    product, stacks = grouped.layer, Stacks(grouped.stacked)
    if grouped.ragged == "depth":
        product = product.relabelled(product.axes, result=(-1, *product.result))
    layers = {role: grouped.layer_type(role, operands[role]) for role in product.axes}
    precision = handler_arguments.precision_argument(product, layers)
    buffers = {
        role: native().Operand(x.dtype.name, x.shape, stacks.labels(role, product.axes[role]))
        for role, x in operands.items()
        if role in product.axes
    }
    plan = native().plan(
        **buffers,
        d=native().Operand(product.dtype.name, grouped.result_shape(operands), product.result),
        **handler_arguments.encoding_arguments(product),
        precision=precision,
        device=device,
        kernel=product.options.kernel or "",
        batch_invariant=product.options.batch_invariant,
        grouping=native().Grouping(grouped.ragged, *operands[SIZES].shape, grouped.groups),
    )
    return product, Route(plan, {}, precision, stacks=stacks)


def call_handler(grouped: Grouped, operands: Mapping[str, jax.Array], device: Device) -> jax.Array:
    values = (operands[role] for role in _roles(grouped) if role in operands)
    return call_p.bind(*values, grouped=grouped, device=device)


def _roles(grouped: Grouped) -> tuple[str, ...]:
    """In the order of the call's operands. The last may be absent."""
    return (*grouped.layer.axes, *GROUPING)


def _abstract_eval(*avals: ShapedArray, grouped: Grouped, device: Device) -> ShapedArray:
    operands = dict(zip(_roles(grouped), avals, strict=False))
    return ShapedArray(grouped.result_shape(operands), grouped.layer.dtype)


def _lower(ctx: mlir.LoweringRuleContext, *values: Any, grouped: Grouped, device: Device) -> Any:
    operands = dict(zip(_roles(grouped), ctx.avals_in, strict=False))
    product, route = planned_call(grouped, operands, device)
    workspace = ShapedArray((route.plan.workspace_bytes,), np.dtype(np.uint8))
    return jax.ffi.ffi_lowering(FFI_TARGET)(
        ctx.replace(avals_out=[*ctx.avals_out, workspace]),
        *values,
        product0=grouped_attributes(product, route),
        has_offset=OFFSET in operands,
        groups=np.int64(grouped.groups),
        ragged=grouped.ragged,
    )[:1]


call_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(call_p, _lower)
