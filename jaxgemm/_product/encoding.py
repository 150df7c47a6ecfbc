"""How a product's quantized operands are stored, by label, so that relabelling moves none of it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from jax.core import ShapedArray

from jaxgemm._base.meshes import partitions, where_even
from jaxgemm._quant.packing import RUN

PAIR_SCALES = {"a": "a_scale", "b": "b_scale"}
DECODERS = ("scale", "zero", *PAIR_SCALES.values())  # the operands that give codes their values
TWINS = {"up": "b", "up_scale": "scale", "up_zero": "zero"}  # each is stored as the other is


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Each of its `roles` holds codes, and stands for `(code - zero) * scale`.

    Against a wide operand there is one, with a `scale` and maybe a `zero`. In a pair of 8-bit
    operands either or both may be quantized, with `a_scale` and `b_scale`, and no zero.

    An operand's scale and zero have the same labels, all of them on its codes too. They lack the
    label of an axis that has one scale for the whole of it. Two scales with a label in common have
    the same block along it.
    """

    code_types: tuple[tuple[str, np.dtype], ...]  # by role, "a" or "b"
    blocks: tuple[tuple[int, int], ...]  # (label, block), for the scales' labels where it is not 1
    pair_type: np.dtype | None = None  # the type that a pair stands for
    rounded_to: np.dtype | None = None  # that of its values, if the other operand's is wider
    has_f32_tangent: bool = False  # whether it stands for f32, and only a product may round that
    packed_label: int | None = None
    packed_length: int = 0  # in codes: a short last run hides it from the buffer's shape

    @property
    def is_pair(self) -> bool:
        return self.pair_type is not None

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(role for role, _ in self.code_types)

    @property
    def narrow_role(self) -> str:
        assert not self.is_pair
        return self.roles[0]

    @property
    def wide_role(self) -> str:
        return "b" if self.narrow_role == "a" else "a"

    def code_type(self, role: str) -> np.dtype:
        return dict(self.code_types)[role]

    def scale(self, role: str) -> str:
        return PAIR_SCALES[role] if self.is_pair else "scale"

    def decoders(self, role: str) -> tuple[str, ...]:
        """Those that the operand may have."""
        if role not in self.roles:
            return ()
        return (PAIR_SCALES[role],) if self.is_pair else ("scale", "zero")

    def block(self, label: int) -> int:
        return dict(self.blocks).get(label, 1)

    def granule(self, label: int) -> int:
        """The fewest elements along a label that make whole blocks and whole runs."""
        return math.lcm(self.block(label), RUN if label == self.packed_label else 1)

    def renumbered(self, number: Mapping[int, int]) -> Encoding:
        return dataclasses.replace(
            self,
            blocks=tuple(sorted((number[label], block) for label, block in self.blocks)),
            packed_label=None if self.packed_label is None else number[self.packed_label],
        )


def unpacked_type(codes: ShapedArray, shape: tuple[int, ...], dtype: np.dtype) -> ShapedArray:
    """The type of the array that `codes` stand for. It is split as they are, where that is even."""
    sharding = codes.sharding
    entries = where_even(sharding.mesh, shape, partitions(sharding.spec, len(shape)))
    spec = sharding.spec.update(partitions=entries)
    return codes.update(
        shape=shape, dtype=dtype, weak_type=False, sharding=sharding.update(spec=spec)
    )
