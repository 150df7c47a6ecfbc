"""Where XLA's own product may be more exact than the tensor cores, which programs rely on.

XLA turns a product with a vector, and one with (M + N) * K below 100, into f32 multiplications and
a reduction. For the rest its autotuner picks among Triton's and cuBLAS's kernels by their times,
and some of those use no tensor cores. It also splits K wherever the result leaves SMs idle.
`python -m benchmarks.einsum_accuracy` checks these rules against it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.precision import input_type, is_algorithm, is_full_f32
from jaxgemm._product import terms
from jaxgemm._product.product import Product

HIGHEST = (lax.Precision.HIGHEST,) * 2
THIN = 64  # XLA's autotuner was seen to pick exact kernels with a shortest side of up to 18
# cuBLAS has no Hopper kernel for f32 rows that are not whole vectors. It was seen to keep such
# products exact up to a shortest side of 143, and up to 2^27 multiply-adds.
_VECTOR, _ODD_SIDE, _ODD_WORK = 4, 256, 2**29
_FULL_GPU = 2**22  # elements of a result: twice those from which XLA no longer splits K
_SPLIT_PAYS = 2048  # elements of a result for each of K: likewise, if they fill its tiles
_TILE = 128  # the side by which XLA prices a split
_FEW_TILES = 2**20  # elements of a result that may get tiles so small that Triton widens fp8
_SHORT_SLICE = 128  # of K: the tensor cores' truncation is still as small as f32's rounding
_SHORT_VECTOR_SLICE = 64  # likewise, against a reduction's tree


class Sides(NamedTuple):
    batch: int
    m: int
    n: int
    k: int

    @classmethod
    def of(cls, product: Product, sizes: Mapping[int, Any]) -> Sides | None:
        """None if one of M, N and K is symbolic. A symbolic batch counts as 1."""
        groups = (*product.groups(), product.contracted)
        batch, *sides = (math.prod(sizes[label] for label in group) for group in groups)
        if not all(isinstance(side, int) for side in sides):
            return None
        return cls(batch if isinstance(batch, int) else 1, *sides)

    @property
    def is_thin(self) -> bool:
        return 0 < min(self.m, self.n, self.k) < THIN

    @property
    def is_small_and_odd(self) -> bool:
        sides = self.m, self.n, self.k
        is_small = 0 < min(sides) < _ODD_SIDE and self.elements * self.k < _ODD_WORK
        return is_small and any(side % _VECTOR for side in sides)

    @property
    def elements(self) -> int:
        return self.batch * self.m * self.n


def _f32_sides(product: Product, operands: Mapping[str, Any]) -> Sides | None:
    """If it multiplies f32, and no algorithm says how."""
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    if is_algorithm(product.precision) or input_type(product.precision, a, b) != dtypes.FLOAT32:
        return None
    return Sides.of(product, product.sizes(operands))


def is_thin_f32(product: Product, operands: Mapping[str, Any]) -> bool:
    sides = _f32_sides(product, operands)
    return sides is not None and sides.is_thin


def must_be_exact(product: Product, operands: Mapping[str, Any]) -> bool:
    """Whether it multiplies f32 at a size at which XLA may not round that."""
    sides = _f32_sides(product, operands)
    return sides is not None and (sides.is_thin or sides.is_small_and_odd)


def for_xla(product: Product, operands: Mapping[str, Any]) -> Product:
    """As XLA is to run it. Its autotuner might round here what it keeps exact for `jnp.matmul`."""
    if not must_be_exact(product, operands):
        return product
    return dataclasses.replace(product, precision=HIGHEST)


def why_xla_is_more_exact(product: Product, operands: Mapping[str, Any], slices: int) -> str:
    """Than a kernel that sums K in that many slices. "" if it is not, or a kernel is demanded."""
    if product.options.demand_for_kernels() or is_algorithm(product.precision):
        return ""
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    dtype = input_type(product.precision, a, b)
    if dtype == dtypes.FLOAT32:
        if not product.stays_f32 and terms.role_to_split(product, operands):
            return ""  # the result's rounding hides the difference
    elif dtype == dtypes.INT8 or product.encoding or not product.stays_f32:
        return ""

    sides = Sides.of(product, product.sizes(operands))
    if sides is None:
        return "its sizes are symbolic, and XLA is more exact than the tensor cores at some"
    if dtype == dtypes.FLOAT32:
        if sides.is_thin:
            return f"XLA keeps f32 exact, as M, N or K is below {THIN}"
        if sides.is_small_and_odd and not is_full_f32(product.precision, a, b):
            return f"XLA keeps f32 exact, as it is small and a side is no multiple of {_VECTOR}"
        return ""
    if dtype in dtypes.FP8_TYPES:
        is_small = sides.is_thin or 0 < sides.elements < _FEW_TILES
        return "XLA may sum fp8 in f32 throughout for a result of this shape" if is_small else ""
    if min(sides.m, sides.n) == 1:
        is_finer = sides.k > slices * _SHORT_VECTOR_SLICE
    else:
        filled = min(sides.m, _TILE) * min(sides.n, _TILE) / _TILE**2
        splits = 0 < sides.elements < min(_FULL_GPU, _SPLIT_PAYS * sides.k * filled)
        is_finer = splits and sides.k > slices * _SHORT_SLICE
    return "XLA sums K in shorter runs, which an f32 result shows" if is_finer else ""
