"""Which mesh axes split each label of a product, and what each device then computes."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray

from jaxgemm._base.meshes import mesh_axes_of, partitions
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.per_device import multiply_on_device
from jaxgemm._product.arrays import Labels
from jaxgemm._product.product import Product

MeshAxes = tuple[Hashable, ...]  # major to minor
Splits = Mapping[int, MeshAxes]  # by label


def splits_of(spec: jax.P, labels: Labels) -> dict[int, MeshAxes]:
    entries = partitions(spec, len(labels))
    return dict(zip(labels, map(mesh_axes_of, entries), strict=True))


def devices_along(mesh_shape: Mapping[Hashable, int], *splits: Iterable[Hashable]) -> int:
    return math.prod(mesh_shape[axis] for axis in itertools.chain(*splits))


def inferred_splits(result: Labels, given: Iterable[tuple[int, MeshAxes | None]]) -> Splits:
    """Each label is split as in the first of the operands' splits whose mesh axes are free."""
    splits: dict[int, MeshAxes] = dict.fromkeys(result, ())
    for label, axes in given:
        if axes and splits.get(label) == () and all(map(set(axes).isdisjoint, splits.values())):
            splits[label] = axes
    return splits


@dataclasses.dataclass(frozen=True)
class Placement:
    product: Product
    mesh_shape: Mapping[Hashable, int]
    sizes: Mapping[int, int]  # of the whole arrays
    splits: Splits  # during the multiplication
    scattered: Splits  # the axes of a split K that split the result once it is summed

    def shards(self, label: int) -> int:
        return devices_along(self.mesh_shape, self.splits[label])

    @property
    def summed_over(self) -> MeshAxes:
        return tuple(axis for label in self.product.reduced for axis in self.splits[label])

    @property
    def shard_sizes(self) -> dict[int, int]:
        return {label: -(-size // self.shards(label)) for label, size in self.sizes.items()}

    def device_product(self, operands: Mapping[str, Any]) -> Product:
        """What the kernel computes. The steps wait until any partial sums are added up."""
        product = self.product.resized(self.shard_sizes)
        if not self.summed_over:
            return product
        if (dtype := product.exchanged_type(operands)) is None:
            return product.unfinished(operands)
        return product.bare(dtype).writing(finished_as=None)

    def _final_spec(self, labels: Labels) -> jax.P:
        return jax.P(*(self.splits[x] + self.scattered.get(x, ()) or None for x in labels))

    def operand_specs(self) -> tuple[jax.P, ...]:
        return tuple(
            self._final_spec(labels)
            if role in self.product.step_roles
            else jax.P(*(self.splits[x] or None for x in labels))
            for role, labels in self.product.axes.items()
        )

    def result_specs(self) -> tuple[jax.P, ...]:
        return tuple(self._final_spec(result.labels) for result in self.product.results)

    def multiply(self, *shards: jax.Array) -> Arrays:
        """One device's share of the product."""
        operands = self.product.named(shards)
        if not self.summed_over:
            return multiply_on_device(*self.positioned(self.device_product(operands), operands))
        sums = [self._sum_over_devices(branch) for branch in self.product.branches(operands)]
        return self.product.finish(sums, operands)

    def positioned(
        self, product: Product, shards: Mapping[str, jax.Array]
    ) -> tuple[Product, Mapping[str, jax.Array]]:
        """A device's product and shards, told where those lie in the whole arrays."""
        starts = {x: self._start(x) for x in product.positional if self.splits[x]}
        return product.starting_at(starts, shards)

    def _start(self, label: int) -> jax.Array:
        return lax.axis_index(self.splits[label]) * self.shard_sizes[label]

    def _sum_over_devices(self, operands: Mapping[str, jax.Array]) -> jax.Array:
        masked = {role: self._zero_padding(role, operands[role]) for role in ("a", "b")}
        local = self.positioned(self.device_product(operands), {**operands, **masked})
        (total,) = multiply_on_device(*local)
        remaining = self.summed_over
        for label, axes in self.scattered.items():
            total = lax.psum_scatter(total, axes, scatter_dimension=label, tiled=True)
            remaining = tuple(axis for axis in remaining if axis not in axes)
        return lax.psum(total, remaining) if remaining else total

    def _zero_padding(self, role: str, shard: jax.Array) -> jax.Array:
        """XLA pads uneven shards with arbitrary values, which must stay out of the sum."""
        for axis, label in enumerate(self.product.axes[role]):
            if label in self.product.contracted and self.sizes[label] % self.shards(label):
                index = self._start(label) + lax.broadcasted_iota(jnp.int32, shard.shape, axis)
                shard = jnp.where(index < self.sizes[label], shard, jnp.zeros_like(shard))
        return shard


def place(
    product: Product,
    sizes: Mapping[int, int],
    mesh_shape: Mapping[Hashable, int],
    a: Splits,
    b: Splits,
    result: Splits,
    fixed: Splits | None = None,
) -> Placement:
    """Picks a placement near the one that the arrays have. Any is right; the rest is resharding.

    The `fixed` labels get their split before all others, and no further one.
    """
    splits: dict[int, MeshAxes] = dict.fromkeys(sizes, ())

    def claim(label: int, axes: MeshAxes) -> None:
        """Extends the label's split towards `axes`, as far as those are free and cut no block."""
        axes = tuple(axis for axis in (fixed or {}).get(label, axes) if mesh_shape[axis] > 1)
        if axes[: len(splits[label])] != splits[label]:
            return
        for axis in axes[len(splits[label]) :]:
            shards = devices_along(mesh_shape, splits[label], [axis])
            if any(axis in taken for taken in splits.values()):
                return
            if not product.can_split(label, sizes[label], shards):
                return
            splits[label] += (axis,)

    for label in (*(fixed or ()), *product.anchored):
        claim(label, {**a, **b, **result}[label])
    # Where both operands are split alike, they stay where they are.
    for label in (*product.contracted, *product.groups()[0]):
        claim(label, common_prefix(a[label], b[label]))
    for label in product.result:
        claim(label, result[label])

    def count(axes_by_label: Splits, labels: Iterable[int]) -> int:
        return devices_along(mesh_shape, *(axes_by_label[label] for label in labels))

    def shard_size(labels: Collection[int]) -> int:
        return math.prod(sizes[label] for label in labels) // count(splits, labels)

    # If one operand alone splits K, XLA gathers it, unless it uses all the remaining devices and
    # outweighs the result, which is then cheaper to sum.
    for operand in (a, b):
        spare = math.prod(mesh_shape.values()) // count(splits, sizes)
        uses_them = 1 < count(operand, product.contracted) == spare
        if uses_them and shard_size(operand) > shard_size(product.result):
            for label in product.contracted:
                claim(label, operand[label])

    placement = Placement(product, mesh_shape, sizes, splits, scattered={})
    scattered = {}
    for label in product.result:
        wanted = tuple(axis for axis in result[label] if mesh_shape[axis] > 1)
        rest = wanted[len(splits[label]) :]
        divides = sizes[label] % devices_along(mesh_shape, wanted) == 0
        continues = splits[label] + rest == wanted
        if rest and divides and continues and set(rest) <= set(placement.summed_over):
            scattered[label] = rest
    return dataclasses.replace(placement, scattered=scattered)


@functools.singledispatch
def place_arrays(
    product: Product,
    operands: Mapping[str, Any],
    mesh_shape: Mapping[Hashable, int],
    a: Splits,
    b: Splits,
    result: Splits,
) -> Placement:
    """As `place`, unless a kind knows a placement that moves fewer bytes."""
    return place(product, product.sizes(operands), mesh_shape, a, b, result)


def common_prefix(first: MeshAxes, second: MeshAxes) -> MeshAxes:
    return first[: sum(itertools.takewhile(bool, map(operator.eq, first, second)))]


def placement_of(
    product: Product, operands: Mapping[str, ShapedArray], result: ShapedArray
) -> Placement:
    mesh = result.sharding.mesh
    return place_arrays(
        product,
        operands,
        {axis: mesh.shape[axis] for axis in mesh.explicit_axes},
        a=splits_of(operands["a"].sharding.spec, product.axes["a"]),
        b=splits_of(operands["b"].sharding.spec, product.axes["b"]),
        result=splits_of(result.sharding.spec, product.result),
    )
