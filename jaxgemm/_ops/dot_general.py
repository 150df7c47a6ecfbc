"""`dot_general`: the drop-in for `jax.lax.dot_general`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._base import dtypes
from jaxgemm._base.devices import platform_of_call
from jaxgemm._base.options import current_options
from jaxgemm._base.precision import rounded_by_lax
from jaxgemm._base.tracing import cached_trace, hashable, traced_equation
from jaxgemm._ops.operands import multiply_operands
from jaxgemm._ops.quantized import as_dense, paired, type_of
from jaxgemm._product.exchange import Exchange
from jaxgemm._product.product import Product
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._route.reasons import Lack, Note, refuse_if_kernels_are_demanded


def dot_general(
    lhs: ArrayLike | QuantizedArray,
    rhs: ArrayLike | QuantizedArray,
    dimension_numbers: lax.DotDimensionNumbers,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
    reduction_order: Any = None,
) -> jax.Array:
    """`jax.lax.dot_general` on jaxgemm's kernels, with the same arguments, result type and errors.

    The result's axes are the batch axes, then the free axes of `lhs`, then those of `rhs`. Products
    of f16, bf16, f32 or fp8 operands accumulate in f32 and round once; two int8 or uint8 ones
    accumulate in int32. Either operand may be an 8-bit or 4-bit array, or a `QuantizedArray`, which
    against f16 or bf16 counts as having that type. Other types run on XLA's dot, as does a call
    with `reduction_order` (jax 0.12.2 and later); `explain` says so. On a mesh, devices add up
    their partial sums in the type that they would for `jax.lax.dot_general`.
    """
    settings = hashable(dimension_numbers), hashable(precision), preferred_element_type
    if reduction_order is None:
        return _dot_general(lhs, rhs, *settings, out_sharding)
    keywords = {"out_sharding": out_sharding, "reduction_order": reduction_order}
    return in_reduction_order(lax.dot_general, lhs, rhs, *settings, **keywords)


def in_reduction_order(fn: Any, lhs: Any, rhs: Any, *args: Any, **kwargs: Any) -> jax.Array:
    """By this function of `jax.lax`, since only XLA follows one. The options must allow that."""
    settings = current_options()
    if settings.cpu_handlers or platform_of_call(jax.tree.leaves((lhs, rhs))) == "cuda":
        refuse_if_kernels_are_demanded(settings, Lack.REDUCTION_ORDER())
    return fn(*map(as_dense, paired(lhs, rhs).values()), *args, **kwargs)


@cached_trace(static_argnums=(2, 3, 4, 5))
def _dot_general(
    lhs: Any, rhs: Any, numbers: Any, precision: Any, dtype: Any, sharding: Any
) -> jax.Array:
    operands = paired(lhs, rhs)
    a, b = type_of(operands["a"]), type_of(operands["b"])
    eqn = traced_equation(lax.dot_general, (a, b), numbers, precision, dtype, out_sharding=sharding)
    product = Product.from_dimension_numbers(
        a.ndim,
        b.ndim,
        eqn.params["dimension_numbers"],
        dtype=eqn.outvars[0].aval.dtype,  # type: ignore[attr-defined]
        precision=eqn.params["precision"],
        options=current_options(),
        exchange=Exchange.of_dot(eqn),
    )
    product = dataclasses.replace(product, as_called=eqn.params["dimension_numbers"])
    return multiply_operands(*cast_as_lax_does(product, operands), eqn.params["out_sharding"])


def cast_as_lax_does(product: Product, given: Mapping[str, Any]) -> tuple[Product, dict[str, Any]]:
    """With the casts of an operand that change the value of `lax.dot_general`."""
    operands = dict(given)
    a, b, depth = operands["a"], operands["b"], product.depth(product.sizes(operands))
    if dtypes.wraps_before_float(a.dtype, b.dtype, product.dtype, depth):
        operands["a"] = operands["a"].astype(dtypes.BFLOAT16)  # exact, and JAX's sum is a float
    if role := rounded_by_lax(product.precision, a.dtype, b.dtype, product.dtype):
        operands[role] = operands[role].astype(product.dtype)
        product = product.noting(Note.ROUNDS_AS_LAX(role, product.dtype))
    return product, operands
