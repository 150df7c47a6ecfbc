"""Reads XLA's tilings of an array as splits over a mesh.

The partitioner's callback is not told the user's mesh, and XLA may split by part of a mesh axis.
So the mesh here is our own, with an axis for each prime factor of the number of devices.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType

from jaxgemm._base.compat import tile_of_each_device, tiling_of
from jaxgemm._base.tracing import Shape
from jaxgemm._primitives.sharding.placement import MeshAxes


@dataclasses.dataclass(frozen=True)
class Tiled:
    """An array as the callback is told of it."""

    type: Any  # XLA's `Shape`, of the whole
    tiling: Any  # its `HloSharding`, or None

    @property
    def shape(self) -> Shape:
        return tuple(self.type.dimensions())

    @property
    def dtype(self) -> np.dtype:
        return self.type.numpy_dtype()

    def split(self, mesh: AbstractMesh, spec: jax.P) -> Tiled:
        return Tiled(self.type, tiling_of(mesh, spec, len(self.shape)))

    def shard_type(self) -> jax.ShapeDtypeStruct:
        shard = self.tiling.tile(self.type)
        return jax.ShapeDtypeStruct(shard.dimensions(), shard.numpy_dtype())


def auto_mesh(sizes: dict[str, int]) -> AbstractMesh:
    return AbstractMesh(tuple(sizes.values()), tuple(sizes), (AxisType.Auto,) * len(sizes))


def mesh_that_fits(arrays: Sequence[Tiled], devices: int) -> AbstractMesh:
    """The mesh of prime-sized axes that expresses the most of these arrays' tilings."""
    meshes = (
        auto_mesh({f"factor{index}": size for index, size in enumerate(sizes)})
        for sizes in _prime_factor_orders(devices)
    )
    return min(meshes, key=lambda mesh: sum(mesh_axes(x, mesh).count(None) for x in arrays))


def mesh_axes(array: Tiled, mesh: AbstractMesh) -> list[MeshAxes | None]:
    """For each axis of `array`, the mesh axes that split it; None if the mesh cannot say."""
    sizes = mesh.axis_sizes
    position = np.indices(sizes).reshape(len(sizes), -1)
    neighbours = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]  # of device 0
    splits: list[MeshAxes | None] = []
    for tile in tile_of_each_device(array.tiling, len(array.shape), mesh.size).T:
        steps = tile[neighbours]
        major_first = [axis for axis in np.argsort(-steps) if steps[axis] > 0]
        expected = np.zeros_like(tile)
        for axis in major_first:
            expected = expected * sizes[axis] + position[axis]
        names = tuple(mesh.axis_names[axis] for axis in major_first)
        splits.append(names if np.array_equal(tile, expected) else None)
    return splits


def _prime_factor_orders(number: int) -> Iterator[tuple[int, ...]]:
    if number == 1:
        yield ()
    rest = number
    for prime in range(2, number + 1):
        if rest % prime == 0:
            yield from ((prime, *others) for others in _prime_factor_orders(number // prime))
        while rest % prime == 0:
            rest //= prime
