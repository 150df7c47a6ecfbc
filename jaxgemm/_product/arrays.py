"""Arrays whose axes have labels, and the moves between them on XLA's ops."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import explicit_sharding, partitions

Labels = tuple[int, ...]
RESULT = "d"  # its role, beside the operands'


@dataclasses.dataclass(frozen=True)
class Result:
    """One output of a product."""

    labels: Labels
    dtype: np.dtype
    finished_as: np.dtype | None = None  # of a wide sum: the type to which the program rounds it

    def type_beside(self, first: ShapedArray) -> ShapedArray:
        """From that of the first output, which has every label of the others, in order."""
        if (self.labels, self.dtype) == (tuple(range(first.ndim)), first.dtype):
            return first
        sharding, entries = first.sharding, partitions(first.sharding.spec, first.ndim)
        spec = sharding.spec.update(partitions=tuple(entries[x] for x in self.labels))
        shape = tuple(first.shape[x] for x in self.labels)
        return first.update(shape=shape, dtype=self.dtype, sharding=sharding.update(spec=spec))


def convert(value: jax.Array, dtype: np.dtype) -> jax.Array:
    if dtypes.is_complex(value.dtype) and not dtypes.is_complex(dtype):
        value = lax.real(value)  # the cotangent of a real operand
    return lax.convert_element_type(value, dtype)


def transposed(value: jax.Array, labels: Labels, wanted: Labels) -> jax.Array:
    return lax.transpose(value, [labels.index(label) for label in wanted])


def spread(value: Any, labels: Labels, result: ShapedArray) -> jax.Array:
    """A step's operand, converted and broadcast to `result`."""
    order = tuple(sorted(labels))
    value = transposed(jnp.asarray(value, result.dtype), labels, order)
    sharding = explicit_sharding(result)
    if sharding is not None:
        entries = partitions(sharding.spec, result.ndim)
        value = jax.reshard(value, sharding.update(spec=jax.P(*(entries[x] for x in order))))
    return lax.broadcast_in_dim(value, result.shape, order, out_sharding=sharding)


def collapse(value: jax.Array, labels: Labels, operand: ShapedArray) -> jax.Array:
    """The transpose of `spread`: sums a result-shaped value down to a step's operand."""
    total = lax.reduce_sum(value, [axis for axis in range(value.ndim) if axis not in labels])
    total = convert(transposed(total, tuple(sorted(labels)), labels), operand.dtype)
    sharding = explicit_sharding(operand)
    return total if sharding is None else jax.reshard(total, sharding)
