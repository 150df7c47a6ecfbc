"""A convolution on XLA's own op."""

from collections.abc import Mapping
from typing import Any

import jax
from jax import lax

from jaxgemm import _dtypes
from jaxgemm._conv.product import Convolution
from jaxgemm._primitives.activations import Arrays


def oriented(w: jax.Array, flips: bool) -> jax.Array:
    return lax.rev(w, (0, 1)) if flips else w


def convolve_as_lax(x: jax.Array, w: jax.Array, params: Mapping[str, Any], platform: str) -> Arrays:
    if platform != "cpu" or x.dtype not in _dtypes.KERNEL_INPUTS:
        return (lax.conv_general_dilated(x, w, **params),)
    # A CPU would sum f16 in f16.
    dtype = params["preferred_element_type"] or x.dtype
    wide = _dtypes.epilogue_type(x.dtype, w.dtype, dtype)
    in_full = {**params, "preferred_element_type": wide}
    return (lax.conv_general_dilated(x.astype(wide), w.astype(wide), **in_full).astype(dtype),)


def convolve_on_xla(
    x: jax.Array, w: jax.Array, *, product: Convolution, platform: str, out_sharding: Any
) -> Arrays:
    operands = product.named((x, w))
    if product.is_empty(operands):
        return (lax.full(product.result_shape(operands), 0, product.dtype, sharding=out_sharding),)
    params = product.lax_params(operands, out_sharding)
    return convolve_as_lax(x, oriented(w, product.flips), params, platform)
