"""Chooses a weight's blocks, by trying each on the moves between it and its products.

The choice depends on shapes alone, and on no device, so that a saved model fits its template
everywhere.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._accelerate.packed import StaysDense
from jaxgemm._accelerate.weights.moves import Layer, Move, Sharded
from jaxgemm._accelerate.weights.uses import Read
from jaxgemm._base.dtypes import FLOAT32, INT8
from jaxgemm._base.meshes import without_mesh
from jaxgemm._base.tracing import Shape
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.blocks import Block, scale_shape
from jaxgemm._quant.packing import RUN
from jaxgemm._quant.reshaping import SMALLEST_REFINED_BLOCK as GRANULE
from jaxgemm._quant.storage import Storage

Axes = tuple[int, ...]

_LARGEST_SUBSTITUTE = 288  # for a group that fits no weight: four heads of 72


class Grouping(NamedTuple):
    """For `quantize(w.transpose(order), block=block)`, which is then transposed back."""

    order: Axes
    block: Block

    @property
    def inverse(self) -> Axes:
        return tuple(np.argsort(self.order).tolist())

    def blank(self, shape: Shape, code_type: np.dtype) -> QuantizedArray:
        stored = tuple(shape[axis] for axis in self.order)
        scale = jnp.zeros(scale_shape(stored, self.block), FLOAT32)
        array = QuantizedArray(jnp.zeros(stored, code_type), scale, block=self.block)
        return array.transpose(self.inverse)


@functools.lru_cache(maxsize=256)  # every layer of a model asks the same
def grouping_for(
    shape: Shape, code_type: np.dtype, group: int | None, reads: tuple[Read, ...]
) -> Grouping | str:
    """One along the sum of the first product that allows any, or why there is none."""
    why = ""
    for read in (read for read in reads if read.summed):
        try:
            axes, depth = _summed_axes(shape, read)
        except StaysDense as error:
            return str(error)
        for sizes, order in itertools.product(
            _block_sizes([shape[axis] for axis in axes], depth, group), _orders(len(shape), axes)
        ):
            by_axis = dict(zip(axes, sizes, strict=True))
            grouping = Grouping(order, tuple(by_axis.get(axis, 1) for axis in order))
            blank = _abstractly(functools.partial(grouping.blank, shape, code_type))
            if not (fault := why_dequantized(blank, reads, along=read)):
                return grouping
            why = why or fault
    return why


def why_dequantized(array: QuantizedArray, reads: Sequence[Read], along: Read | None = None) -> str:
    """Empty if kernels read it for every product, and its blocks lie `along` that one's sum."""
    for read in reads:
        try:
            operand = _moved(array, read.moves)
        except StaysDense as error:
            return str(error)
        if read.summed and not _is_readable(operand._storage(), read, read == along):
            return (
                f"a product would get it in blocks of {operand.block} over {operand.shape}, where "
                f"the kernels need the summed axes to merge into one, in multiples of {GRANULE}"
            )
    return ""


def sizes_on_the_way(array: QuantizedArray, reads: Sequence[Read]) -> frozenset[int]:
    """Of the array, and of each part of it that stays packed on its way to a product."""
    sizes = {array.size}
    for read in reads:
        part: Any = array
        with contextlib.suppress(StaysDense):
            for move in read.moves:
                part = _moved(part, [move])
                sizes.add(getattr(part, "size", array.size))
    return frozenset(sizes)


def _abstractly(fn: Any, *args: Any) -> Any:
    with without_mesh():
        return jax.eval_shape(fn, *args)


def _moved(array: QuantizedArray, moves: Sequence[Move]) -> Any:
    if not moves:
        return array
    return _abstractly(lambda x: functools.reduce(lambda y, move: move(y), moves, x), array)


def _summed_axes(shape: Shape, read: Read) -> tuple[Axes, int]:
    """The fewest of the weight's axes which, with one scale, give each sum one. And its length."""
    moves: list[Any] = [(lambda x: x[0]) if move == Layer() else move for move in read.moves]
    moves = [x for x in moves if not isinstance(x, Sharded) or x.is_manual]
    why, natural = "no blocks follow its product's sum", tuple(range(len(shape)))
    for count in range(1, len(shape) + 1):
        for axes in itertools.combinations(natural[::-1], count):
            probe = Grouping(natural, tuple(None if axis in axes else 1 for axis in natural))
            try:
                operand = _moved(_abstractly(functools.partial(probe.blank, shape, INT8)), moves)
            except StaysDense as error:
                why = str(error)
                continue
            if all(operand.scale.shape[axis] == 1 for axis in read.summed):
                return axes[::-1], math.prod(operand.shape[axis] for axis in read.summed)
    raise StaysDense(why)


def _block_sizes(lengths: Sequence[int], depth: int, group: int | None) -> list[Block]:
    """Along the summed axes: runs of neighbours, the nearest to `group` first, and finer first."""
    total = math.prod(lengths)
    counts = [total, depth]  # the second, where an axis holds several matrices end to end
    if group is not None:
        largest = max(group, _LARGEST_SUBSTITUTE)
        counts = [*range(group, 0, -GRANULE), *range(group + GRANULE, largest + 1, GRANULE)]
        short = [x for x in (total, depth) if x <= largest]
        counts = [x for x in short if x < group] + counts + short
    found: list[Block] = []
    for count in counts:
        if count == total and count != group:
            found.append((None,) * len(lengths))
        for axis, length in enumerate(lengths):
            size, rest = divmod(count, math.prod(lengths[axis + 1 :]))
            if not rest and size <= length and (size > 1 or axis < len(lengths) - 1):
                found.append((1,) * axis + (size,) + (None,) * (len(lengths) - axis - 1))
    return list(dict.fromkeys(found))


def _orders(rank: int, summed: Axes) -> list[Axes]:
    """As it is. Then with the summed axes together, behind any axis that may be a stack's."""

    def rearranged(others: list[int]) -> Iterator[Axes]:
        for first in others:
            rest = [first, *(axis for axis in others if axis != first)]
            yield from ((*rest[:at], *summed, *rest[at:]) for at in range(len(rest)))

    others = [axis for axis in range(rank) if axis not in summed]
    return list(dict.fromkeys([tuple(range(rank)), *rearranged(others)]))


def _is_readable(storage: Storage, read: Read, needs_groups_along_sum: bool) -> bool:
    """The rules of docs/quantization.md#products, over the stored axes that are longer than 1."""
    axes = [axis for axis, length in enumerate(storage.shape) if length != 1]
    summed, batch = (
        [axis for axis in axes if storage.axes.index(axis) in given]
        for given in (read.summed, read.batch)
    )
    blocked = [axis for axis in axes if storage.block[axis] != 1]
    if axes[: len(batch)] != batch or axes[axes.index(summed[0]) :][: len(summed)] != summed:
        return False
    if set(blocked) <= set(summed):
        is_packed_along_k = storage.packed_axis in (None, summed[-1])
        return is_packed_along_k and _merges_into_groups(storage, summed)
    free = [axis for axis in axes if axis not in (*summed, *batch)]
    is_across = set(blocked) <= set(free) and _merges_into_groups(storage, free)
    return is_across and not needs_groups_along_sum


def _merges_into_groups(storage: Storage, axes: Sequence[int]) -> bool:
    """Whether these, as one axis, have blocks of a size that the kernels take."""
    if len(axes) > 1 and storage.packed_axis == axes[-1] and storage.shape[axes[-1]] % RUN:
        return False
    outer, inner = list(axes), 1
    while outer and storage.scale.shape[outer[-1]] == 1:
        inner *= storage.shape[outer.pop()]
    if not outer:
        return True
    *outer, cut = outer
    size = storage.block[cut] or 1
    is_even = not outer or storage.shape[cut] % size == 0
    return is_even and size * inner % GRANULE == 0 and all(storage.block[x] == 1 for x in outer)
