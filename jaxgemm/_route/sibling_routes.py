"""Decides if products gain by sharing the GPU, or by reading their layer from a stack."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxgemm._base.extension import is_built, native
from jaxgemm._product.product import Product
from jaxgemm._route.routing import (
    Route,
    Stacks,
    choose_route,
    direct_route,
    multiply_adds,
    reason_for_xla,
    target_device,
)

if TYPE_CHECKING:
    from jaxgemm._native import Device, Plan

_WORTH_SHARING = 0.9  # of the time that the products take one after another
_MOVED_POINTER_COST = 15  # microseconds that XLA takes to record a call into its graph again


def stacked_route(
    product: Product, operands: Mapping[str, Any], device: Device, share: float, stacks: Stacks
) -> Route | None:
    """The plan that reads `stacks` in place, unless the layers alone get a better kernel."""
    sliced = direct_route(product, operands, device, share)
    stacked = direct_route(product, operands, device, share, stacks)
    if sliced is None or stacked is None:
        return None
    old, new = sliced.plan, stacked.plan
    if product.options.batch_invariant and (old.kernel, old.split_k) != (new.kernel, new.split_k):
        return None
    return stacked if _time(new) <= _time(old) + _MOVED_POINTER_COST else None


def shares_side_by_side(
    products: Sequence[tuple[Product, Mapping[str, Any]]], platform: str
) -> list[float] | None:
    """Each one's share of the GPU, in proportion to its work; None if sharing gains nothing."""
    if not 1 < len(products) <= (native().MOST_PRODUCTS if is_built() else 0):
        return None
    problems = []
    for product, operands in products:
        device = target_device(product, platform)
        if device is None or product.options.demand_for_kernels():
            return None
        if reason_for_xla(product, operands, device):
            return None
        problems.append((product, operands, device))
    alone = [choose_route(*problem).plan for problem in problems]
    work = [multiply_adds(x) * (1 + p.gated) for x, (p, _) in zip(alone, products, strict=True)]
    if not all(work):
        return None
    shares = [own / sum(work) for own in work]
    limit = _WORTH_SHARING * sum(map(_time, alone))
    for problem, share in zip(problems, shares, strict=True):
        route = direct_route(*problem, share)
        if route is None or _time(route.plan) > limit:
            return None
    return shares


def _time(plan: Plan) -> float:
    return plan.estimates[plan.kernel]
