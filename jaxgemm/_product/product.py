"""What a product computes, apart from its operands' values and sizes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.options import Options
from jaxgemm._product.encoding import DECODERS, Encoding
from jaxgemm._quant.packing import packed_length

T = TypeVar("T")
Labels = tuple[int, ...]
Shape = tuple[int, ...]

EPILOGUE = ("c", "alpha", "beta", "bias")
TWINS = {"up": "b", "up_scale": "scale", "up_zero": "zero"}  # each is stored as the other is
GROUPING = ("group_sizes", "group_offset")  # of a ragged product
ROLES = ("a", "b", *EPILOGUE, *DECODERS, *TWINS, *GROUPING)  # in a primitive's order
MULTIPLICANDS = ("a", "b", *DECODERS, *GROUPING)


def known_size(operand: Any) -> int:
    """A symbolic length counts as 1: it is a batch's, and the other operand is the weight."""
    return math.prod(length for length in operand.shape if isinstance(length, int))


@dataclasses.dataclass(frozen=True, repr=False)
class Product:
    """`activation(alpha * a . b + beta * c + bias)`, in the manner of an einsum.

    Each axis of each operand has a label. A label below `rank` names that axis of the result, and
    is on `a`, on `b` or on both. A larger one is contracted, and is on both `a` and `b` only. An
    operand is broadcast along the result axes that it lacks, so transposes, broadcasts, vmap and
    backward products all change labels and move no data.

    With an `encoding`, `a` or `b` or both hold codes, and have scales.

    With an `up` it is gated: `activation(a . b) * (a . up)`, with no other terms. Only `b` and `up`
    may then be narrow, and they have the same type, shape, labels and encoding.
    """

    labels: tuple[tuple[str, Labels], ...]  # for each operand that is present
    rank: int
    dtype: np.dtype
    precision: Any
    options: Options
    alpha: complex = 1  # used if there is no such operand
    beta: complex = 1
    activation: str | None = None
    saves: bool = False  # whether the activation's argument, and `a . up`, follow the result
    finished_as: np.dtype | None = None  # of a wide sum: the type to which the program rounds it
    activates_wide: bool = False  # whether the program has the activation's argument in f32
    keeps_sum: bool = False  # whether alpha's gradient reads a kept `a . b`, not a second product
    encoding: Encoding | None = None
    notes: tuple[str, ...] = ()  # for `explain`: what was done to the operands on their way here

    @classmethod
    def from_dimension_numbers(
        cls, a_rank: int, b_rank: int, dimension_numbers: lax.DotDimensionNumbers, **fields: Any
    ) -> Product:
        (a_contracted, b_contracted), (a_batch, b_batch) = dimension_numbers
        a, b = list(range(a_rank)), list(range(a_rank, a_rank + b_rank))
        for a_axis, b_axis in zip(
            (*a_batch, *a_contracted), (*b_batch, *b_contracted), strict=True
        ):
            b[b_axis] = a[a_axis]
        result = [*a_batch, *(x for x in a if x not in b), *(x for x in b if x not in a)]
        return cls(labels=(), rank=0, **fields).relabelled({"a": a, "b": b}, result)

    @property
    def axes(self) -> dict[str, Labels]:
        return dict(self.labels)

    @property
    def result(self) -> Labels:
        return tuple(range(self.rank))

    @property
    def contracted(self) -> Labels:
        return tuple(label for label in self.axes["a"] if label >= self.rank)

    @property
    def reduced(self) -> Labels:
        """The labels along which shards hold partial sums."""
        return self.contracted

    @property
    def anchored(self) -> Labels:
        """The labels whose split is kept before any other."""
        return ()

    @property
    def positional(self) -> Labels:
        """The labels along which a shard must know where it starts."""
        return ()

    @property
    def gated(self) -> bool:
        return "up" in self.axes

    @property
    def quantized_roles(self) -> tuple[str, ...]:
        return self.encoding.roles if self.encoding else ()

    @property
    def is_scaled_pair(self) -> bool:
        return self.encoding is not None and self.encoding.is_pair

    @property
    def is_linear(self) -> bool:
        return self.activation is None and not self.gated

    @property
    def stays_f32(self) -> bool:
        """Whether the program sees all the bits of an f32 sum."""
        return (self.finished_as or self.dtype) == dtypes.FLOAT32

    @property
    def takes_epilogue(self) -> bool:
        return True

    @property
    def has_epilogue(self) -> bool:
        return any(role in EPILOGUE for role in self.axes) or self.alpha != 1 or not self.is_linear

    @property
    def result_count(self) -> int:
        """All results have one type, shape and sharding."""
        return 2 + self.gated if self.saves else 1

    def branches(self, operands: Mapping[str, T]) -> list[dict[str, T]]:
        """The operands of `linear()`: one set, or if gated one for the gate and one for `up`."""
        first = {role: value for role, value in operands.items() if role not in TWINS}
        if not self.gated:
            return [first]
        shared = {role: value for role, value in first.items() if role not in TWINS.values()}
        return [first, shared | {own: operands[x] for x, own in TWINS.items() if x in operands}]

    def named(self, operands: Iterable[T]) -> dict[str, T]:
        """A primitive's operands, by role."""
        return dict(zip(self.axes, operands, strict=True))

    def ordered(self, operands: Mapping[str, T]) -> list[T]:
        return [operands[role] for role in self.axes]

    def sizes(self, operands: Mapping[str, Any]) -> dict[int, int]:
        """The size of each label, from anything with a `.shape`."""
        sizes = {
            label: size
            for role in ("a", "b")
            for label, size in zip(self.axes[role], operands[role].shape, strict=True)
        }
        if self.encoding and self.encoding.packed_label is not None:
            sizes[self.encoding.packed_label] = self.encoding.packed_length
        return sizes

    def depth(self, sizes: Mapping[int, int]) -> int:
        """K: the terms in each sum."""
        return math.prod(sizes[label] for label in self.contracted)

    def shape(self, role: str, sizes: Mapping[int, int]) -> Shape:
        """Of an operand, with codes counted one by one."""
        return tuple(sizes[label] for label in self.axes[role])

    def buffer_shape(self, role: str, sizes: Mapping[int, int]) -> Shape:
        """Of an operand as it is stored."""
        encoding, role = self.encoding, TWINS.get(role, role)
        if encoding and role in DECODERS:
            return tuple(-(-sizes[label] // encoding.block(label)) for label in self.axes[role])
        packed = encoding.packed_label if encoding and role in encoding.roles else None
        return tuple(packed_length(sizes[x]) if x == packed else sizes[x] for x in self.axes[role])

    def element_type(self, role: str, operands: Mapping[str, Any]) -> np.dtype:
        """Of an operand; of its codes if those are packed."""
        if self.encoding and (own := TWINS.get(role, role)) in self.encoding.roles:
            return self.encoding.code_type(own)
        return operands[role].dtype

    def can_split(self, label: int, size: int, shards: int) -> bool:
        """Whether each of that many shards along a label is a product of its own."""
        has_codes = any(label in self.axes[role] for role in self.quantized_roles)
        if self.encoding is None or shards == 1 or not has_codes:
            return True
        granule = self.encoding.granule(label)
        # Uneven shards have padding. Along K, no code or scale would do as its zero.
        return (granule == 1 and label < self.rank) or size % (shards * granule) == 0

    def resized(self, sizes: Mapping[int, int]) -> Product:
        """For operands with these sizes, such as one device's shards."""
        if self.encoding is None or self.encoding.packed_label is None:
            return self
        length = sizes[self.encoding.packed_label]
        encoding = dataclasses.replace(self.encoding, packed_length=length)
        return dataclasses.replace(self, encoding=encoding)

    def starting_at(
        self, starts: Mapping[int, Any], operands: Mapping[str, Any]
    ) -> tuple[Product, Mapping[str, Any]]:
        """For shards that start at these indices of the `positional` labels that are split."""
        return self, operands

    def result_shape(self, operands: Mapping[str, Any]) -> Shape:
        sizes = self.sizes(operands)
        return tuple(sizes[label] for label in self.result)

    def relabelled(
        self, axes: Mapping[str, Sequence[int]], result: Sequence[int] | None = None
    ) -> Product:
        """The same settings over other axes, labelled with any integers."""
        result = self.result if result is None else result
        in_order = itertools.chain(result, *(axes[role] for role in ROLES if role in axes))
        number = {label: index for index, label in enumerate(dict.fromkeys(in_order))}
        labels = tuple(
            (role, tuple(number[label] for label in axes[role])) for role in ROLES if role in axes
        )
        return dataclasses.replace(
            self, labels=labels, rank=len(result), **self._renumbered_fields(number)
        )

    def _renumbered_fields(self, number: Mapping[int, int]) -> dict[str, Any]:
        return {"encoding": self.encoding.renumbered(number) if self.encoding else None}

    def restricted(self, roles: Iterable[str]) -> Product:
        """With only these operands."""
        kept = set(roles)
        labels = tuple((role, axes) for role, axes in self.labels if role in kept)
        return dataclasses.replace(
            self,
            labels=labels,
            beta=self.beta if "c" in kept else 1,
            encoding=None if kept.isdisjoint(DECODERS) else self.encoding,
        )

    def linear(self) -> Product:
        """The activation's argument."""
        ungated = self.restricted(role for role in self.axes if role not in TWINS)
        return dataclasses.replace(ungated, activation=None, saves=False, activates_wide=False)

    def bare(self, dtype: np.dtype) -> Product:
        """`a . b` alone, as `dtype`."""
        return dataclasses.replace(self.linear().restricted(MULTIPLICANDS), dtype=dtype, alpha=1)

    def summed(self, operands: Mapping[str, Any]) -> Product:
        """`a . b` alone and not yet rounded, for an epilogue that XLA applies."""
        a, b = operands["a"].dtype, operands["b"].dtype
        wide_type = dtypes.epilogue_type if self.encoding else dtypes.accumulator_type
        return self.bare(wide_type(a, b, self.dtype))

    def unfinished(self, operands: Mapping[str, Any]) -> Product:
        """`summed`, for a sum whose only use is this product's own epilogue."""
        finished_as = self.finished_as or self.argument_type(operands)
        return dataclasses.replace(self.summed(operands), finished_as=finished_as)

    def argument_type(self, operands: Mapping[str, Any]) -> np.dtype:
        """In which derivatives keep the activation's argument: the result's, unless coarse."""
        a, b = operands["a"].dtype, operands["b"].dtype
        if self.is_linear or not dtypes.is_inexact(self.dtype):
            return self.dtype
        is_coarse = self.activates_wide or dtypes.is_narrow(self.dtype)
        if is_coarse or any(x != self.dtype for x in (a, b) if dtypes.is_wide_float(x)):
            return dtypes.epilogue_type(a, b, self.dtype)
        return self.dtype

    def groups(self) -> tuple[Labels, Labels, Labels]:
        """The result's labels on both operands (batch), on `a` alone (M) and on `b` alone (N)."""
        a, b = self.axes["a"], self.axes["b"]
        return (
            tuple(label for label in self.result if label in a and label in b),
            tuple(label for label in a if label not in b),
            tuple(label for label in b if label not in a),
        )

    def dimension_numbers(self) -> tuple[lax.DotDimensionNumbers, Labels]:
        """The arguments of the matching `lax.dot_general`, and the labels of its result."""
        batch, m, n = self.groups()

        def positions(labels: Labels) -> tuple[Labels, Labels]:
            a, b = (tuple(map(self.axes[role].index, labels)) for role in ("a", "b"))
            return a, b

        return (positions(self.contracted), positions(batch)), (*batch, *m, *n)

    def _letters(self) -> dict[int, str]:
        letters = {}
        for letter, group in zip("bmnk", (*self.groups(), self.contracted), strict=True):
            for index, label in enumerate(group):
                letters[label] = letter if len(group) == 1 else f"{letter}{index}"
        return letters

    def subscripts(self) -> str:
        """In `einsum`'s notation, such as "mk,kn->mn"."""
        letters = self._letters()
        spelled = ["".join(map(letters.__getitem__, x)) for x in (*self.axes.values(), self.result)]
        return f"{','.join(spelled[:-1])}->{spelled[-1]}"

    def __repr__(self) -> str:
        settings = {name: getattr(self, name) for name in ("activation", "saves", "precision")}
        settings |= dataclasses.asdict(self.options)
        shown = [f"{name}={value}" for name, value in settings.items() if value]
        shown += [f"{x}={getattr(self, x)}" for x in ("alpha", "beta") if getattr(self, x) != 1]
        if self.encoding:
            shown += [f"{role}={code_type}" for role, code_type in self.encoding.code_types]
        return " ".join([self.subscripts(), f"of {','.join(self.axes)}", *shown])
