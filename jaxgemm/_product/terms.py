"""f32 against bf16, or against what bf16 holds, as two bf16 products.

Two terms keep 16 bits where tf32 keeps 11, for as much arithmetic. The other operand is neither
widened nor transposed, and its codes stay packed. Above all this serves f32 cotangents.

Each term takes a launch, and the second adds the first's f32 result. If that result is large, the
terms lie end to end along K instead, against the other operand twice over.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.precision import TF32, is_algorithm, kernel_precision
from jaxgemm._base.tracing import Arrays
from jaxgemm._product.product import Product, known_size
from jaxgemm._product.steps import Addend
from jaxgemm._product.steps.residual import Residual

Multiply = Callable[[Product, Mapping[str, jax.Array]], Arrays]


def role_to_split(product: Product, operands: Mapping[str, Any]) -> str | None:
    """The f32 operand, if two terms serve the product better than tf32 does."""
    types = {role: product.element_type(role, operands) for role in ("a", "b")}
    role, other = sorted(types, key=lambda role: -types[role].itemsize)
    if types[role] != dtypes.FLOAT32 or product.gated or is_algorithm(product.precision):
        return None
    if kernel_precision(product.precision, *types.values()) != TF32:
        return None
    if product.encoding:
        pays = product.encoding.rounded_to == dtypes.BFLOAT16
    elif types[other] == dtypes.BFLOAT16:
        # A gradient has the 16-bit type, and XLA splits its cotangent where it computes it.
        # Otherwise splitting is a pass of its own, like widening.
        is_smaller = known_size(operands[role]) < known_size(operands[other])
        pays = not product.stays_f32 or (is_smaller and not product.options.batch_invariant)
    else:
        pays = dtypes.is_narrow(types[other])
    return role if pays and product.options.admits(dtype="bfloat16") else None


def split(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two bf16 arrays whose sum is within 2^-16 of `x`, relatively.

    The first is strictly nearer to zero than `x`, so the second has the same sign and is not zero.
    Then no infinity, in `x` or in the other operand, meets a zero or its own negative.
    """
    bits = lax.bitcast_convert_type(x, jnp.uint32)
    nearer = jnp.where(x == 0, bits, bits - jnp.uint32(1)) & jnp.uint32(0xFFFF0000)
    high = lax.bitcast_convert_type(nearer, jnp.float32)
    return high.astype(jnp.bfloat16), (x - high).astype(jnp.bfloat16)


def describe(product: Product, operands: Mapping[str, Any], role: str) -> str:
    how = "end to end along K" if _joins(product, operands, role) else "each with a launch"
    return f"XLA splits {role} into two bfloat16 terms, {how}"


def _joins(product: Product, operands: Mapping[str, Any], role: str) -> bool:
    """Whether copies of the operands move fewer bytes than storing and loading a partial result."""
    other = operands["b" if role == "a" else "a"]
    if not (product.takes(Residual()) and product.contracted) or product.options.batch_invariant:
        return False
    result = jax.ShapeDtypeStruct(product.result_shape(operands), dtypes.FLOAT32)
    copied = 4 * known_size(operands[role]) + 6 * known_size(other)
    return other.dtype == dtypes.BFLOAT16 and copied < 8 * known_size(result)


def last_product(
    product: Product, operands: Mapping[str, Any], role: str
) -> tuple[Product, dict[str, Any]]:
    """That of the high term, and its operands' types. It adds the low term's result if it can."""
    kept = {**operands, role: jax.ShapeDtypeStruct(operands[role].shape, dtypes.BFLOAT16)}
    # Two terms are less exact than any order of summation, so that is no reason to leave them.
    product = product.writing(finished_as=dtypes.BFLOAT16)
    if _joins(product, operands, role):
        for x in ("a", "b"):
            sizes = zip(product.axes[x], operands[x].shape, strict=True)
            shape = [2 * size if label == product.contracted[0] else size for label, size in sizes]
            kept[x] = jax.ShapeDtypeStruct(shape, dtypes.BFLOAT16)
        return product, kept
    if not product.takes(Residual()):
        return product.writing(dtype=dtypes.FLOAT32), kept
    rest = product.keeping(lambda step: not isinstance(step, Addend))
    last = rest.then(Residual(), c=product.result)
    low = jax.ShapeDtypeStruct(product.result_shape(operands), dtypes.FLOAT32)
    return last, {**{x: kept[x] for x in rest.axes}, "c": low}


def multiply_split(
    product: Product, operands: Mapping[str, jax.Array], role: str, multiply: Multiply
) -> Arrays:
    last, _ = last_product(product, operands, role)
    high, low = split(operands[role])
    if _joins(product, operands, role):
        joined = dict(operands)
        for x in ("a", "b"):
            pair = [low, high] if x == role else [operands[x]] * 2
            joined[x] = lax.concatenate(pair, product.axes[x].index(product.contracted[0]))
        return multiply(last, joined)
    first = product.linear().writing(dtype=dtypes.FLOAT32, finished_as=dtypes.BFLOAT16)
    (partial,) = multiply(first, {**operands, role: low})
    if product.takes(Residual()):
        return multiply(last, {**operands, role: high, "c": partial})
    (rest,) = multiply(last, {**operands, role: high})
    return ((partial + rest).astype(product.dtype),)
