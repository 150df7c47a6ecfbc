"""A product on XLA's own ops, with the kernels' meaning: a wide sum, then one rounding."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import explicit_sharding, permuted_sharding, varying_alike
from jaxgemm._base.precision import F16_SUMS, input_type, is_algorithm, kernel_precision
from jaxgemm._base.tracing import Arrays
from jaxgemm._product import dequantization
from jaxgemm._product.arrays import convert, transposed
from jaxgemm._product.encoding import TWINS
from jaxgemm._product.product import Product
from jaxgemm._quant.packing import in_whole_bytes


def operand_types(product: Product, operands: Mapping[str, Any]) -> dict[str, np.dtype]:
    """The new type of each multiplicand that is widened to f32, or that an algorithm rounds."""
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    dtype = input_type(product.precision, a, b)
    if dtype is None or dtypes.is_narrow(dtype):
        return {}

    def is_read_as_it_is(role: str) -> bool:
        own = operands[role].dtype
        is_quantized = TWINS.get(role, role) in product.quantized_roles
        return own == dtype or is_quantized or (dtypes.is_narrow(own) and dtype != dtypes.FLOAT32)

    roles = ("a", "b", "up") if product.gated else ("a", "b")
    return {role: dtype for role in roles if not is_read_as_it_is(role)}


def _as_int8(operand: jax.Array) -> jax.Array:
    packed = dtypes.is_integer(operand.dtype) and jnp.iinfo(operand.dtype).bits < 8
    return in_whole_bytes(operand).astype(jnp.int8) if packed else operand


@functools.singledispatch
def on_xla(
    product: Product,
    operands: Mapping[str, jax.Array],
    platform: str,
    out_sharding: NamedSharding | None = None,
    partitioned: bool = False,
) -> Arrays:
    """`partitioned` says that XLA may split K over devices, and add up what the dot returns."""

    def multiply(dense: Product, given: Mapping[str, jax.Array]) -> Arrays:
        alike, sums, sharding = dense.named(varying_alike(*dense.ordered(given))), [], out_sharding
        for branch in dense.branches(alike):
            sums.append(_dot(dense, branch, platform, sharding, partitioned))
            sharding = explicit_sharding(jax.typeof(sums[0]))
        return dense.finish(sums, alike)

    if product.is_scaled_pair:
        return dequantization.multiply_unrounded(product, operands, multiply)
    if product.encoding:
        return dequantization.multiply_decoded(product, operands, multiply)
    return multiply(product, operands)


def _dot(
    product: Product,
    operands: Mapping[str, jax.Array],
    platform: str,
    out_sharding: NamedSharding | None,
    partitioned: bool,
) -> jax.Array:
    types, precision = operand_types(product.linear(), operands), product.precision
    a, b = operands["a"], operands["b"]
    if dtypes.is_wide_float(a.dtype) or dtypes.is_wide_float(b.dtype):
        a, b = in_whole_bytes(a), in_whole_bytes(b)
    a, b = a.astype(types.get("a", a.dtype)), b.astype(types.get("b", b.dtype))
    if wide := dtypes.tensor_core_type(a.dtype, b.dtype):
        a, b = convert(a, wide), convert(b, wide)  # exact, and XLA has no dot for some codes
    on_cpu = kernel_precision(precision, a.dtype, b.dtype) if platform == "cpu" else None
    if on_cpu not in (None, F16_SUMS) and is_algorithm(precision):
        precision = lax.Precision.HIGHEST  # which meets them all, where JAX refuses most on a CPU
    dtype = dtypes.accumulator_type(a.dtype, b.dtype, product.dtype)
    if on_cpu and a.dtype == b.dtype == dtypes.BFLOAT16:
        # In some layouts XLA's CPU backend sums bf16 in bf16, or cannot give f32. This is exact.
        a, b, precision = convert(a, dtype), convert(b, dtype), lax.Precision.HIGHEST
    elif a.dtype == b.dtype == product.dtype and product.rounds_sum_on_xla and not partitioned:
        dtype = product.dtype  # XLA's fastest form, which still sums in f32
    if partitioned and (exchanged := product.exchanged_type(operands)) is not None:
        dtype = exchanged
    if dtype.itemsize > 1:  # XLA fails to widen 4-bit integers inside a dot
        a, b = (_as_int8(operand) for operand in (a, b))
    dimension_numbers, order = product.dimension_numbers()
    sharding = permuted_sharding(out_sharding, order)
    total = lax.dot_general(a, b, dimension_numbers, precision, dtype, out_sharding=sharding)
    return transposed(total, order, product.result)
