"""The all-to-alls between an array's split in the program and its split in a product.

Where XLA would miss one and gather the whole array, the devices' own program makes that exchange,
and XLA does only the rest of the move.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import jax
from jax import lax

from jaxgemm._base.compat import FINDS_EVERY_ALL_TO_ALL, INLINE_LAST
from jaxgemm._base.meshes import mesh_axes_of, partitions
from jaxgemm._base.tracing import Arrays, Shape
from jaxgemm._primitives.sharding.placement import MeshAxes, Placement, common_prefix, devices_along

Outside = tuple[Shape, Sequence[MeshAxes]]  # an array of the program, and the split of each axis


class _Swap(NamedTuple):
    over: MeshAxes
    outer: int  # the array's axis that those split in the program
    inner: int  # and in the product


def _exchange(shard: jax.Array, over: MeshAxes, cut: int, joined: int) -> jax.Array:
    # Listed, since the XLA of jax 0.12.2 at times garbles groups that are given as mesh axes.
    everyone = [list(range(lax.axis_size(over)))]
    return lax.all_to_all(shard, over, cut, joined, axis_index_groups=everyone, tiled=True)


class _Border(NamedTuple):
    spec: jax.P  # at which XLA hands an operand over, or takes a result
    swaps: Sequence[_Swap]  # from the product outwards

    def inward(self, shard: jax.Array) -> jax.Array:
        # XLA gives each collective of a callback its own channel, except within a call. Only on
        # one channel does it merge those of the products that share this operand.
        @functools.partial(jax.jit, inline=INLINE_LAST)
        def exchange(shard: jax.Array) -> jax.Array:
            for over, outer, inner in reversed(self.swaps):
                shard = _exchange(shard, over, inner, outer)
            return shard

        return exchange(shard) if self.swaps else shard

    def outward(self, shard: jax.Array) -> jax.Array:
        for over, outer, inner in self.swaps:
            shard = _exchange(shard, over, outer, inner)
        return shard


@dataclasses.dataclass(frozen=True)
class Handover:
    """A placement, with those exchanges before and after it."""

    placement: Placement
    operands: Sequence[_Border]
    results: Sequence[_Border]

    @classmethod
    def of(
        cls, placement: Placement, operands: Sequence[Outside], results: Sequence[Outside]
    ) -> Handover:
        def borders(arrays: Sequence[Outside], specs: Sequence[jax.P]) -> list[_Border]:
            pairs = zip(arrays, specs, strict=True)
            return [_border(placement.mesh_shape, *array, spec) for array, spec in pairs]

        before = borders(operands, placement.operand_specs())
        return cls(placement, before, borders(results, placement.result_specs()))

    def operand_specs(self) -> tuple[jax.P, ...]:
        return tuple(border.spec for border in self.operands)

    def result_specs(self) -> tuple[jax.P, ...]:
        return tuple(border.spec for border in self.results)

    def multiply(self, *shards: jax.Array) -> Arrays:
        results = self.placement.multiply(*map(_Border.inward, self.operands, shards))
        return tuple(map(_Border.outward, self.results, results))


def _border(
    mesh_shape: Mapping[Hashable, int], shape: Shape, outside: Sequence[MeshAxes], inside: jax.P
) -> _Border:
    splits, swaps = list(map(mesh_axes_of, partitions(inside, len(shape)))), []
    shards = functools.partial(devices_along, mesh_shape)
    # XLA's own is better where it finds one, since all the array's users share it.
    is_replicated = min(shards(*outside), shards(*splits)) < shards(mesh_shape)
    if FINDS_EVERY_ALL_TO_ALL or not is_replicated:
        return _Border(inside, ())
    for outer, inner in itertools.permutations(range(len(shape)), 2):
        kept = splits[outer]
        is_permuted = shards(outside[inner]) >= shards(splits[inner])  # by XLA, for fewer bytes
        if is_permuted or common_prefix(kept, outside[outer]) != kept:
            continue
        # The minor end of one split goes on to continue the other.
        ends = (splits[inner][start:] for start in range(len(splits[inner])))
        over = next((x for x in ends if outside[outer][len(kept) :][: len(x)] == x), ())
        if over and shape[inner] % shards(splits[inner]) == shape[outer] % shards(kept, over) == 0:
            splits[outer], splits[inner] = kept + over, splits[inner][: -len(over)]
            swaps.append(_Swap(over, outer, inner))
    return _Border(jax.P(*(x or None for x in splits)), swaps)
