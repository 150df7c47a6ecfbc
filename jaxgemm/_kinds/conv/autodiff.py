"""The transposes of a convolution: another one for its input, and XLA's for its filter."""

from collections.abc import Mapping
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import explicit_sharding
from jaxgemm._base.options import Options
from jaxgemm._base.precision import cotangent_type
from jaxgemm._kinds.conv.bilinear import register_bilinear
from jaxgemm._kinds.conv.fallback import Fallback
from jaxgemm._kinds.conv.primitive import conv_p, convolve
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._route.reasons import Choice

# No option can apply to it, so none refuses it.
FILTER_GRADIENT = Fallback(Choice.FILTER_GRADIENT(), Options())


def _in_one_type(
    product: Convolution, dy: jax.Array, other: jax.Array
) -> tuple[Convolution, jax.Array, jax.Array]:
    own = other.dtype
    is_own = cotangent_type(own, own, dy.dtype, product.precision) == own
    dtype = own if is_own else dtypes.epilogue_type(own, own, dy.dtype)
    return product.writing(dtype=dtype), dy.astype(dtype), other.astype(dtype)


def _input_cotangent(
    dy: jax.Array, w: jax.Array, target: ShapedArray, *, product: Convolution, out_sharding: Any
) -> jax.Array:
    backward, dy, w = _in_one_type(product.transposed(product.named((target, w))), dy, w)
    return convolve(backward, dy, w, explicit_sharding(target)).astype(target.dtype)


def _filter_cotangent(
    dy: jax.Array, x: jax.Array, target: ShapedArray, *, product: Convolution, out_sharding: Any
) -> jax.Array | None:
    if product.is_empty(operands := product.named((x, target))):
        return None
    product, dy, x = _in_one_type(product, dy, x)
    if product.flips:  # its transpose has the same filter gradient, with nothing to reverse
        product, x, dy = product.transposed(operands), dy, x
    params = _filter_gradient_params(product, product.named((x, target)))
    return FILTER_GRADIENT.convolve(x, dy, params).astype(target.dtype)


def _filter_gradient_params(product: Convolution, operands: Mapping[str, Any]) -> dict[str, Any]:
    """The cotangent acts as the filter, and the batch as the channels."""
    forward = product.lax_params(operands, explicit_sharding(operands["b"]))
    x, w, y = ((second, first, *rest) for first, second, *rest in forward["dimension_numbers"])
    return forward | {
        "window_strides": forward["rhs_dilation"],
        "rhs_dilation": forward["window_strides"],
        "padding": tuple(
            (axis.padding, axis.least_padding_after(*rest))
            for axis, *rest in product.along_axes(operands)
        ),
        "dimension_numbers": lax.ConvDimensionNumbers(x, y, w),
    }


register_bilinear(conv_p, [_input_cotangent, _filter_cotangent])
