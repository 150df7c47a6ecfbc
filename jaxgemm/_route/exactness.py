"""Where XLA's own product may be more exact than the tensor cores, which programs rely on.

XLA turns a product with a vector, and one with (M + N) * K below 100, into f32 multiplications and
a reduction. For the rest its autotuner picks among Triton's and cuBLAS's kernels by their times,
and some of those use no tensor cores. It also splits K wherever the result leaves SMs idle.
`python -m tools.fuzz --family=einsum` checks these rules against it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.options import Taking
from jaxgemm._base.precision import (
    FULL,
    TF32,
    input_type,
    is_algorithm,
    is_full_f32,
    kernel_precision,
)
from jaxgemm._product.product import Product, known_size
from jaxgemm._route.reasons import Choice, Reason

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


def must_be_exact(product: Product, operands: Mapping[str, Any]) -> bool:
    """Whether it multiplies f32 at a size at which XLA may not round that."""
    sides = _f32_sides(product, operands)
    return sides is not None and (sides.is_thin or sides.is_small_and_odd)


def role_to_split(product: Product, operands: Mapping[str, Any]) -> str | None:
    """The f32 operand, if two bf16 terms serve the product better than tf32 does."""
    own = {role: product.element_type(role, operands) for role in ("a", "b")}
    role, other = sorted(own, key=lambda role: -own[role].itemsize)
    if own[role] != dtypes.FLOAT32 or product.gated or is_algorithm(product.precision):
        return None
    if kernel_precision(product.precision, *own.values()) != TF32:
        return None
    if product.encoding:
        pays = product.encoding.rounded_to == dtypes.BFLOAT16
    elif own[other] == dtypes.BFLOAT16:
        # A gradient has the 16-bit type, and XLA splits its cotangent where it computes it.
        # Otherwise splitting is a pass of its own, like widening.
        is_smaller = known_size(operands[role]) < known_size(operands[other])
        pays = not product.stays_f32 or (is_smaller and not product.options.batch_invariant)
    else:
        pays = dtypes.is_narrow(own[other])
    return role if pays and product.options.admits(dtype="bfloat16") else None


def followed_precision(product: Product, operands: Mapping[str, Any]) -> str:
    """How the kernels are to round a product whose types they take."""
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    precision = kernel_precision(product.precision, a, b)
    assert precision is not None
    if precision != TF32:
        return precision
    # Under batch invariance, M and N may not decide how a row is rounded.
    sides = None if product.options.batch_invariant else _f32_sides(product, operands)
    is_thin = sides is not None and sides.is_thin
    if product.options.taking == Taking.INSISTENT:
        is_thin = sides is not None and must_be_exact(product, operands)
    is_outer = product.depth(product.sizes(operands)) == 1
    if (is_thin or is_outer) and product.options.admits(dtype="float32", family="simt"):
        return FULL
    return TF32


def why_xla_keeps_f32(sides: Sides, precision: Any) -> Reason | None:
    if sides.is_thin:
        return Choice.THIN_F32(THIN)
    if sides.is_small_and_odd and not is_full_f32(precision, dtypes.FLOAT32, dtypes.FLOAT32):
        return Choice.ODD_F32(_VECTOR)
    return None


def why_xla_is_more_exact(
    product: Product, operands: Mapping[str, Any], slices: float = math.inf
) -> Reason | None:
    """Than a kernel that sums K in that many slices, by default any. None if one is demanded."""
    if product.options.prefers_kernels or is_algorithm(product.precision):
        return None
    a, b = (product.element_type(role, operands) for role in ("a", "b"))
    dtype = input_type(product.precision, a, b)
    if dtype == dtypes.FLOAT32:
        if not product.stays_f32 and role_to_split(product, operands):
            return None  # the result's rounding hides the difference
    elif dtype == dtypes.INT8 or product.encoding or not product.stays_f32:
        return None

    sides = Sides.of(product, product.sizes(operands))
    if sides is None:
        return Choice.UNKNOWN_SIZES()
    if dtype == dtypes.FLOAT32:
        return why_xla_keeps_f32(sides, product.precision)
    if dtype in dtypes.FP8_TYPES:
        return Choice.SMALL_FP8() if sides.is_thin or 0 < sides.elements < _FEW_TILES else None
    if min(sides.m, sides.n) == 1:
        is_finer = sides.k > slices * _SHORT_VECTOR_SLICE
    else:
        filled = min(sides.m, _TILE) * min(sides.n, _TILE) / _TILE**2
        splits = 0 < sides.elements < min(_FULL_GPU, _SPLIT_PAYS * sides.k * filled)
        is_finer = splits and sides.k > slices * _SHORT_SLICE
    return Choice.SHORTER_SUMS() if is_finer else None
