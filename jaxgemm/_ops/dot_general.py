"""`dot_general`: the drop-in for `jax.lax.dot_general`."""

from collections.abc import Mapping
from typing import Any

import jax
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._base import dtypes
from jaxgemm._base.devices import platform_of_call
from jaxgemm._base.options import current_options
from jaxgemm._base.precision import rounded_by_lax
from jaxgemm._base.tracing import cached_trace, hashable, traced_dot_general
from jaxgemm._ops.operands import multiply_operands
from jaxgemm._ops.quantized import as_dense, paired, type_of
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
    with `reduction_order` (jax 0.12.2 and later); `explain` says so.
    """
    if reduction_order is not None:
        allow_reduction_order(lhs, rhs)
        only_in_new_jax: dict[str, Any] = {"reduction_order": reduction_order}
        operands = paired(lhs, rhs)
        return lax.dot_general(
            as_dense(operands["a"]),
            as_dense(operands["b"]),
            dimension_numbers,
            precision,
            preferred_element_type,
            out_sharding=out_sharding,
            **only_in_new_jax,
        )
    return _dot_general(
        lhs,
        rhs,
        hashable(dimension_numbers),
        hashable(precision),
        preferred_element_type,
        out_sharding,
    )


def allow_reduction_order(*operands: Any) -> None:
    """Raises if the options demand a kernel for these, since only XLA follows one."""
    settings = current_options()
    if settings.cpu_handlers or platform_of_call(jax.tree.leaves(operands)) == "cuda":
        refuse_if_kernels_are_demanded(settings, Lack.REDUCTION_ORDER())


@cached_trace(static_argnums=(2, 3, 4, 5))
def _dot_general(
    lhs: jax.Array | QuantizedArray,
    rhs: jax.Array | QuantizedArray,
    dimension_numbers: Any,
    precision: Any,
    preferred_element_type: Any,
    out_sharding: Any,
) -> jax.Array:
    operands = paired(lhs, rhs)
    a, b = type_of(operands["a"]), type_of(operands["b"])
    eqn = traced_dot_general(
        a, b, dimension_numbers, precision, preferred_element_type, out_sharding=out_sharding
    )
    product = Product.from_dimension_numbers(
        a.ndim,
        b.ndim,
        eqn.params["dimension_numbers"],
        dtype=eqn.outvars[0].aval.dtype,  # type: ignore[attr-defined]
        precision=eqn.params["precision"],
        options=current_options(),
    )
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
