"""What our primitives compute, as functions that take their operands and parameters.

A ragged product has none, as no interpreter that reads these has a rule for JAX's own.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive

from jaxgemm._base.tracing import Arrays
from jaxgemm._interpreters.inlining import inlined
from jaxgemm._kinds.conv.fallback import fallback_p
from jaxgemm._kinds.conv.primitive import conv_p
from jaxgemm._kinds.conv.xla_ops import convolve_as_lax, convolve_on_xla
from jaxgemm._primitives import siblings
from jaxgemm._primitives.outer import PRODUCTS
from jaxgemm._primitives.per_device import all_on_xla
from jaxgemm._product import scale, xla_ops
from jaxgemm._product.product import Product
from jaxgemm._quant.decoding import dequantizes_p
from jaxgemm._quant.fp8_rounding import round_to_fp8_p
from jaxgemm._quant.rounding import round_on_xla

# Its results always come in a sequence.
Definition = Callable[..., Any]


def definitions(platform: str) -> dict[Primitive, Definition]:
    """Each binds JAX's primitives, or simpler ones of ours."""

    def product(*values: jax.Array, product: Product, out_sharding: Any) -> Arrays:
        if product.encoding:
            return all_on_xla(*values, product=product, platform=platform)
        return xla_ops.multiply_on_xla(
            *values, product=product, platform=platform, out_sharding=out_sharding
        )

    def fallback(x: jax.Array, w: jax.Array, *, fallback: Any, **params: Any) -> Arrays:
        return convolve_as_lax(x, w, params, platform)

    table: dict[Primitive, Definition] = {
        **dict.fromkeys(PRODUCTS, product),
        siblings.siblings_p: siblings.apart,
        conv_p: functools.partial(convolve_on_xla, platform=platform),
        fallback_p: fallback,
        scale.scale_p: lambda beta, c: [scale.on_xla(beta, c)],
        dequantizes_p: lambda codes, **_: [codes],
        round_to_fp8_p: lambda x, options, **params: round_on_xla(x, **params),
    }
    return {primitive: inlined(definition) for primitive, definition in table.items()}
