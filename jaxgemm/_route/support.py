"""Which types and precisions have a kernel, in any layout."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jaxgemm._base import dtypes
from jaxgemm._base.devices import HOPPER
from jaxgemm._base.precision import algorithms_for, kernel_precision
from jaxgemm._product.product import Product
from jaxgemm._route.call import Types
from jaxgemm._route.conversion import written_type
from jaxgemm._route.reasons import Lack, Reason, one_of

if TYPE_CHECKING:
    from jaxgemm._native import Device


def why_unsupported(product: Product, types: Types) -> Reason | None:
    """On any card, and whatever XLA converts."""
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


def why_no_kernel_reads_codes(product: Product, types: Types, device: Device) -> Reason | None:
    if product.is_scaled_pair and device.compute_capability != HOPPER:
        return Lack.SCALED_PAIRS(device.name)
    if product.encoding and dtypes.FLOAT32 in (types["a"].dtype, types["b"].dtype):
        return Lack.CODES_BY_F32()
    return None
