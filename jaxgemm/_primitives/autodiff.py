"""Derivative rules. Every tangent and cotangent product is again one of our primitives."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.sharding import NamedSharding

from jaxgemm import _dtypes
from jaxgemm._primitives import dequantization, xla_ops
from jaxgemm._primitives.encoding import DECODERS
from jaxgemm._primitives.outer import dot_p, fused_p, multiply
from jaxgemm._primitives.precision import cotangent_type
from jaxgemm._primitives.product import MULTIPLICANDS, Product
from jaxgemm._primitives.specs import explicit_sharding
from jaxgemm._quant.code_types import E8M0

FACTORS = (*MULTIPLICANDS, "alpha")  # of the first term; the second is beta * c
ADDENDS = ("c", "beta")


def _only(operands: Mapping[str, Any], roles: Sequence[str]) -> dict[str, Any]:
    return {role: operands[role] for role in roles if role in operands}


def _aval(operand: Any) -> ShapedArray:
    return operand.aval if ad.is_undefined_primal(operand) else jax.typeof(operand)


def _epilogue_type(product: Product, operands: Mapping[str, Any]) -> np.dtype:
    a, b = _aval(operands["a"]), _aval(operands["b"])
    return _dtypes.epilogue_type(a.dtype, b.dtype, product.dtype)


def _jvp(
    primals: Sequence[jax.Array],
    tangents: Sequence[Any],
    *,
    product: Product,
    out_sharding: NamedSharding | None,
) -> tuple[jax.Array, Any]:
    operands = product.named(primals)
    moving = {
        role: tangent
        for role, tangent in product.named(tangents).items()
        if not isinstance(tangent, ad.Zero) and _dtypes.is_inexact(tangent.dtype)
    }
    result = multiply(product, operands, out_sharding)
    if not moving or not _dtypes.is_inexact(product.dtype):
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())

    # alpha stays inside each term, so that the backward products apply it in their epilogue.
    factors = _only(operands, FACTORS)
    quantized = (product.encoding.role, *DECODERS) if product.encoding else ()
    terms = [
        multiply(product, {**factors, role: tangent}, out_sharding)
        for role, tangent in _only(moving, FACTORS).items()
        if role not in quantized
    ]
    if quantized_tangents := _only(moving, quantized):
        terms.append(_quantized_term(product, factors, quantized_tangents, out_sharding))
    if addend_tangents := _only(moving, ADDENDS):
        wide = jax.typeof(result).update(dtype=_epilogue_type(product, operands))
        addends = _only(operands, ADDENDS)

        # Recomputed, so that the backward pass keeps c and beta, not f32 copies of the full shape.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def scaled_c(changed: dict[str, jax.Array]) -> jax.Array:
            return xla_ops.scaled_c(product, {**addends, **changed}, wide)

        _, term = jax.jvp(scaled_c, (_only(addends, list(addend_tangents)),), (addend_tangents,))
        terms.append(xla_ops.convert(term, product.dtype))
    return result, functools.reduce(lax.add, terms)


def _quantized_term(
    product: Product,
    factors: Mapping[str, jax.Array],
    tangents: dict[str, jax.Array],
    out_sharding: NamedSharding | None,
) -> jax.Array:
    """A dense product with the tangent of the array that the codes stand for."""
    assert product.encoding is not None
    role, wide = product.encoding.role, factors[product.encoding.wide_role].dtype
    if "scale" in tangents and factors["scale"].dtype == E8M0:
        raise TypeError(
            f"The scale of {role} is float8_e8m0fnu, which has neither a sign nor a zero, and so "
            "cannot hold a derivative. Freeze it with jax.lax.stop_gradient, or rebuild the "
            "QuantizedArray with a float32 scale."
        )
    # A weight's gradient is a sum over the batch, and may overflow f16 where the scale's does not.
    dtype = _dtypes.FLOAT32 if wide == _dtypes.FLOAT16 else dequantization.decoded_type(wide)
    stored = _only(factors, (role, *DECODERS))
    sizes = product.sizes(factors)

    # Recomputed, so that the backward pass keeps the codes, not a wide copy of them.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def decode(changed: dict[str, jax.Array]) -> jax.Array:
        return dequantization.decode(product, {**stored, **changed}, sizes, dtype)

    _, tangent = jax.jvp(decode, (_only(stored, list(tangents)),), (tangents,))
    dense = {**_only(factors, ("a", "b", "alpha")), role: tangent}
    note = f"XLA dequantizes the derivative of {role}, whose scale, zero point or codes have one"
    return multiply(dataclasses.replace(product, notes=(note,)), dense, out_sharding)


def _transpose(
    cotangent: Any, *values: Any, product: Product, out_sharding: NamedSharding | None
) -> list[jax.Array | None]:
    if isinstance(cotangent, ad.Zero):
        return [None] * len(values)
    operands = product.named(values)
    if product.encoding:
        for role, value in _only(operands, (product.encoding.role, *DECODERS)).items():
            if ad.is_undefined_primal(value):
                raise NotImplementedError(
                    f"A product cannot be transposed with respect to {role}, which is part of a "
                    "QuantizedArray. Use jax.vjp in place of jax.linear_transpose."
                )
    rules = {
        "a": _matrix_cotangent,
        "b": _matrix_cotangent,
        "alpha": _alpha_cotangent,
        "c": _addend_cotangent,
        "beta": _addend_cotangent,
    }
    return [
        rules[role](product, operands, role, cotangent) if ad.is_undefined_primal(value) else None
        for role, value in operands.items()
    ]


def _matrix_cotangent(
    product: Product, operands: Mapping[str, Any], role: str, cotangent: jax.Array
) -> jax.Array:
    """The cotangent takes the operand's place, and the operand's labels become the result's."""
    target = operands[role].aval
    factors, axes = _only(operands, FACTORS), _only(product.axes, FACTORS)
    if not set(axes.get("alpha", ())) <= set(axes[role]):
        # A mapped alpha varies along an axis that is now summed over, so it goes in first.
        wide = jax.typeof(cotangent).update(dtype=_epilogue_type(product, operands))
        alpha = xla_ops.spread(factors.pop("alpha"), axes.pop("alpha"), wide)
        cotangent = xla_ops.convert(cotangent, wide.dtype) * alpha
    a, b = _aval(operands["a"]), _aval(operands["b"])
    dtype = cotangent_type(a.dtype, b.dtype, cotangent.dtype, product.precision)
    factors[role] = xla_ops.convert(cotangent, dtype)
    backward = product.relabelled({**axes, role: product.result}, result=axes[role])
    backward = dataclasses.replace(backward, dtype=target.dtype, notes=())
    return multiply(backward, factors, explicit_sharding(target))


def _alpha_cotangent(
    product: Product, operands: Mapping[str, Any], role: str, cotangent: jax.Array
) -> jax.Array:
    dtype = _epilogue_type(product, operands)
    sharding = explicit_sharding(jax.typeof(cotangent))
    total = multiply(product.bare(dtype), _only(operands, MULTIPLICANDS), sharding)
    weighted = total * xla_ops.convert(cotangent, dtype)
    return xla_ops.collapse(weighted, product.axes[role], operands[role].aval)


def _addend_cotangent(
    product: Product, operands: Mapping[str, Any], role: str, cotangent: jax.Array
) -> jax.Array:
    """`beta * c` is elementwise, so its transpose is itself with the cotangent as the operand."""
    cotangent = xla_ops.convert(cotangent, _epilogue_type(product, operands))
    wide = jax.typeof(cotangent)
    if role == "beta":
        weighted = cotangent * xla_ops.spread(operands["c"], product.axes["c"], wide)
    else:
        full = product.relabelled({**product.axes, "c": product.result})
        weighted = xla_ops.scaled_c(full, {**operands, "c": cotangent}, wide)
    return xla_ops.collapse(weighted, product.axes[role], operands[role].aval)


for _primitive in (dot_p, fused_p):
    ad.primitive_jvps[_primitive] = _jvp
    ad.primitive_transposes[_primitive] = _transpose
