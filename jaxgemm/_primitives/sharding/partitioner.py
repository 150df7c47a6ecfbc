"""What XLA calls, while it compiles, to split a product over Auto mesh axes.

The callbacks hold no state: all that they need is in the call's `Job`. So a program is the same in
every process, as JAX's compilation cache and `jax.export` need it to be.

Inside a partly manual `shard_map`, a callback sees one manual group, whose devices XLA numbers
afresh for each operation, while collectives need the true numbers. So there the product gets an
extra operand, the compass: a tiny array split over every other mesh axis in order, whose tiling
shows how XLA has numbered them. Nothing reads its values.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh

from jaxgemm._base import compat
from jaxgemm._base.meshes import without_mesh
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.sharding import serial
from jaxgemm._primitives.sharding.handover import Handover, Outside
from jaxgemm._primitives.sharding.placement import (
    MeshAxes,
    Placement,
    inferred_splits,
    place_arrays,
)
from jaxgemm._primitives.sharding.tilings import Tiled, auto_mesh, mesh_axes, mesh_that_fits
from jaxgemm._product.arrays import Labels
from jaxgemm._product.product import Product

TARGET = "jaxgemm_partitioned"


@dataclasses.dataclass(frozen=True)
class Job:
    """All that decides what a call of `TARGET` becomes, beside its arrays' types and tilings."""

    product: Product
    platform: str
    devices: int  # that XLA may split over: all of them, or one manual group
    enables_x64: bool
    # Inside a partly manual `shard_map`: the size of each mesh axis, and whether it is Manual.
    partly_manual: tuple[tuple[int, bool], ...] = ()

    def as_config(self) -> str:
        """The cache's key is made before XLA calls back, so it must also tell whose code will."""
        job = dataclasses.replace(self, product=dataclasses.replace(self.product, notes=()))
        return f"{_build()} {serial.dumps(job)}"

    @staticmethod
    def from_config(config: bytes) -> Job:
        try:
            return serial.loads(config.partition(b" ")[2])
        except ValueError as error:
            raise ValueError(
                f"This version of jaxgemm cannot read a product of the program ({error}). Export "
                "the program again, or run it with the version that exported it."
            ) from error


@functools.cache
def _build() -> str:
    """A digest of this installation, since its version number is the same between releases."""
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    for path in sorted(package.glob("*.so")):  # too large to read, and its handlers plan again
        digest.update(str(path.stat().st_size).encode())
    return digest.hexdigest()[:16]


def flags(product: Product, is_chosen: bool = True) -> list[Any]:
    """The results after the product's own: one if it has halves or a step's array, else none."""
    return [np.bool_(is_chosen)] if product.halves or product.step_arrays else []


def _splits_halves(product: Product, weight: Tiled, result: Tiled) -> bool:
    if product.halves is None:
        return False
    label = product.halves.label
    ends = (weight, product.axes["b"].index(label)), (result, label)
    return any(array.shard_type().shape[axis] != array.shape[axis] for array, axis in ends)


def _result_specs(product: Product, specs: Sequence[jax.P]) -> list[jax.P]:
    return [*specs, *(jax.P() for _ in flags(product))]


def _partition(
    shapes: Sequence[Any], tilings: Sequence[Any], result: Any, result_tiling: Any, config: bytes
) -> tuple[bytes, list[Any], Any]:
    """Each device's program, and the tilings that this takes and gives."""
    job, arrays = Job.from_config(config), list(map(Tiled, shapes, tilings))
    product, count = job.product, len(job.product.labels)
    results = [Tiled(*x) for x in compat.each_result(result, result_tiling)][: len(product.results)]
    first = results[0]
    group = mesh_that_fits([*arrays, first], job.devices)
    whole = _whole_mesh(job.partly_manual, arrays[count], group) if job.partly_manual else group
    has_mesh = whole is not None
    placement = _placement(product, arrays[:count], first, group, has_mesh)

    def outside(array: Tiled) -> Outside:
        return array.shape, [axes if axes and has_mesh else () for axes in mesh_axes(array, group)]

    handover = Handover.of(placement, [*map(outside, arrays[:count])], [*map(outside, results)])
    pairs = zip(arrays[:count], handover.operand_specs(), strict=True)
    placed = [*(array.split(group, spec) for array, spec in pairs), *arrays[count:]]
    is_chosen = not _splits_halves(product, product.named(arrays[:count])["b"], first)

    def on_each_device(*shards: jax.Array) -> Arrays:
        return *handover.multiply(*shards[:count]), *flags(product, is_chosen)

    # Whatever is set where the program is compiled must not change it.
    with without_mesh(), jax.enable_x64(job.enables_x64), jax.default_matmul_precision(None):
        types = [array.shard_type() for array in placed]
        program = compat.lowered_for_shards(on_each_device, types, whole or group, job.platform)
    specs = _result_specs(product, handover.result_specs())
    return program, [x.tiling for x in placed], compat.tiling_of_results(result, group, specs)


def _placement(
    product: Product, arrays: Sequence[Tiled], result: Tiled, group: AbstractMesh, has_mesh: bool
) -> Placement:
    def splits(array: Tiled, labels: Labels) -> dict[int, MeshAxes]:
        # What cannot be read is gathered, and so is what needs a mesh if there is none.
        needs_mesh = (*product.reduced, *product.positional)
        return {
            label: (axes or ()) if has_mesh or label not in needs_mesh else ()
            for label, axes in zip(labels, mesh_axes(array, group), strict=True)
        }

    operands = product.named(arrays)
    return place_arrays(
        product,
        operands,
        group.shape,
        a=splits(operands["a"], product.axes["a"]),
        b=splits(operands["b"], product.axes["b"]),
        result=splits(result, product.result),
    )


def _whole_mesh(
    user_axes: Sequence[tuple[int, bool]], compass: Tiled, group: AbstractMesh
) -> AbstractMesh | None:
    """All devices in their true order, with the group's axes in place of the user's Auto ones."""
    factors = iter(mesh_axes(compass, group))
    sizes: dict[Any, int] = {}
    for index, (size, is_manual) in enumerate(user_axes):
        if is_manual:
            sizes[f"manual{index}"] = size
        else:
            sizes |= {factor: group.shape[factor] for factor in next(factors) or ()}
    return auto_mesh(sizes) if set(group.axis_names) <= set(sizes) else None


def _infer_for_gspmd(
    shapes: Sequence[Any], tilings: Sequence[Any], result: Any, config: bytes
) -> Any:
    """With Shardy turned off, XLA asks for the results' tiling."""
    try:
        job = Job.from_config(config)
    except ValueError:  # which would abort the process here, and which `_partition` reports
        return None
    product, (a, b, *_) = job.product, map(Tiled, shapes, tilings)
    mesh = mesh_that_fits([a, b], job.devices)
    labels, axes = product.axes["a"] + product.axes["b"], mesh_axes(a, mesh) + mesh_axes(b, mesh)
    splits = inferred_splits(product.result, zip(labels, axes, strict=True))
    specs = [jax.P(*(splits[x] or None for x in each.labels)) for each in product.results]
    return compat.tiling_of_results(result, mesh, _result_specs(product, specs))


@functools.cache
def register() -> None:
    compat.register_partitioner(TARGET, _partition, _infer_for_gspmd)


# At once, for a process that only runs an exported program. Lowering reports any failure.
with contextlib.suppress(compat.JaxHasChanged):
    register()
