"""How a product's quantized operand is stored, by label, so that relabelling moves none of it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from jax.core import ShapedArray

from jaxgemm._primitives.specs import partitions
from jaxgemm._quant.explicit_axes import shard_count
from jaxgemm._quant.packing import RUN

DECODERS = ("scale", "zero")  # the operands that give the codes their values


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The operand `role` holds codes, and stands for `(code - zero) * scale`.

    `scale` and `zero` have the same labels, all of them on the codes too. They lack the label of
    an axis that has one scale for the whole of it.
    """

    role: str  # "a" or "b"
    code_type: np.dtype
    blocks: tuple[tuple[int, int], ...]  # (label, block), for the scale's labels where it is not 1
    packed_label: int | None = None
    packed_length: int = 0  # in codes: a short last run hides it from the buffer's shape

    @property
    def wide_role(self) -> str:
        return "b" if self.role == "a" else "a"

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
    entries = tuple(
        entry if entry is None or size % shard_count(sharding.mesh, entry) == 0 else None
        for entry, size in zip(partitions(sharding.spec, len(shape)), shape, strict=True)
    )
    spec = sharding.spec.update(partitions=entries)
    return codes.update(
        shape=shape, dtype=dtype, weak_type=False, sharding=sharding.update(spec=spec)
    )
