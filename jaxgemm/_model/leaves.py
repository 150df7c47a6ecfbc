"""Quantizes one leaf of a model, where it lies."""

import functools
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import NamedSharding

from jaxgemm._accelerate.weights.grouping import Grouping
from jaxgemm._accelerate.weights.moves import Sharded
from jaxgemm._base.meshes import explicit_sharding
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.clipping import SEARCHED_TYPES
from jaxgemm._quant.quantization import quantize


def bytes_to_round(leaf: Any) -> int:
    return 0 if isinstance(leaf, jax.ShapeDtypeStruct | jax.core.Tracer) else leaf.nbytes


def placing(leaf: Any) -> tuple[Sharded, ...]:
    """The move that `quantized` ends with, if the leaf is split."""
    if not isinstance(sharding := _sharding_of(leaf), NamedSharding):
        return ()
    return (Sharded.over(sharding.mesh, sharding.spec, leaf.ndim),)


def quantized(
    leaf: Any, grouping: Grouping, code_type: np.dtype, symmetric: bool
) -> QuantizedArray:
    is_split = any(move.counts[grouping.order[0]] > 1 for move in placing(leaf))
    is_stack = leaf.ndim > 2 and grouping.block[0] == 1 and not is_split
    rounding = functools.partial(
        _rounded, grouping=grouping, code_type=code_type, symmetric=symmetric, is_stack=is_stack
    )
    is_shape = isinstance(leaf, jax.ShapeDtypeStruct)
    array = jax.eval_shape(rounding, leaf) if is_shape else rounding(leaf)
    sharding = _sharding_of(leaf)
    if isinstance(sharding, NamedSharding) or (is_shape and sharding is not None):
        array = array.shard(sharding)
    # Otherwise every leaf's work, and its memory, could be under way at once.
    return jax.block_until_ready(array) if bytes_to_round(leaf) else array


def _sharding_of(leaf: Any) -> Any:
    if isinstance(leaf, jax.core.Tracer):
        return explicit_sharding(jax.typeof(leaf))
    return getattr(leaf, "sharding", None)


@functools.partial(jax.jit, static_argnames=("grouping", "code_type", "symmetric", "is_stack"))
def _rounded(
    leaf: jax.Array, grouping: Grouping, code_type: np.dtype, symmetric: bool, is_stack: bool
) -> QuantizedArray:
    """A stack takes a layer at a time, which bounds the f32 values in between."""
    rounding = functools.partial(
        quantize,
        dtype=code_type,
        block=grouping.block[is_stack:],
        symmetric=symmetric,
        search=code_type in SEARCHED_TYPES,
    )
    stored = leaf.transpose(grouping.order)
    return (lax.map(rounding, stored) if is_stack else rounding(stored)).transpose(grouping.inverse)
