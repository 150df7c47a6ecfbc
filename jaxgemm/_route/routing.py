"""Decides what runs a product on one device. Lowering and `explain` both ask here."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jaxgemm._base import dtypes
from jaxgemm._base.devices import DEFAULT_DEVICE, HOPPER, planning_device
from jaxgemm._base.extension import native
from jaxgemm._base.options import Options
from jaxgemm._product import dequantization
from jaxgemm._product.arrays import Labels
from jaxgemm._product.encoding import TWINS
from jaxgemm._product.product import Product, Shape
from jaxgemm._route import conversion, exactness
from jaxgemm._route.handler_arguments import (
    encoding_arguments,
    epilogue_arguments,
    precision_argument,
)
from jaxgemm._route.kernel_types import why_unsupported
from jaxgemm._route.rearrangement import keeps_k_whole, rearranged, rearrangements

if TYPE_CHECKING:
    from jaxgemm._native import Device, Plan

_STAND_IN_SIZE = 128  # for a symbolic one
_MOST_REFERENCE_WORK = 2**22  # multiply-adds; XLA takes a larger product that no other kernel can


@dataclasses.dataclass(frozen=True)
class Stacks:
    """The operands that a kernel is given as whole stacks, with the index of one layer."""

    roles: tuple[str, ...] = ()
    length: int = 0

    def shape(self, role: str, own: Shape) -> Shape:
        return (self.length, *own) if role in self.roles else own

    def labels(self, role: str, own: Labels) -> Labels:
        return (native().STACK_LABEL, *own) if role in self.roles else own


NO_STACKS = Stacks()


@dataclasses.dataclass(frozen=True)
class Route:
    plan: Plan
    transposes: Mapping[str, Labels]  # the new order of each array that XLA transposes
    precision: str  # as the handler takes it
    why_xla: str = ""  # if XLA runs it after all, since the plan would be too slow or less exact
    lacks_kernel: bool = False  # whether XLA has it for want of a fast kernel, and not on purpose
    conversion: str = ""  # what XLA converts; the rest is then for the converted product
    dequantization: str = ""  # what XLA dequantizes first, and why; the rest is for what is left
    share: float = 1  # of the GPU
    stacks: Stacks = NO_STACKS


def has_handler(settings: Options, platform: str) -> bool:
    return platform == "cuda" or (platform == "cpu" and settings.cpu_handlers)


def target_device(product: Product, platform: str) -> Device | None:
    """The card to plan for, or None if the platform has no handler."""
    if not has_handler(product.options, platform):
        return None
    name = product.options.device
    return planning_device(name if platform == "cuda" else name or DEFAULT_DEVICE)


def reason_for_xla(product: Product, operands: Mapping[str, Any], device: Device) -> str | None:
    """Why XLA runs a product of these types on `device`; None if `choose_route` decides."""
    settings = product.options
    if reason := why_unsupported(product, operands):
        refuse_if_kernels_are_demanded(settings, reason)
        return reason
    is_hopper, is_demanded = device.compute_capability == HOPPER, settings.demand_for_kernels()
    if is_hopper or is_demanded or _is_mixed_in_16_bits(product, operands):
        return None
    return (
        f"the {device.name} is not a Hopper GPU, so dense products stay with XLA unless options "
        "sets kernel, split_k or batch_invariant"
    )


def _is_mixed_in_16_bits(product: Product, operands: Mapping[str, Any]) -> bool:
    """Or becomes so, once one of a pair is dequantized."""
    role = dequantization.narrow_role(product, operands)
    if role is None:
        return False
    return dequantization.decoded_type(product, operands, role) in dtypes.KERNEL_INPUTS


def why_no_kernel_reads_codes(
    product: Product, operands: Mapping[str, Any], device: Device
) -> str | None:
    """Whatever their layout, so that the planner need not be asked."""
    if product.is_scaled_pair and device.compute_capability != HOPPER:
        return f"the {device.name} has no kernel that scales two 8-bit operands"
    if product.encoding and dtypes.FLOAT32 in (operands["a"].dtype, operands["b"].dtype):
        return "no kernel multiplies its codes by float32"
    return None


def refuse_if_kernels_are_demanded(settings: Options, reason_for_xla: str) -> None:
    if demand := settings.demand_for_kernels():
        raise ValueError(
            f"options({demand}) needs one of jaxgemm's kernels, but {reason_for_xla}. Trace this "
            "product outside that block to let XLA run it."
        )


def fixes_the_order(product: Product, operands: Mapping[str, Any]) -> bool:
    """Whether batch invariance limits the order of summation. Integers have one sum in any."""
    is_exact = all(dtypes.is_integer(operands[role].dtype) for role in ("a", "b"))
    return product.options.batch_invariant and not is_exact


def choose_route(product: Product, operands: Mapping[str, Any], device: Device) -> Route:
    """The plan for aligned base addresses. The handler plans again, on the real buffers."""
    route = _fastest_route(product, operands, device)
    why = exactness.why_xla_is_more_exact(product, operands, route.plan.split_k)
    return dataclasses.replace(route, why_xla=why, lacks_kernel=False) if why else route


def _fastest_route(product: Product, operands: Mapping[str, Any], device: Device) -> Route:
    if converts := conversion.describe(product, operands):
        route = choose_route(*conversion.converted_types(product, operands), device)
        return dataclasses.replace(route, conversion=joined_clauses(converts, route.conversion))
    if why := why_no_kernel_reads_codes(product, operands, device):
        return _dequantized_route(product, operands, device, why)
    settings = product.options
    routes = _routes(product, operands, device)
    least_moved = next(routes, None)
    if least_moved is not None:
        if _wastes_its_tiles(least_moved.plan, operands) and not settings.demand_for_kernels():
            why = "M and N are both 1, which would leave the tiles of this type's kernels empty"
            return dataclasses.replace(least_moved, why_xla=why)
        if fast := next(filter(_is_fast, itertools.chain([least_moved], routes)), None):
            return fast
        if not least_moved.plan.kernel:
            raise ValueError(least_moved.plan.reason)
    if least_moved is None:
        why = "batch invariance needs the contracted axes side by side"
        return _dequantized_route(product, operands, device, why)
    if better := _beating_the_reference(product, operands, device, least_moved):
        return better
    if fixes_the_order(product, operands) and not settings.kernel:
        _refuse_reference_kernel(least_moved.plan)
    if multiply_adds(least_moved.plan) > _MOST_REFERENCE_WORK and not settings.demand_for_kernels():
        why = f"it is too large for the reference kernel, and {least_moved.plan.reason}"
        return dataclasses.replace(least_moved, why_xla=why, lacks_kernel=True)
    return least_moved


def direct_route(
    product: Product,
    operands: Mapping[str, Any],
    device: Device,
    share: float,
    stacks: Stacks = NO_STACKS,
) -> Route | None:
    """A fast plan that moves no array, if there is one. On a share it has no workspace."""
    if conversion.describe(product, operands) or why_no_kernel_reads_codes(
        product, operands, device
    ):
        return None
    route = next(_routes(product, operands, device, share, stacks), None)
    if route is None or route.transposes or _wastes_its_tiles(route.plan, operands):
        return None
    is_exact_enough = not exactness.why_xla_is_more_exact(product, operands, route.plan.split_k)
    return route if _is_fast(route) and is_exact_enough else None


def multiply_adds(plan: Plan) -> int:
    return plan.m * plan.n * plan.k * plan.batch


def _wastes_its_tiles(plan: Plan, operands: Mapping[str, Any]) -> bool:
    """Inner and elementwise products, of the types that have no direct kernel."""
    is_16_bit = any(operands[role].dtype in dtypes.KERNEL_INPUTS for role in ("a", "b"))
    return plan.m == plan.n == 1 and not is_16_bit


def _is_fast(route: Route) -> bool:
    return route.plan.kernel not in ("", native().REFERENCE_KERNEL)


def _routes(
    product: Product,
    operands: Mapping[str, Any],
    device: Device,
    share: float = 1,
    stacks: Stacks = NO_STACKS,
) -> Iterator[Route]:
    """The planner's answer for each arrangement of the arrays, those that move least first."""
    settings = product.options
    given = product.sizes(operands)
    sizes = {x: size if isinstance(size, int) else _STAND_IN_SIZE for x, size in given.items()}
    # Symbolic sizes still show what to transpose, but not how much workspace to set aside.
    is_static = all(isinstance(size, int) for size in given.values())
    workspace_bytes = None if is_static and share == 1 else 0
    precision = precision_argument(product, operands)

    def route(transposes: Mapping[str, Labels]) -> Route:
        moved, moved_sizes = rearranged(product, transposes, sizes)
        shapes = {role: moved.buffer_shape(role, moved_sizes) for role in moved.axes}
        buffers = {
            role: native().Operand(
                operands[role].dtype.name,
                stacks.shape(role, shapes[role]),
                stacks.labels(role, labels),
            )
            for role, labels in moved.labels
            if role not in TWINS
        }
        if stacks.roles:
            buffers["index"] = native().Operand("int32", (), ())
        result_shape = [moved_sizes[label] for label in moved.result]
        plan = native().plan(
            **buffers,
            d=native().Operand(product.dtype.name, result_shape, moved.result),
            **(encoding_arguments(moved) if moved.encoding else {}),
            **epilogue_arguments(moved),
            precision=precision,
            device=device,
            kernel=settings.kernel or "",
            split_k=settings.split_k or 0,
            batch_invariant=settings.batch_invariant,
            workspace_bytes=workspace_bytes,
            share=share,
        )
        return Route(plan, transposes, precision, share=share, stacks=stacks)

    def arrangements() -> Iterator[Mapping[str, Labels]]:
        yield {}
        yield from rearrangements(product, sizes)

    for transposes in arrangements():
        if not fixes_the_order(product, operands) or keeps_k_whole(product, transposes, sizes):
            yield route(transposes)


def _beating_the_reference(
    product: Product, operands: Mapping[str, Any], device: Device, reference: Route
) -> Route | None:
    """The route with an operand dequantized, or by XLA, if that beats the reference kernel."""
    if dequantization.narrow_role(product, operands) is None or multiply_adds(reference.plan) == 0:
        return None
    if product.is_scaled_pair and product.options.batch_invariant:
        return None  # the same row may reach an 8-bit kernel elsewhere, which does not round it
    if why_xla := reason_for_xla(*dequantization.dequantized_types(product, operands), device):
        return dataclasses.replace(
            reference, why_xla=joined_clauses(reference.plan.reason, why_xla), lacks_kernel=True
        )
    route = _dequantized_route(product, operands, device, reference.plan.reason)
    return route if _is_fast(route) else None


def _dequantized_route(
    product: Product, operands: Mapping[str, Any], device: Device, why: str
) -> Route:
    route = choose_route(*dequantization.dequantized_types(product, operands), device)
    role = dequantization.narrow_role(product, operands)
    purpose = "" if product.is_scaled_pair else " for this dense kernel"
    note = f"XLA dequantizes {role}{purpose}, as {why}"
    return dataclasses.replace(route, dequantization=joined_clauses(note, route.dequantization))


def joined_clauses(*clauses: str) -> str:
    return "; ".join(filter(None, clauses))


def _refuse_reference_kernel(plan: Plan) -> None:
    """It sums in another order than the tensor cores, which the same rows may reach elsewhere."""
    if plan.k > 1 and plan.m * plan.n * plan.batch > 0:
        raise ValueError(
            f"options(batch_invariant=True) cannot be kept for this product, as {plan.reason}. "
            "Broadcast the operands, c and bias to the same leading axes, so that those merge."
        )
