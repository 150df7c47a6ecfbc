"""Checks the arguments of a ragged product, and turns its sizes and offset into int32."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn
from jax.sharding import NamedSharding

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import without_mesh
from jaxgemm._base.tracing import traced_dot_general
from jaxgemm._ops.arguments import as_array, noting_types

_INT32 = np.iinfo(np.int32)
_EXPECTED = "ragged_dot takes [M, K], [G, K, N] and [G] integers."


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


def traced_ragged_dot(
    lhs: ShapedArray,
    rhs: ShapedArray,
    group_sizes: ShapedArray,
    numbers: lax.RaggedDotDimensionNumbers,
    precision: Any,
    preferred_element_type: Any,
    has_offset: bool,
) -> JaxprEqn:
    """The equation that `lax.ragged_dot_general` would bind with no mesh, or its error."""
    sizes_shape = group_sizes.shape
    if has_offset and sizes_shape:  # `rhs` may then hold any number of groups
        for axis in set(numbers.rhs_group_dimensions) & set(range(rhs.ndim)):
            sizes_shape = (*sizes_shape[:-1], rhs.shape[axis])

    def multiply(a: jax.Array, b: jax.Array, sizes: jax.Array) -> jax.Array:
        return lax.ragged_dot_general(a, b, sizes, numbers, precision, preferred_element_type)

    with without_mesh(), noting_types(_EXPECTED, lhs=lhs, rhs=rhs, group_sizes=group_sizes):
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in (lhs, rhs)]
        traced = jax.make_jaxpr(multiply)(
            *types, jax.ShapeDtypeStruct(sizes_shape, group_sizes.dtype)
        )
    return next(eqn for eqn in traced.eqns if eqn.primitive.name == "ragged_dot_general")


def as_sharding(out_sharding: Any, shape: tuple[int, ...]) -> NamedSharding | None:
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
    eqn = traced_dot_general(array, scalar, (((), ()), ((), ())), out_sharding=whole)
    sharding = eqn.params["out_sharding"]
    return sharding and sharding.update(spec=spec)
