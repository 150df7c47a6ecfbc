"""What a ragged product computes, apart from its operands' values and sizes."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.sharding import NamedSharding

from jaxgemm._base.meshes import shard_count
from jaxgemm._kinds.ragged.groups import sizes_within
from jaxgemm._primitives.sharding.placement import inferred_splits, splits_of
from jaxgemm._product.arrays import RESULT, Labels
from jaxgemm._product.product import GROUPING, MAX_DIMENSION, Product, check_dimensions
from jaxgemm._product.steps import Step
from jaxgemm._product.steps.gate import Gate

SIZES, OFFSET = GROUPING
_GROUP, _ALL_GROUPS = -1, -2  # labels that no product uses


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class RaggedProduct(Product):
    """The terms of the einsum `a . b` in which index `row` lies in `group`.

    Of `a`, `b` and the result, one is a stack, with the label `group`, and the other two are
    ragged, with the label `row`. So a transposition only relabels, and changes which is the stack.

    `group_sizes` ends in an axis with a label of its own. Its other labels, and those of
    `group_offset`, are on both ragged arrays.
    """

    row: int
    group: int
    group_count: int  # of the stack

    @property
    def arrays(self) -> dict[str, Labels]:
        return {"a": self.axes["a"], "b": self.axes["b"], RESULT: self.result}

    @property
    def stack(self) -> str:
        return next(role for role, labels in self.arrays.items() if self.group in labels)

    @property
    def ragged_operands(self) -> tuple[str, ...]:
        return tuple(role for role in ("a", "b") if role != self.stack)

    def takes(self, step: Step) -> bool:
        """The kernels that write a stack have no epilogue, and none has a second branch."""
        return self.stack != RESULT and not isinstance(step, Gate)

    @property
    def xla_splits_it(self) -> bool:
        return False

    @property
    def contracted(self) -> Labels:
        return tuple(label for label in super().contracted if label != self.group)

    @property
    def reduced(self) -> Labels:
        return self.contracted if self.stack == RESULT else (*self.contracted, self.group)

    @property
    def anchored(self) -> Labels:
        return (self.group,)  # so that rows travel to their experts

    @property
    def positional(self) -> Labels:
        return (self.row, self.group)

    def sizes(self, operands: Mapping[str, Any]) -> dict[int, int]:
        all_groups = {self.axes[SIZES][-1]: operands[SIZES].shape[-1]}
        return {**super().sizes(operands), **all_groups, self.group: self.group_count}

    def groups(self) -> tuple[Labels, Labels, Labels]:
        batch, m, n = (tuple(x for x in each if x != self.group) for each in super().groups())
        return batch, m, n

    def can_split(self, label: int, size: int, shards: int) -> bool:
        is_even = label not in self.positional or size % shards == 0
        return is_even and super().can_split(label, size, shards)

    def resized(self, sizes: Mapping[int, int]) -> Product:
        resized = cast(RaggedProduct, super().resized(sizes))
        return dataclasses.replace(resized, group_count=sizes[self.group])

    def starting_at(
        self, starts: Mapping[int, Any], operands: Mapping[str, Any]
    ) -> tuple[Product, Mapping[str, Any]]:
        shifted = dict(operands)
        if self.row in starts:
            rows = self.sizes(operands)[self.row]
            shifted[SIZES] = sizes_within(operands[SIZES], starts[self.row], rows)
        if self.group not in starts:
            return self, shifted
        first = starts[self.group]
        shifted[OFFSET] = jnp.minimum(operands.get(OFFSET, 0), MAX_DIMENSION - first) + first
        return self.relabelled({OFFSET: (), **self.axes}), shifted

    def mapped_with(self, roles: Collection[str]) -> Sequence[str]:
        """A batch entry that has its own groups also has its own rows."""
        grouping = [role for role in GROUPING if role in roles]
        return grouping and [*grouping, *(x for x in self.ragged_operands if x not in roles)]

    def output_type(
        self, avals: Mapping[str, ShapedArray], out_sharding: NamedSharding | None
    ) -> ShapedArray:
        sizes = self.sizes(avals)
        for role in ("a", "b"):
            check_dimensions(role, self.shape(role, sizes))
        return avals["a"].update(
            shape=self.result_shape(avals),
            dtype=self.dtype,
            weak_type=avals["a"].weak_type and avals["b"].weak_type,
            sharding=out_sharding or self._inferred_sharding(avals),
        )

    def _inferred_sharding(self, avals: Mapping[str, ShapedArray]) -> NamedSharding:
        meshes = [aval.sharding.mesh for aval in avals.values()]
        mesh, sizes = next((x for x in meshes if not x.empty), meshes[0]), self.sizes(avals)
        a, b = (splits_of(avals[x].sharding.spec, self.axes[x]).items() for x in ("a", "b"))
        even = ((x, axes) for x, axes in (*a, *b) if sizes[x] % shard_count(mesh, axes) == 0)
        splits = inferred_splits(self.result, even)
        return NamedSharding(mesh, jax.P(*(axes or None for axes in splits.values())))

    def _renumbered_fields(self, number: Mapping[int, int]) -> dict[str, Any]:
        own = {"row": number[self.row], "group": number[self.group]}
        return super()._renumbered_fields(number) | own

    def _letters(self) -> dict[int, str]:
        return super()._letters() | {self.row: "r", self.group: "g", self.axes[SIZES][-1]: "G"}


def labelled_product(
    operands: dict[str, Any], numbers: lax.RaggedDotDimensionNumbers, **fields: Any
) -> Any:
    ranks, dot_numbers = (operands["a"].ndim, operands["b"].ndim), numbers.dot_dimension_numbers
    dense = Product.from_dimension_numbers(*ranks, dot_numbers, **fields)
    axes, (batch, free, _) = dense.axes, dense.groups()
    row = axes["a"][numbers.lhs_ragged_dimensions[0]]
    if row in free:
        (axis,) = numbers.rhs_group_dimensions
        group, count, peers = axes["b"][axis], operands["b"].shape[axis], free
        result = tuple(label for label in dense.result if label != group)
    else:
        group, count = _GROUP, operands[SIZES].shape[-1]
        peers, result = tuple(axes["a"][x] for x in dot_numbers[0][0]), (group, *dense.result)
    outer = (*batch, *peers[: peers.index(row)]) if operands[SIZES].ndim > 1 else ()
    axes[SIZES] = (*outer, _ALL_GROUPS)
    if OFFSET in operands:
        axes[OFFSET] = ()
    return RaggedProduct.labelled(axes, result, row=row, group=group, group_count=count, **fields)
