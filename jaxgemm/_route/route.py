"""The one decision of what runs a product on one device. It is pure, and reads only types."""

from __future__ import annotations

import abc
import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from jaxgemm._base import dtypes
from jaxgemm._base.devices import DEFAULT_DEVICE, HOPPER, planning_device
from jaxgemm._base.options import Options
from jaxgemm._base.precision import algorithms_for, kernel_precision
from jaxgemm._product.product import Product
from jaxgemm._route.call import Call, Types, dense_call
from jaxgemm._route.conversion import conversion_for, written_type
from jaxgemm._route.estimate import Estimate, Work, gains, loses, may_lose
from jaxgemm._route.reasons import (
    Choice,
    Lack,
    Reason,
    Refusal,
    one_of,
    refuse_if_kernels_are_demanded,
)
from jaxgemm._route.rewrites import Rewrite

if TYPE_CHECKING:
    from jaxgemm._native import Device

P = TypeVar("P", bound=Product)


@dataclasses.dataclass(frozen=True)
class Route:
    """XLA applies the rewrites in turn. What they leave goes to `call`, or for a `cause` to XLA."""

    rewrites: tuple[Rewrite, ...] = ()
    call: Call | None = None
    cause: Reason | None = None
    work: Work | None = None  # of the kernels' route, even if XLA's was then preferred


def route(product: Product, types: Types, device: Device, presplit: str = "") -> Route:
    """For aligned base addresses: the handler plans again, on the real buffers.

    The terms of a dense product's `presplit` role are on hand. That changes the time of the
    kernels' route, but not the route, nor therefore its bits.

    Raises a `Refusal` if the product's options demand a kernel and none can run it.
    """
    router = router_for(product, types, device)
    if cause := router.screen():
        return Route(cause=cause)
    found = router.best()
    if found.cause:
        refuse_if_kernels_are_demanded(product.options, found.cause)
        return found
    if presplit and not found.rewrites:
        found = Route(call=dense_call(product, types, device, presplit=presplit))
    work = router.work(found)
    # XLA would dequantize a direct call's codes, and whoever packed them wants the memory too.
    if work and product.options.weighs_time and (product.context or not router.reads_codes):
        ours, xla, _ = work.estimate(device)
        if product.context and not gains(ours, xla):
            return Route(cause=Choice.XLA_IS_AS_FAST(xla, ours), work=work)
        if loses(ours, xla):
            return Route(cause=Choice.XLA_IS_FASTER(xla, ours), work=work)
        if may_lose(at_worst := ours + work.time_at_risk(device), xla):
            return Route(cause=Choice.XLA_MAY_FUSE(xla, at_worst), work=work)
    return dataclasses.replace(found, work=work)


class Verdict(NamedTuple):
    why_leave: Reason | None
    estimate: Estimate | None = None  # if only the times decide


def judge(product: Product, types: Types, device: Device, presplit: str = "") -> Verdict:
    """For `accelerate`, which has one more choice than `route`: the program as it was written."""
    found = route(product, types, device, presplit)
    if product.context is None:
        return Verdict(found.cause)
    if found.work is None:
        return Verdict(found.cause or (None if product.is_static(types) else Choice.UNKNOWN_TIME()))
    ours, _, plain = estimate = found.work.estimate(device)
    is_quicker = gains(ours, plain)
    return Verdict(found.cause if is_quicker else Choice.XLA_IS_AS_FAST(plain, ours), estimate)


def target_device(options: Options, platform: str) -> Device | None:
    """The card to plan for, or None if the platform has no handler."""
    if not options.has_handler(platform):
        return None
    name = options.device
    return planning_device(name if platform == "cuda" else name or DEFAULT_DEVICE)


_ROUTERS: dict[type[Product], type[Router[Any]]] = {}


def router_for(product: Product, types: Types, device: Device) -> Router[Any]:
    return _ROUTERS[type(product)](product, types, device)


@dataclasses.dataclass(frozen=True)
class Router(abc.ABC, Generic[P]):
    """The stages of `route` for one product. A kind has `class Own(Router[Kind], kind=Kind)`."""

    product: P
    types: Types
    device: Device

    lacks_split_k: ClassVar[Lack | None] = None

    def __init_subclass__(cls, kind: type[Product]) -> None:
        super().__init_subclass__()
        _ROUTERS[kind] = cls

    @abc.abstractmethod
    def obstacle(self) -> Reason | None:
        """Why XLA runs it, however it lies and is split over devices. No planner is asked."""

    @abc.abstractmethod
    def in_place(self) -> Route | None:
        """The planner's answer for the operands as they lie, even a refusal; None if unasked."""

    @abc.abstractmethod
    def choose(self) -> Route:
        """The fastest route of a product that has no obstacle and needs no conversion."""

    def work(self, found: Route) -> Work | None:
        """What this route's time and XLA's depend on. None if those are not compared."""
        return None

    @property
    def reads_codes(self) -> bool:
        a, b = (dtypes.is_narrow(self.product.element_type(x, self.types)) for x in ("a", "b"))
        return a != b or self.product.encoding is not None

    def takes_types(self) -> bool:
        """The part of `obstacle` that reads no shape."""
        return self.why_unsupported() is None

    def screen(self) -> Reason | None:
        """The `obstacle`, or an error if the options cannot be followed."""
        options = self.product.options
        if self.lacks_split_k and (options.split_k or 1) > 1:
            raise Refusal(
                f"options(split_k={options.split_k}) cannot apply to {self.lacks_split_k()}",
                "Trace it outside that block, or under options(split_k=1).",
            )
        cause = self.obstacle()
        if cause and cause.kind is not Choice.NO_TERMS:
            refuse_if_kernels_are_demanded(options, cause)
        return cause

    def best(self) -> Route:
        conversion = conversion_for(self.product, self.types)
        return self.after(conversion) if conversion else self.choose()

    def after(self, rewrite: Rewrite) -> Route:
        """The best route that starts so. If XLA gets what is left, it gets the whole instead."""
        rest = router_for(*rewrite.left(), self.device).best()
        if rest.cause:
            return Route(cause=rest.cause)
        return Route((rewrite, *rest.rewrites), rest.call)

    def unmoved(self) -> Route | None:
        """`in_place`, after any conversions."""
        if (conversion := conversion_for(self.product, self.types)) is None:
            return self.in_place()
        rest = router_for(*conversion.left(), self.device).unmoved()
        return rest and Route((conversion, *rest.rewrites), rest.call)

    def why_no_kernel(self, found: Route) -> Reason | None:
        """The planner's refusal. It is an error if the options name a kernel."""
        assert found.call is not None
        plan = found.call.plan
        if plan.kernel:
            return None
        if self.product.options.kernel:
            raise Refusal(plan.reason)
        return Lack.PLAN(plan.reason)

    def why_unsupported(self) -> Reason | None:
        """For its types and precision: on any card, in any layout, whatever XLA converts."""
        product, types = self.product, self.types
        a, b = (product.element_type(role, types) for role in ("a", "b"))
        dtype = dtypes.kernel_type(a, b)
        if dtype is None:
            if dtypes.is_integer(a) and dtypes.is_integer(b):
                return Lack.INTEGERS(a, b)
            is_narrow = dtypes.is_narrow(a) and dtypes.is_narrow(b)
            return Lack.NARROW_TYPES(a, b) if is_narrow else Lack.TYPES(a, b)
        results = (*dtypes.KERNEL_RESULTS, *[dtypes.INT32] * (dtype == dtypes.INT8))
        if written_type(product) not in results:
            return Lack.RESULT(product.dtype, one_of(results))
        if kernel_precision(product.precision, a, b) is None:
            followed = one_of(["any lax.Precision", *algorithms_for(a, b)])
            return Lack.PRECISION(product.precision, a, b, followed)
        return None

    def why_no_kernel_reads_codes(self) -> Reason | None:
        product, types, device = self.product, self.types, self.device
        if product.is_scaled_pair and device.compute_capability != HOPPER:
            return Lack.SCALED_PAIRS(device.name)
        if product.encoding and dtypes.FLOAT32 in (types["a"].dtype, types["b"].dtype):
            return Lack.CODES_BY_F32()
        return None
