"""Decides what runs a product on one device. Lowering and `explain` both ask here."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxgemm import _dtypes
from jaxgemm._devices import DEFAULT_DEVICE, HOPPER, planning_device
from jaxgemm._extension import native
from jaxgemm._primitives.precision import kernels_honour
from jaxgemm._primitives.product import Labels, Product
from jaxgemm._primitives.rearrangement import RESULT, rearranged, rearrangements

if TYPE_CHECKING:
    from jaxgemm._native import Device, Plan


@dataclasses.dataclass(frozen=True)
class Route:
    plan: Plan
    transposes: Mapping[str, Labels]  # the new order of each array that XLA transposes


def target_device(product: Product, platform: str) -> Device | None:
    """The card to plan for, or None if the platform has no handler."""
    if platform == "cuda":
        return planning_device(product.options.device)
    if platform == "cpu" and product.options.cpu_handlers:
        return planning_device(product.options.device or DEFAULT_DEVICE)
    return None


def reason_for_xla(product: Product, operands: Mapping[str, Any], device: Device) -> str | None:
    """Why XLA runs this product on `device`, or None if a kernel does."""
    forced = product.options.kernel
    reason = _unsupported(product, operands)
    if reason is not None and forced is not None:
        raise ValueError(
            f"options(kernel={forced!r}) asks for a kernel, but {reason}. Leave `kernel` out "
            "to let XLA run this product."
        )
    if reason is None and forced is None and device.compute_capability != HOPPER:
        return f"the {device.name} is not a Hopper GPU, so XLA is kept unless a kernel is forced"
    return reason


def _unsupported(product: Product, operands: Mapping[str, Any]) -> str | None:
    a, b = operands["a"].dtype, operands["b"].dtype
    if a != b or a not in _dtypes.KERNEL_INPUTS:
        return f"no kernel multiplies {a} by {b}; both must be float16, or both bfloat16"
    if product.dtype not in _dtypes.KERNEL_RESULTS:
        return f"no kernel writes {product.dtype}; they write float16, bfloat16 or float32"
    if not kernels_honour(product.precision, a):
        return f"no kernel follows precision={product.precision}; they sum {a} products in float32"
    return None


def choose_route(product: Product, operands: Mapping[str, Any], device: Device) -> Route:
    """The plan for aligned buffers. The handler plans again, on the real addresses."""
    sizes = product.sizes(operands)

    def plan(candidate: Product, sizes: Mapping[int, int]) -> Plan:
        dtypes = {RESULT: product.dtype, **{role: x.dtype for role, x in operands.items()}}
        buffers = {
            role: native().Operand(dtypes[role].name, [sizes[x] for x in labels], labels)
            for role, labels in {**candidate.axes, RESULT: candidate.result}.items()
        }
        return native().plan(**buffers, device=device, kernel=product.options.kernel or "")

    def has_fast_kernel(plan: Plan) -> bool:
        return any(name != native().REFERENCE_KERNEL for name in plan.estimates)

    as_given = plan(product, sizes)
    if not has_fast_kernel(as_given):
        for transposes in rearrangements(product, sizes):
            candidate, new_sizes = rearranged(product, transposes, sizes)
            attempt = plan(candidate, new_sizes)
            if attempt.kernel not in ("", native().REFERENCE_KERNEL):
                return Route(attempt, transposes)
    if not as_given.kernel:
        raise ValueError(as_given.reason)
    return Route(as_given, {})
