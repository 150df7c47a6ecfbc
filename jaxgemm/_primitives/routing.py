"""Decides what runs a product on one device. Lowering and `explain` both ask here."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jaxgemm import _dtypes
from jaxgemm._devices import DEFAULT_DEVICE, HOPPER, planning_device
from jaxgemm._extension import native
from jaxgemm._options import Options
from jaxgemm._primitives.precision import kernels_honour
from jaxgemm._primitives.product import Labels, Product
from jaxgemm._primitives.rearrangement import RESULT, keeps_k_whole, rearranged, rearrangements

if TYPE_CHECKING:
    from jaxgemm._native import Device, Plan

_STAND_IN_SIZE = 128  # for a symbolic one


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
    settings = product.options
    if reason := _unsupported(product, operands):
        refuse_if_kernels_are_demanded(settings, reason)
        return reason
    if device.compute_capability == HOPPER or settings.kernel or settings.batch_invariant:
        return None
    return f"the {device.name} is not a Hopper GPU, so XLA is kept unless a kernel is forced"


def refuse_if_kernels_are_demanded(settings: Options, reason_for_xla: str) -> None:
    if demand := settings.demand_for_kernels():
        raise ValueError(
            f"options({demand}) needs one of jaxgemm's kernels, but {reason_for_xla}. Trace this "
            "product outside that block to let XLA run it."
        )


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
    """The plan for aligned base addresses. The handler plans again, on the real buffers."""
    settings, reference = product.options, native().REFERENCE_KERNEL
    given = product.sizes(operands)
    sizes = {x: size if isinstance(size, int) else _STAND_IN_SIZE for x, size in given.items()}
    # Symbolic sizes still show what to transpose, but not how much workspace to set aside.
    workspace_bytes = None if all(isinstance(size, int) for size in given.values()) else 0
    dtypes = {RESULT: product.dtype, **{role: x.dtype for role, x in operands.items()}}

    def route(transposes: Mapping[str, Labels]) -> Route:
        moved, moved_sizes = rearranged(product, transposes, sizes)
        buffers = {
            role: native().Operand(dtypes[role].name, [moved_sizes[x] for x in labels], labels)
            for role, labels in {**moved.axes, RESULT: moved.result}.items()
        }
        plan = native().plan(
            **buffers,
            device=device,
            kernel=settings.kernel or "",
            split_k=settings.split_k or 0,
            batch_invariant=settings.batch_invariant,
            workspace_bytes=workspace_bytes,
        )
        return Route(plan, transposes)

    def arrangements() -> Iterator[Mapping[str, Labels]]:
        yield {}
        yield from rearrangements(product, sizes)

    routes = (
        route(transposes)
        for transposes in arrangements()
        if not settings.batch_invariant or keeps_k_whole(product, transposes, sizes)
    )
    least_moved = next(routes)
    if least_moved.plan.kernel not in ("", reference):
        return least_moved
    if fast := next((x for x in routes if x.plan.kernel not in ("", reference)), None):
        return fast
    if not least_moved.plan.kernel:
        raise ValueError(least_moved.plan.reason)
    if settings.batch_invariant and not settings.kernel and device.compute_capability == HOPPER:
        _refuse_reference_kernel(least_moved.plan)
    return least_moved


def _refuse_reference_kernel(plan: Plan) -> None:
    """It sums in another order than the tensor cores, which the same rows may reach elsewhere."""
    if plan.k > 1 and plan.m * plan.n * plan.batch > 0:
        raise ValueError(
            f"options(batch_invariant=True) cannot be kept for this product, as {plan.reason}. "
            "Broadcast the operands and c to the same leading axes, so that those merge."
        )
