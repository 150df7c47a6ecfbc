"""What happens to a weight on its way to a product, to be tried on arrays that have no values.

Each move does what `accelerate` would, and raises StaysDense where that would dequantize. Moves
compare by value, so the layers of a model share their trials.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Var
from jax.sharding import AbstractMesh, AxisType

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.graph import Step
from jaxgemm._base.meshes import partitions, shard_count
from jaxgemm._quant import sharding
from jaxgemm._quant.array import QuantizedArray

Move = Callable[[QuantizedArray], Any]


@dataclasses.dataclass(frozen=True)
class Rearranged:
    """By one of `packed.RULES`."""

    text: str
    step: Step = dataclasses.field(compare=False)

    @classmethod
    def by(cls, step: Step) -> "Rearranged":
        inputs, outputs = (
            [Var(ShapedArray(atom.aval.shape, atom.aval.dtype)) for atom in atoms]
            for atoms in (step.inputs, step.outputs)
        )
        text = f"{step.name} {step.params} {[var.aval for var in inputs]}"
        return cls(text, Step(step.eqn, inputs, outputs))

    def __call__(self, array: QuantizedArray) -> list[Any]:
        indices = [jnp.zeros(var.aval.shape, var.aval.dtype) for var in self.step.inputs[1:]]
        return packed.apply(self.step, [array, *indices])


@dataclasses.dataclass(frozen=True)
class Output:
    """One of the results of the move before it."""

    index: int

    def __call__(self, arrays: Any) -> Any:
        return arrays[self.index]


@dataclasses.dataclass(frozen=True)
class Layer:
    """What `scan` gives its body."""

    def __call__(self, array: QuantizedArray) -> QuantizedArray:
        if why := packed.why_unscannable(array):
            raise packed.StaysDense(why)
        return jax.tree.map(lambda leaf: leaf[0], array)


@dataclasses.dataclass(frozen=True)
class Stacked:
    """What `scan` makes of its body's results."""

    length: int

    def __call__(self, array: QuantizedArray) -> QuantizedArray:
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (self.length, *leaf.shape)), array)


@dataclasses.dataclass(frozen=True)
class Sharded:
    """Into this many pieces along each axis. Under `shard_map`, one of them is left."""

    counts: tuple[int, ...]
    is_manual: bool = False

    @classmethod
    def over(cls, mesh: Any, spec: jax.P, rank: int, is_manual: bool = False) -> "Sharded":
        return cls(tuple(shard_count(mesh, entry) for entry in partitions(spec, rank)), is_manual)

    def __call__(self, array: QuantizedArray) -> QuantizedArray:
        names = tuple(map(str, range(array.ndim)))
        mesh = AbstractMesh(self.counts, names, (AxisType.Auto,) * array.ndim)
        if not self.is_manual:
            storage = sharding.with_blocks_for(array._storage(), mesh, jax.P(*names))
            return QuantizedArray._from_storage(storage)
        try:
            storage, _ = sharding.for_shard_map(array._storage(), mesh, jax.P(*names))
        except ValueError as error:
            raise packed.StaysDense(str(error)) from None
        pieces = (slice(n // count) for n, count in zip(array.shape, self.counts, strict=True))
        return QuantizedArray._from_storage(storage)[tuple(pieces)]


@dataclasses.dataclass(frozen=True)
class Joined:
    """With the other devices' shards along an axis, which is new unless they are tiled."""

    axis: int
    count: int
    is_tiled: bool = True

    def __call__(self, array: QuantizedArray) -> QuantizedArray:
        def gather(leaf: jax.Array, axis: int) -> jax.Array:
            return jnp.repeat(leaf, self.count, axis)

        shard = array if self.is_tiled else array[(*[slice(None)] * self.axis, None)]
        try:
            storage = sharding.all_gathered(shard._storage(), self.axis, frozenset(), gather)
        except ValueError as error:
            raise packed.StaysDense(str(error)) from None
        return QuantizedArray._from_storage(storage)
