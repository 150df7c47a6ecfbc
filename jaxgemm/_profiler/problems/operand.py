"""One input of a problem as it lies in memory: an array, or a `QuantizedArray` of its codes."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

import jaxgemm
from jaxgemm._profiler.problems.arrays import TYPES, ElementType
from jaxgemm._profiler.problems.scaling import Scaling
from jaxgemm._quant import blocks, packing

_ORDER_BYTES = 4


@dataclass(frozen=True)
class Operand:
    element: ElementType
    shape: tuple[int, ...]
    scaling: Scaling | None = None
    block: blocks.Block = ()  # the scaling's, for each axis of `shape`

    @property
    def bytes(self) -> int:
        """With its scales, zero points and order. Worked out, since tracing them is slow."""
        if self.scaling is None:
            return (math.prod(self.shape) * self.element.bits + 7) // 8
        codes = list(self.shape)
        if self.element.bits == 4:
            packed_axis = blocks.widest_axis(self.block)
            codes[packed_axis] = packing.packed_length(codes[packed_axis])
        block_bytes = self.scaling.element.bits // 8 + self._has_zero_points
        block_count = math.prod(blocks.scale_shape(self.shape, self.block))
        order_bytes = _ORDER_BYTES * self._grouped_length if self.scaling.act_order else 0
        return math.prod(codes) + block_bytes * block_count + order_bytes

    @property
    def abstract(self) -> Any:
        """What `draw` gives, with a `ShapeDtypeStruct` for each array."""
        if self.scaling is None:
            return jax.ShapeDtypeStruct(self.shape, self.element.dtype)
        return _traced(self)

    def stacked(self, count: int) -> "Operand":
        """So many of it along a new first axis, each with its own scales."""
        return replace(self, shape=(count, *self.shape), block=self.block and (1, *self.block))

    def draw(self, key: jax.Array) -> Any:
        """With a scaling, standard normal values put through `quantize`."""
        scaling = self.scaling
        if scaling is None:
            return self.element.draw(key, self.shape)
        # Scales of integer codes take the values' type, and so fill its whole mantissa.
        follows_values = self.element.is_integer and not scaling.element.is_narrow
        values = (scaling.element if follows_values else TYPES["bf16"]).draw(key, self.shape)
        array = jaxgemm.quantize(
            values, self.element.dtype, block=self.block, symmetric=not scaling.zero_points
        )
        zero_point = array.zero_point if self._has_zero_points else None
        has_its_leaves = array.scale.dtype == scaling.element.dtype and scaling.is_centred
        if has_its_leaves and not scaling.act_order:
            return array
        order = None
        if scaling.act_order:
            order = jax.random.permutation(jax.random.fold_in(key, 1), self._grouped_length)
        scale = array.scale.astype(jnp.float32).astype(scaling.element.dtype)
        return jaxgemm.QuantizedArray(
            array.qvalue, scale, zero_point, block=self.block, order=order, dtype=jnp.bfloat16
        )

    @property
    def _has_zero_points(self) -> bool:
        assert self.scaling is not None
        is_unsigned = bool(jnp.issubdtype(self.element.dtype, jnp.unsignedinteger))
        return self.scaling.zero_points or (is_unsigned and self.scaling.is_centred)

    @property
    def _grouped_length(self) -> int:
        return self.shape[blocks.grouped_axis(self.block)]


@dataclass(frozen=True)
class Constant(Operand):
    """A vector that is the same in every input set."""

    values: tuple[int, ...] = ()

    def draw(self, key: jax.Array) -> jax.Array:
        return jnp.array(self.values, self.element.dtype)


def values_of(operand: Any, dtype: Any) -> jax.Array:
    """What an array or a `QuantizedArray` stands for."""
    converted = operand.astype(dtype)
    return converted.dequantize() if isinstance(converted, jaxgemm.QuantizedArray) else converted


@functools.lru_cache(maxsize=256)
def _traced(operand: Operand) -> Any:
    return jax.eval_shape(lambda: operand.draw(jax.random.key(0)))
