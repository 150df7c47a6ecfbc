"""The derivative rules that both convolution primitives share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad

from jaxgemm._base.tracing import Arrays


def register_bilinear(primitive: Primitive, transposes: Sequence[Callable[..., Any]]) -> None:
    """`ad.defbilinear` for a primitive whose one result comes in a list.

    Each rule takes the cotangent, the other operand, its own operand's type and the parameters.
    """

    def jvp(primals: Arrays, tangents: Sequence[Any], **params: Any) -> tuple[Any, list[Any]]:
        (x, w), (dx, dw) = primals, tangents
        results = primitive.bind(x, w, **params)
        pairs = [pair for pair in ((dx, w), (x, dw)) if ad.Zero not in map(type, pair)]
        tangent = jax.typeof(results[0]).to_tangent_aval()
        if not pairs or tangent.dtype == jax.dtypes.float0:
            return results, [ad.Zero(tangent)]
        terms = (primitive.bind(*pair, **params)[0] for pair in pairs)
        return results, [functools.reduce(lax.add, terms)]

    def transpose(cotangents: Sequence[Any], *values: Any, **params: Any) -> list[Any]:
        (cotangent,) = cotangents
        return [
            rule(cotangent, other, own.aval, **params)
            if ad.is_undefined_primal(own) and not isinstance(cotangent, ad.Zero)
            else None
            for rule, own, other in zip(transposes, values, reversed(values), strict=True)
        ]

    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose
