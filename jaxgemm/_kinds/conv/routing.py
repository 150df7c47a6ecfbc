"""Decides what runs a convolution on one device. Lowering and `explain` both ask here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jaxgemm._base import dtypes
from jaxgemm._base.devices import HOPPER
from jaxgemm._base.extension import native
from jaxgemm._base.meshes import shard_count
from jaxgemm._base.precision import FULL, kernel_precision
from jaxgemm._kinds.conv.product import C, Convolution, H, N, O, P, Q, R, S, W
from jaxgemm._primitives.sharding.placement import splits_of
from jaxgemm._route.routing import Route, refuse_if_kernels_are_demanded

if TYPE_CHECKING:
    from jaxgemm._native import Device


def reason_for_xla(product: Convolution, operands: Mapping[str, Any], device: Device) -> str | None:
    """Why XLA runs a convolution of these types and shapes; None if `choose_route` decides."""
    settings = product.options
    if (settings.split_k or 1) > 1:
        raise ValueError(
            f"options(split_k={settings.split_k}) cannot apply to a convolution, as its kernels "
            "do not split K. Trace it outside that block, or under options(split_k=1)."
        )
    if product.is_empty(operands):
        return "it has no terms, so XLA writes zeros"
    reason = (
        _why_not_these_types(product, operands)
        or _why_not_these_sizes(product, operands)
        or _why_not_these_shards(product, operands["a"])
    )
    if reason is None and device.compute_capability != HOPPER:
        reason = f"the {device.name} is not a Hopper GPU, and no other has convolution kernels"
    if reason:
        refuse_if_kernels_are_demanded(settings, reason)
    return reason


def _why_not_these_types(product: Convolution, operands: Mapping[str, Any]) -> str | None:
    dtype = operands["a"].dtype
    if dtype not in dtypes.KERNEL_INPUTS:
        return f"no kernel convolves {dtype}; they take float16 or bfloat16"
    if product.dtype not in dtypes.KERNEL_RESULTS:
        return f"no kernel writes {product.dtype}; they write float16, bfloat16 or float32"
    if kernel_precision(product.precision, dtype, dtype) != FULL:
        return (
            f"no convolution kernel follows precision={product.precision}; they multiply {dtype} "
            "exactly, and sum in float32"
        )
    return None


def _why_not_these_sizes(product: Convolution, operands: Mapping[str, Any]) -> str | None:
    if not all(isinstance(size, int) for size in product.sizes(operands).values()):
        return "the limits of the convolution kernels cannot be checked for a symbolic shape"
    for name, value, limit in _limited_sizes(product, operands):
        if value > limit:
            return f"{name} is {value}, and the convolution kernels take at most {limit}"
    return None


def _limited_sizes(
    product: Convolution, operands: Mapping[str, Any]
) -> Iterator[tuple[str, int, int]]:
    sizes, most = product.sizes(operands), native().MOST_CONV_EXTENT
    for axis, size, taps in product.along_axes(operands):
        step = max(axis.stride, axis.input_dilation, axis.tap_dilation)
        yield "a stride or dilation", step, native().MOST_CONV_STEP
        yield "the input's size times its dilation", size * axis.input_dilation, most
        yield "the filter's size times its dilation", taps * axis.tap_dilation, most
        yield "the result's size times the stride", axis.length * axis.stride, most
        yield "the padding", abs(axis.padding), most
    yield "the number of the result's pixels", sizes[N] * sizes[P] * sizes[Q], most
    yield "the number of terms in each sum", sizes[R] * sizes[S] * sizes[C], most
    yield "the number of the result's channels", sizes[O], most


def _why_not_these_shards(product: Convolution, x: Any) -> str | None:
    if x.sharding is not None:
        splits = splits_of(x.sharding.spec, product.axes["a"])
        if shard_count(x.sharding.mesh, splits[H] + splits[W]) > 1:
            return "its input is split along H or W, and the kernels take whole images"
    return None


def window_arguments(product: Convolution) -> dict[str, Any]:
    """The window, as the planner and the handler take it."""
    return {
        "strides": [axis.stride for axis in product.window],
        "input_dilation": [axis.input_dilation for axis in product.window],
        "tap_dilation": [axis.tap_dilation for axis in product.window],
        "padding": [axis.padding for axis in product.window],
        "flips": product.flips,
        "contracts_last": product.contracts_last,
    }


def choose_route(product: Convolution, operands: Mapping[str, Any], device: Device) -> Route:
    """The plan for aligned base addresses. The handler plans again, on the real buffers."""

    def buffer(dtype: Any, shape: tuple[int, ...]) -> Any:
        return native().Operand(dtype.name, shape, range(4))

    x, w = product.ordered(operands)
    plan = native().plan_conv(
        x=buffer(x.dtype, x.shape),
        w=buffer(w.dtype, w.shape),
        y=buffer(product.dtype, product.result_shape(operands)),
        window=native().Window(**window_arguments(product)),
        device=device,
        kernel=product.options.kernel or "",
    )
    if plan.kernel:
        return Route(plan, {}, FULL)
    if product.options.kernel:
        raise ValueError(plan.reason)
    refuse_if_kernels_are_demanded(product.options, plan.reason)
    return Route(plan, {}, FULL, why_xla=plan.reason, lacks_kernel=True)
