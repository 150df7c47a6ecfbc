"""The arrays of a call, drawn by NumPy together with the float64 values that they stand for."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxgemm import QuantizedArray
from jaxgemm._profiler.problems.grouped import DISTRIBUTIONS, draw_sizes
from tools.fuzz.oracles.arrays import Block, Shape, per_element

_SMALLEST = 1 / 16  # of a normal draw, so that nothing made of it is subnormal in f16


@dataclass(frozen=True)
class Scaling:
    dtype: str
    block: Block
    zero_dtype: str | None = None
    order_axis: int | None = None  # counted from the end


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: Shape
    scaling: Scaling | None = None
    size: float = 1.0  # a power of two that multiplies floating-point values, or scales

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + (f" {self.scaling}" if self.scaling else "")

    def stacked(self, count: int) -> "Operand":
        return replace(self, shape=(count, *self.shape))

    def draw(self, rng: np.random.Generator, whole: bool) -> tuple[Any, np.ndarray]:
        """An argument and its values. With `whole`, every kernel sums their products exactly."""
        codes = _numbers(rng, self.dtype, self.shape, whole, self.size)
        if self.scaling is None:
            return codes, codes.astype(np.float64)
        scaling, zeros, order = self.scaling, None, None
        block = (1,) * (len(self.shape) - len(scaling.block)) + scaling.block
        counts = [-(-n // size) if size else 1 for n, size in zip(self.shape, block, strict=True)]
        values = codes.astype(np.float64)
        if scaling.zero_dtype:
            zeros = _numbers(rng, self.dtype, tuple(counts), whole).astype(scaling.zero_dtype)
            values -= per_element(zeros.astype(np.float64), self.shape, block)
        scales = 2.0 ** rng.integers(-1, 2, counts)
        if not whole:
            scales *= rng.uniform(1, 2, counts) * self.size / (_limits(self.dtype) or (0, 1))[1]
        scales = scales.astype(scaling.dtype)
        values *= per_element(scales.astype(np.float64), self.shape, block)
        if scaling.order_axis is not None:
            order = rng.permutation(self.shape[scaling.order_axis])
            values = values.take(order.argsort(), scaling.order_axis)
        return QuantizedArray(codes, scales, zeros, block=block, order=order), values


@dataclass(frozen=True)
class GroupSizes(Operand):
    """Even or lopsided, and sometimes with too few rows, too many or a negative number."""

    rows: int = 0

    def draw(self, rng: np.random.Generator, whole: bool) -> tuple[Any, np.ndarray]:
        sizes = np.zeros(self.shape, self.dtype)
        for entry in np.ndindex(self.shape[:-1]):
            rows = int(self.rows * rng.choice([1, 1, 1, 0.7, 1.3]))
            distribution = rng.choice(DISTRIBUTIONS)
            sizes[entry] = draw_sizes(distribution, rows, self.shape[-1], int(rng.integers(2**31)))
        sizes[rng.random(self.shape) < 0.05] = -3
        return sizes, sizes


def _limits(dtype: str) -> tuple[int, int] | None:
    if not jnp.issubdtype(dtype, jnp.integer):
        return None
    limits = jnp.iinfo("int16" if dtype == "int32" else dtype)
    return int(limits.min), int(limits.max)


def _numbers(
    rng: np.random.Generator, dtype: str, shape: Shape, whole: bool, size: float = 1.0
) -> np.ndarray:
    limits = _limits(dtype)
    if whole:  # no zeros, so that every term counts
        choices = [1, 2, 3, 4] if limits and not limits[0] else [-2, -1, 1, 2]
        values = np.float32(choices)[rng.integers(4, size=shape, dtype=np.uint8)]
    elif limits:
        values = rng.integers(*limits, shape, np.int32, endpoint=True)
    else:
        values = rng.standard_normal(shape, np.float32) * (2 if "e2m1" in dtype else 1)
        values = np.copysign(np.maximum(abs(values), _SMALLEST), values)
    return np.asarray(values if limits else values * size).astype(dtype)
