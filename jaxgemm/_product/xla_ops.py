"""A product on XLA's own ops, with the kernels' meaning: a wide sum, then one rounding."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.sharding import NamedSharding

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import explicit_sharding, partitions, permuted_sharding, varying_alike
from jaxgemm._base.precision import F16_SUMS, is_algorithm, kernel_precision
from jaxgemm._base.tracing import Arrays
from jaxgemm._product.activations import activate
from jaxgemm._product.product import Labels, Product
from jaxgemm._product.scale import scale_p
from jaxgemm._route.conversion import operand_types


def convert(value: jax.Array, dtype: np.dtype) -> jax.Array:
    if dtypes.is_complex(value.dtype) and not dtypes.is_complex(dtype):
        value = lax.real(value)  # the cotangent of a real operand
    return lax.convert_element_type(value, dtype)


def transposed(value: jax.Array, labels: Labels, wanted: Labels) -> jax.Array:
    return lax.transpose(value, [labels.index(label) for label in wanted])


def spread(value: Any, labels: Labels, result: ShapedArray) -> jax.Array:
    """An epilogue operand, converted and broadcast to `result`."""
    order = tuple(sorted(labels))
    value = transposed(jnp.asarray(value, result.dtype), labels, order)
    sharding = explicit_sharding(result)
    if sharding is not None:
        entries = partitions(sharding.spec, result.ndim)
        value = jax.reshard(value, sharding.update(spec=jax.P(*(entries[x] for x in order))))
    return lax.broadcast_in_dim(value, result.shape, order, out_sharding=sharding)


def collapse(value: jax.Array, labels: Labels, operand: ShapedArray) -> jax.Array:
    """The transpose of `spread`: sums a result-shaped value down to an epilogue operand."""
    total = lax.reduce_sum(value, [axis for axis in range(value.ndim) if axis not in labels])
    total = convert(transposed(total, tuple(sorted(labels)), labels), operand.dtype)
    sharding = explicit_sharding(operand)
    return total if sharding is None else jax.reshard(total, sharding)


def scalar(product: Product, operands: Mapping[str, Any], role: str, result: ShapedArray) -> Any:
    """`alpha` or `beta`, operand or constant, broadcast to `result`."""
    if role in operands:
        return spread(operands[role], product.axes[role], result)
    return spread(getattr(product, role), (), result)


def scaled_c(product: Product, operands: Mapping[str, Any], result: ShapedArray) -> jax.Array:
    c = spread(operands["c"], product.axes["c"], result)
    if "beta" not in operands and product.beta == 1:
        return c
    return scale_p.bind(*varying_alike(scalar(product, operands, "beta", result), c))


def epilogue(product: Product, sums: Sequence[jax.Array], operands: Mapping[str, Any]) -> Arrays:
    """The product's results from the sum of each of its branches, rounded once."""
    if not product.has_epilogue:
        return (convert(sums[0], product.dtype),)
    dtype = dtypes.epilogue_type(operands["a"].dtype, operands["b"].dtype, product.dtype)
    total, *up = (convert(each, dtype) for each in sums)
    wide = jax.typeof(total)
    if "alpha" in operands or product.alpha != 1:
        total = total * scalar(product, operands, "alpha", wide)
    if "c" in operands:
        total = total + scaled_c(product, operands, wide)
    if "bias" in operands:
        total = total + spread(operands["bias"], product.axes["bias"], wide)
    if product.is_linear:
        return (convert(total, product.dtype),)
    # The mixed-input kernels hold the activated gate in the result's type while they sum `up`.
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    rounds_gate = dtypes.is_narrow(b) and not dtypes.is_narrow(a)
    results = activate(
        product.activation, product.argument_type(operands), rounds_gate, (total, *up)
    )
    return tuple(convert(result, product.dtype) for result in results[: product.result_count])


def _as_whole_bytes(operand: jax.Array) -> jax.Array:
    packed = dtypes.is_integer(operand.dtype) and jnp.iinfo(operand.dtype).bits < 8
    return operand.astype(jnp.int8) if packed else operand


def multiply_on_xla(
    *values: jax.Array,
    product: Product,
    platform: str,
    out_sharding: NamedSharding | None = None,
    partitioned: bool = False,
) -> Arrays:
    """`partitioned` says that XLA may split K over devices, and add up what the dot returns."""
    operands = product.named(values)
    sums = []
    for branch in product.branches(operands):
        sums.append(_dot(product, branch, platform, out_sharding, partitioned))
        out_sharding = explicit_sharding(jax.typeof(sums[0]))
    return epilogue(product, sums, operands)


def _dot(
    product: Product,
    operands: Mapping[str, jax.Array],
    platform: str,
    out_sharding: NamedSharding | None,
    partitioned: bool,
) -> jax.Array:
    types, precision = operand_types(product.linear(), operands), product.precision
    a, b = (operands[role].astype(types.get(role, operands[role].dtype)) for role in ("a", "b"))
    if wide := dtypes.tensor_core_type(a.dtype, b.dtype):
        a, b = convert(a, wide), convert(b, wide)  # exact, and XLA has no dot for some codes
    on_cpu = kernel_precision(precision, a.dtype, b.dtype) if platform == "cpu" else None
    if on_cpu not in (None, F16_SUMS) and is_algorithm(precision):
        precision = lax.Precision.HIGHEST  # which meets them all, where JAX refuses most on a CPU
    dtype = dtypes.accumulator_type(a.dtype, b.dtype, product.dtype)
    if a.dtype == b.dtype == product.dtype and not (product.has_epilogue or partitioned):
        dtype = product.dtype  # XLA's fastest form, which still sums in f32
    elif on_cpu and a.dtype == b.dtype == dtypes.BFLOAT16:
        # XLA's CPU backend cannot run bf16 x bf16 -> f32 in every layout. Widening is exact.
        a, b, precision = convert(a, dtype), convert(b, dtype), lax.Precision.HIGHEST
    if dtype.itemsize > 1:  # XLA fails to widen 4-bit integers inside a dot
        a, b = (_as_whole_bytes(operand) for operand in (a, b))
    dimension_numbers, order = product.dimension_numbers()
    sharding = permuted_sharding(out_sharding, order)
    total = lax.dot_general(a, b, dimension_numbers, precision, dtype, out_sharding=sharding)
    return transposed(total, order, product.result)
