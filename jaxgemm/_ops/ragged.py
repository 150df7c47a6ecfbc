"""`ragged_dot` and `ragged_dot_general`: the drop-ins for the `jax.lax` functions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn
from jax.sharding import NamedSharding
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import varying_alike, without_mesh
from jaxgemm._base.options import current_options
from jaxgemm._base.tracing import cached_trace, hashable, traced_equation
from jaxgemm._kinds.ragged.product import OFFSET, SIZES, labelled_product
from jaxgemm._ops.arguments import as_array, as_multiplicand, noting_types
from jaxgemm._ops.dot_general import cast_as_lax_does, dot_general, in_reduction_order
from jaxgemm._ops.operands import multiply_operands
from jaxgemm._ops.quantized import paired, type_of
from jaxgemm._product.exchange import Exchange
from jaxgemm._quant.array import QuantizedArray

_ROWS_BY_GROUP = lax.RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), (0,), (0,))
_INT32 = np.iinfo(np.int32)
_EXPECTED = "ragged_dot takes [M, K], [G, K, N] and [G] integers."


def ragged_dot(
    lhs: ArrayLike | QuantizedArray,
    rhs: ArrayLike | QuantizedArray,
    group_sizes: ArrayLike,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: Any = None,
    *,
    reduction_order: Any = None,
) -> jax.Array:
    """`jax.lax.ragged_dot` on jaxgemm's kernels: each group of rows times its own matrix.

    It accumulates in f32 (int32 for int8) and rounds once. Rows in no group give zeros.

    Args:
      lhs: `[M, K]`, with each group's rows together, and the groups in order.
      rhs: `[G, K, N]`. It may be a `QuantizedArray`.
      group_sizes: `[G]` integers, which stay on the device. A negative size counts as 0, and a
        group ends at row M at the latest.
      precision: as for `dot_general`.
      preferred_element_type: the result's type, as for `dot_general`.
      group_offset: an integer, traced or not, as a scalar or with shape `(1,)`. `group_sizes` then
        covers any number of groups, `rhs` holds those from the offset on, and the other groups'
        rows give zeros.
      out_sharding: the result's, under Explicit mesh axes. By default it follows the operands.
      reduction_order: hands the call to `jax.lax` (0.12.2 and later).

    Returns:
      `[M, N]`.
    """
    return ragged_dot_general(
        lhs,
        rhs,
        group_sizes,
        _ROWS_BY_GROUP,
        precision,
        preferred_element_type,
        group_offset,
        out_sharding,
        reduction_order=reduction_order,
    )


def ragged_dot_general(
    lhs: ArrayLike | QuantizedArray,
    rhs: ArrayLike | QuantizedArray,
    group_sizes: ArrayLike,
    ragged_dot_dimension_numbers: lax.RaggedDotDimensionNumbers,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: Any = None,
    *,
    reduction_order: Any = None,
) -> jax.Array:
    """`jax.lax.ragged_dot_general` on jaxgemm's kernels. The other arguments are `ragged_dot`'s.

    The ragged axis of `lhs` sets the mode:
      a free axis `m`: `[b, m, k] x [g, b, k, n] -> [b, m, n]`, as in `ragged_dot`.
      a contracted axis `k`: `[b, m, k] x [b, k, n] -> [g, b, m, n]`, a weight gradient. An empty
        group gives zeros. With a `group_offset`, entry `i` of the result is group `offset + i`.
      a batch axis: the plain batched product, whatever the sizes. It takes no `group_offset`.
    """
    lhs, rhs = as_multiplicand("lhs", lhs), as_multiplicand("rhs", rhs)
    sizes = saturated(as_array("group_sizes", group_sizes))
    numbers = ragged_dot_dimension_numbers
    if not isinstance(numbers, lax.RaggedDotDimensionNumbers):
        raise TypeError(
            "ragged_dot_dimension_numbers must be a jax.lax.RaggedDotDimensionNumbers, got "
            f"{numbers!r}."
        )
    if reduction_order is not None:
        rest = sizes, numbers, precision, preferred_element_type, group_offset, out_sharding
        return in_reduction_order(
            lax.ragged_dot_general, lhs, rhs, *rest, reduction_order=reduction_order
        )
    return _ragged_dot_general(
        lhs,
        rhs,
        sizes,
        as_offset(group_offset),
        hashable(dataclasses.astuple(numbers)),
        hashable(precision),
        preferred_element_type,
        out_sharding,
    )


@cached_trace(static_argnums=(4, 5, 6, 7))
def _ragged_dot_general(
    lhs: jax.Array | QuantizedArray,
    rhs: jax.Array | QuantizedArray,
    sizes: jax.Array,
    offset: jax.Array | None,
    dimensions: Any,
    precision: Any,
    preferred_element_type: Any,
    out_sharding: Any,
) -> jax.Array:
    numbers, operands = lax.RaggedDotDimensionNumbers(*dimensions), paired(lhs, rhs)
    a, b = type_of(operands["a"]), type_of(operands["b"])
    eqn = _traced_ragged_dot(
        a, b, jax.typeof(sizes), numbers, offset is not None, precision, preferred_element_type
    )
    dot_numbers, result = numbers.dot_dimension_numbers, eqn.outvars[0].aval
    if numbers.lhs_ragged_dimensions[0] in dot_numbers[1][0]:
        if offset is not None:
            raise NotImplementedError(
                "group_offset has no meaning where the ragged axis is a batch axis, since that "
                "product ignores the groups. Pass None."
            )
        batched = dot_general(
            lhs, rhs, dot_numbers, precision, preferred_element_type, out_sharding=out_sharding
        )
        return varying_alike(batched, sizes)[0]

    operands[SIZES] = sizes
    if offset is not None:
        operands[OFFSET] = offset.reshape(())
    product = labelled_product(
        operands,
        numbers,
        dtype=result.dtype,  # type: ignore[attr-defined]
        precision=eqn.params["precision"],
        options=current_options(),
        exchange=Exchange.of_dot(eqn),
    )
    sharding = _as_sharding(out_sharding, product.result_shape(operands))
    return multiply_operands(*cast_as_lax_does(product, operands), sharding)


def saturated(counts: Any) -> Any:
    """Integers as int32, stopping at its limits. Anything else is left for the checks to refuse."""
    if isinstance(counts, int) and not isinstance(counts, bool):
        return np.int32(min(max(counts, _INT32.min), _INT32.max))
    is_array = isinstance(counts, jax.Array | np.ndarray | np.generic)
    if not is_array or not dtypes.is_integer(counts.dtype) or counts.dtype == dtypes.INT32:
        return counts
    own = jnp.iinfo(counts.dtype)
    if own.max > _INT32.max:  # NumPy's int64 stays on the host for this: JAX would wrap it
        limits = np.array([max(own.min, _INT32.min), _INT32.max], counts.dtype)
        counts = counts.clip(*limits)
    return counts.astype(np.int32)


def as_offset(group_offset: Any) -> Any:
    """An int32 array of one element, or None."""
    if group_offset is None:
        return None
    offset = saturated(as_array("group_offset", group_offset))
    if (dtype := jnp.result_type(offset)) != dtypes.INT32:
        raise TypeError(f"group_offset must be an integer, got {dtype}.")
    if np.shape(offset) not in ((), (1,)):
        raise TypeError(
            f"group_offset must be a scalar or have shape (1,), got shape {np.shape(offset)}. For "
            "one offset a batch entry, map over it with jax.vmap."
        )
    return offset


def _traced_ragged_dot(
    lhs: ShapedArray,
    rhs: ShapedArray,
    group_sizes: ShapedArray,
    numbers: lax.RaggedDotDimensionNumbers,
    has_offset: bool,
    *settings: Any,
) -> JaxprEqn:
    """The equation that `lax.ragged_dot_general` would bind with no mesh, or its error."""
    sizes_shape = group_sizes.shape
    if has_offset and sizes_shape:  # `rhs` may then hold any number of groups
        for axis in set(numbers.rhs_group_dimensions) & set(range(rhs.ndim)):
            sizes_shape = (*sizes_shape[:-1], rhs.shape[axis])

    with without_mesh(), noting_types(_EXPECTED, lhs=lhs, rhs=rhs, group_sizes=group_sizes):
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in (lhs, rhs)]
        types.append(jax.ShapeDtypeStruct(sizes_shape, group_sizes.dtype))
        return traced_equation(lax.ragged_dot_general, types, numbers, *settings)


def _as_sharding(out_sharding: Any, shape: tuple[int, ...]) -> NamedSharding | None:
    """`out_sharding` on its mesh, or the error that JAX has for it."""
    if out_sharding is None:
        return None
    # JAX checks it for the product of an array and a scalar, which has no sum to leave unreduced.
    spec = whole = out_sharding
    if isinstance(out_sharding, jax.P):
        whole = jax.P(*spec.partitions)
    elif isinstance(out_sharding, NamedSharding):
        spec = out_sharding.spec
        whole = out_sharding.update(spec=jax.P(*spec.partitions))
    array, scalar = (ShapedArray(each, dtypes.FLOAT32) for each in (shape, ()))
    eqn = traced_equation(
        lax.dot_general, (array, scalar), (((), ()), ((), ())), out_sharding=whole
    )
    sharding = eqn.params["out_sharding"]
    return sharding and sharding.update(spec=spec)
