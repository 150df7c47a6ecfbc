"""Decides what runs a ragged product on one device. Lowering and `explain` both ask here."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax

from jaxgemm._base.extension import native
from jaxgemm._base.meshes import without_mesh
from jaxgemm._kinds.ragged import widening
from jaxgemm._kinds.ragged.folding import Fold
from jaxgemm._kinds.ragged.handler import planned_call
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._route import conversion, kernel_types, routing
from jaxgemm._route.routing import Route, Stacks, joined_clauses

if TYPE_CHECKING:
    from jaxgemm._native import Device


def is_empty(product: RaggedProduct, operands: Mapping[str, Any]) -> bool:
    return 0 in product.sizes(operands).values()


def reason_for_xla(
    product: RaggedProduct, operands: Mapping[str, Any], device: Device
) -> str | None:
    """Why XLA runs a product of these types and shapes; None if `choose_route` decides."""
    settings = product.options
    if (settings.split_k or 1) > 1:
        raise ValueError(
            f"options(split_k={settings.split_k}) cannot apply to a ragged product, as grouped "
            "products do not split K. Trace it outside that block, or under options(split_k=1)."
        )
    if is_empty(product, operands):
        return "it has no terms, so XLA writes zeros"
    reason = kernel_types.why_unsupported(product, operands)
    if not all(isinstance(size, int) for size in product.sizes(operands).values()):
        reason = reason or "a grouped call needs a workspace, whose size a symbolic shape hides"
    if reason:
        routing.refuse_if_kernels_are_demanded(settings, reason)
    return reason


def choose_route(product: RaggedProduct, operands: Mapping[str, Any], device: Device) -> Route:
    """The plan for aligned base addresses. Its `conversion` also names the copies XLA makes."""
    if converts := conversion.describe(product, operands):
        converted: Any = conversion.converted_types(product, operands)
        route = choose_route(converted[0], converted[1], device)
        return dataclasses.replace(route, conversion=joined_clauses(converts, route.conversion))
    why = widening.why_it_cannot_fold(product, operands)
    why = why or routing.why_no_kernel_reads_codes(product, operands, device)
    role = widening.role_to_widen(product, operands)
    if why is None:
        route = _folded_route(product, operands, device)
        if route.plan.kernel:
            return route
        if product.options.kernel:
            raise ValueError(route.plan.reason)
        why = route.plan.reason
        if role is None:
            routing.refuse_if_kernels_are_demanded(product.options, why)
            return dataclasses.replace(route, why_xla=why, lacks_kernel=True)
    route = choose_route(*widening.widened_types(product, operands), device)
    note = f"XLA dequantizes {role}, as {why}"
    return dataclasses.replace(route, dequantization=joined_clauses(note, route.dequantization))


def _folded_route(product: RaggedProduct, operands: Mapping[str, Any], device: Device) -> Route:
    fold = Fold(product, product.sizes(operands))
    check_rows(fold, native().MOST_RAGGED_ROWS)
    with without_mesh():
        types = {role: jax.ShapeDtypeStruct(x.shape, x.dtype) for role, x in operands.items()}
        folded = jax.eval_shape(lambda arrays: fold.folded(arrays)[0], types)
    _, route = planned_call(fold.grouped(operands), folded, device)
    return dataclasses.replace(route, conversion=joined_clauses(*fold.moves()), stacks=Stacks())


def check_rows(fold: Fold, most: int) -> None:
    if isinstance(rows := fold.count(fold.rows), int) and rows > most:
        raise ValueError(
            f"The ragged axis has {rows} rows on one device, counting every batch entry, but it "
            f"may have at most {most}. Multiply the rows in several calls."
        )
