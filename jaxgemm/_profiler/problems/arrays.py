"""Element types and layouts, under CUTLASS's names, and random arrays of them."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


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
LAYOUTS = {
    "row": "row",
    "t": "row",
    "column": "column",
    "col": "column",
    "n": "column",
    "nhwc": "row",
}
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
