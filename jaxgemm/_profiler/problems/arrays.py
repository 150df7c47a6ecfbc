"""A problem's arrays: their types and layouts under CUTLASS's names, their scales, and draws."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from jaxgemm._base.dtypes import INT32
from jaxgemm._quant import blocks, packing


@dataclass(frozen=True)
class ElementType:
    name: str
    dtype: np.dtype[Any]
    bits: int
    rate: float  # of Hopper's tensor cores on this type, relative to 16-bit floats

    @property
    def is_integer(self) -> bool:
        return bool(jnp.issubdtype(self.dtype, jnp.integer))

    @property
    def is_narrow(self) -> bool:
        return self.bits <= 8

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Standard normal floats, or uniform integers that reach every value of a narrow type."""
        if self.is_integer:
            limits = jnp.iinfo(self.dtype if self.bits <= 16 else jnp.int16)
            values = jax.random.randint(key, shape, int(limits.min), int(limits.max) + 1, jnp.int32)
        else:
            values = jax.random.normal(key, shape, jnp.float32)
        if self.name == "e2m1":
            values *= 2  # so that its largest values, 4 and 6, occur
        if self.name == "tf32":
            # Values that tf32 holds exactly, so that the bound need not allow for their rounding.
            values = jax.lax.reduce_precision(values, exponent_bits=8, mantissa_bits=10)
        return values.astype(self.dtype)


TYPES = {
    name: ElementType(name, np.dtype(dtype), bits, rate)
    for name, dtype, bits, rate in [
        ("f16", jnp.float16, 16, 1.0),
        ("bf16", jnp.bfloat16, 16, 1.0),
        ("f32", jnp.float32, 32, 1 / 3),  # as three f16 products
        ("tf32", jnp.float32, 32, 1 / 2),
        ("e4m3", jnp.float8_e4m3fn, 8, 2.0),
        ("e5m2", jnp.float8_e5m2, 8, 2.0),
        ("e2m1", jnp.float4_e2m1fn, 4, 2.0),
        ("s8", jnp.int8, 8, 2.0),
        ("u8", jnp.uint8, 8, 2.0),
        ("s4", jnp.int4, 4, 2.0),
        ("u4", jnp.uint4, 4, 2.0),
        ("s32", jnp.int32, 32, 0.0),
        ("ue8m0", jnp.float8_e8m0fnu, 8, 0.0),
        ("fast", jnp.float32, 22, 0.0),  # the short accumulator of fp8 products
    ]
}
OPERAND_TYPES = tuple(name for name in TYPES if name not in ("s32", "ue8m0", "fast"))
RESULT_TYPES = ("f16", "bf16", "f32", "s32")
SCALE_TYPES = ("f16", "bf16", "f32", "ue8m0")
SUM_TYPES = ("f16", "f32", "s32", "fast")

_TYPE_ALIASES = {
    **{f"f{name}": name for name in ("e4m3", "e5m2", "e2m1")},
    **{"half": "f16", "tensorfloat32": "tf32", "e8m0": "ue8m0"},
    **{x.dtype.name: name for name, x in TYPES.items() if name not in ("tf32", "fast")},
}
LAYOUTS = {"row": "row", "t": "row", "nhwc": "row"} | dict.fromkeys(
    ("column", "col", "n"), "column"
)
# A as `[K / 32, M, 32]`, and B as `[K / 32, N, 32]`.
INTERLEAVED_A, INTERLEAVED_B, INTERLEAVED_RUN = "nk32", "tk32", 32


def find_type(name: str) -> ElementType | None:
    """The type with this CUTLASS or JAX name, in any letter case."""
    name = name.lower()
    return TYPES.get(_TYPE_ALIASES.get(name, name))


def are_mixed(a: ElementType, b: ElementType) -> bool:
    """Whether one is narrow and the other f16 or bf16, as the mixed-input kernels need."""
    return (a.is_narrow and b.bits == 16) or (b.is_narrow and a.bits == 16)


def are_8_bit_pair(a: ElementType, b: ElementType) -> bool:
    """Whether both are fp8 or both 8-bit integers, which the tensor cores take as they are."""
    return a.bits == b.bits == 8 and a.is_integer == b.is_integer


def are_fp8(a: ElementType, b: ElementType) -> bool:
    return are_8_bit_pair(a, b) and not a.is_integer


def default_sum_type(a: ElementType, b: ElementType) -> ElementType:
    return TYPES["s32" if a.is_integer and b.is_integer else "f32"]


@dataclass(frozen=True)
class Tensor:
    element: ElementType
    layout: str = "row"

    @property
    def is_column_major(self) -> bool:
        return self.layout == "column"

    @property
    def transposed(self) -> "Tensor":
        return Tensor(self.element, "row" if self.is_column_major else "column")

    @property
    def is_interleaved(self) -> bool:
        return self.layout in (INTERLEAVED_A, INTERLEAVED_B)

    def __str__(self) -> str:
        return f"{self.element.name}:{self.layout}"


# Elements that share a scale along K, then along the operand's other axis. None is the whole axis.
ScaleBlock = tuple[int | None, int | None]

NAMED_BLOCKS: dict[str, ScaleBlock] = {"channel": (None, 1), "tensor": (None, None)}
WHOLE_AXIS = "all"
RAW = "none"
SCALE_FLAGS = ("scale_block", "scale_type", "zero_points", "act_order")


@dataclass(frozen=True)
class Scaling:
    block: ScaleBlock
    element: ElementType  # of the scales
    zero_points: bool = False
    act_order: bool = False
    is_centred: bool = True  # without zero points, unsigned codes have their midpoint as one

    @property
    def transposed(self) -> "Scaling":
        """The same scales, in a product that contracts the operand's other axis."""
        return replace(self, block=self.block[::-1])

    def varies_along(self, k: int) -> bool:
        return (self.block[0] or k) < k

    def arguments(self) -> dict[str, str]:
        switches = (str(switch).lower() for switch in (self.zero_points, self.act_order))
        return dict(
            zip(SCALE_FLAGS, (block_name(self.block), self.element.name, *switches), strict=True)
        )


# Those of A and of B in an 8-bit pair. None is raw codes.
PairScalings = tuple[Scaling | None, Scaling | None]


def pair_arguments(scalings: PairScalings) -> dict[str, str]:
    """For a pair with at least one scaling. The two differ only in their blocks."""
    blocks = "/".join(block_name(each.block) if each else RAW for each in scalings)
    return next(filter(None, scalings)).arguments() | {"scale_block": blocks}


def block_name(block: ScaleBlock) -> str:
    """As `--scale_block` takes it."""
    for name, named in NAMED_BLOCKS.items():
        if block == named:
            return name
    along_k, across = (str(size or WHOLE_AXIS) for size in block)
    return along_k if across == "1" else f"{along_k}x{across}"


def default_scale_type(codes: ElementType, wide: ElementType) -> ElementType:
    """What `quantize` gives a weight of the wide type."""
    if codes.is_integer:
        return wide
    return TYPES["ue8m0" if codes.bits == 4 else "f32"]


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
        order_bytes = INT32.itemsize * self._grouped_length if self.scaling.act_order else 0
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
