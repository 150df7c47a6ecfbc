"""Folds a ragged product with any labels into the form that the handler takes.

The stack is read as it lies: its last axes are each layer's matrix, and the rest count layers.
Every other axis counts segments of rows, so only the ragged arrays are broadcast or transposed.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgemm._base.tracing import Arrays
from jaxgemm._kinds.ragged.groups import RowOrder
from jaxgemm._kinds.ragged.product import OFFSET, SIZES, RaggedProduct
from jaxgemm._product.arrays import RESULT, Labels, transposed
from jaxgemm._product.encoding import DECODERS
from jaxgemm._product.product import Product, Shape
from jaxgemm._quant import blocks
from jaxgemm._route.reasons import Note, Reason, all_of

Runs = tuple[Labels, ...]  # for each axis of a folded array, the labels that merge into it
_ABSENT = (-1, -2)  # labels for the axes of a matrix that no label makes up


@dataclasses.dataclass(frozen=True)
class Grouped:
    """One `layer` product for each group, in the "rows" or the "depth" form of _native.pyi."""

    layer: Product  # dense, with two axes on each array
    ragged: str
    stacked: tuple[str, ...]  # the operands that have an axis of layers before those
    groups: int

    def result_shape(self, operands: Mapping[str, Any]) -> Shape:
        layers = {role: self.layer_type(role, operands[role]) for role in ("a", "b")}
        matrix = self.layer.result_shape(layers)
        return (
            (operands[SIZES].shape[0] * self.groups, *matrix) if self.ragged == "depth" else matrix
        )

    def layer_type(self, role: str, operand: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(operand.shape[role in self.stacked :], operand.dtype)


Multiply = Callable[[Grouped, Mapping[str, jax.Array]], Arrays]


@dataclasses.dataclass(frozen=True)
class Fold:
    product: RaggedProduct
    sizes: Mapping[int, int]

    @cached_property
    def _sides(self) -> tuple[str, str]:
        """The two ragged arrays, an operand first."""
        first, second = (role for role in self.product.arrays if role != self.product.stack)
        return first, second

    def _side_of(self, label: int) -> str | None:
        """The ragged array that has this label of the stack, if only one does."""
        sides = [side for side in self._sides if label in self.product.arrays[side]]
        return sides[0] if len(sides) == 1 else None

    @cached_property
    def _matrix_in_place(self) -> dict[str, Labels] | None:
        """By side, the runs of labels in which the stack ends; None if they are not a matrix."""
        labels = self.product.arrays[self.product.stack]
        runs: list[tuple[str | None, Labels]]
        if self.product.encoding:  # whose blocks and packing allow no merging
            runs = [(self._side_of(label), (label,)) for label in labels[-2:]]
            needed = set(self._sides)
        else:
            runs = [(side, tuple(run)) for side, run in itertools.groupby(labels, self._side_of)]
            needed = {side for side, _ in runs if side}
        matrix = {side: run for side, run in runs[len(runs) - len(needed) :] if side}
        return matrix if set(matrix) == needed else None

    @property
    def reads_in_place(self) -> bool:
        return self._matrix_in_place is not None

    @cached_property
    def _matrix(self) -> dict[str, Labels]:
        """By side, in the order of their axes in a layer."""
        labels = self.product.arrays[self.product.stack]
        every = {x: tuple(y for y in labels if self._side_of(y) == x) for x in self._sides}
        matrix = self._matrix_in_place or {}
        return matrix | {side: run for side, run in every.items() if side not in matrix}

    def _outside_matrix(self, labels: Sequence[int]) -> Labels:
        inside = {self.product.row, *itertools.chain(*self._matrix.values())}
        return tuple(label for label in dict.fromkeys(labels) if label not in inside)

    @cached_property
    def layers(self) -> Labels:
        return self._outside_matrix(self.product.arrays[self.product.stack])

    @cached_property
    def segments(self) -> Labels:
        ragged = itertools.chain(*(self.product.arrays[side] for side in self._sides))
        labels = self._outside_matrix([*self.layers, *ragged])
        return tuple(label for label in labels if label != self.product.group)

    @property
    def rows(self) -> Labels:
        return (*self.segments, self.product.row)

    def count(self, labels: Labels) -> int:
        return math.prod(self.sizes[label] for label in labels)

    def _significant(self, labels: Labels) -> Labels:
        return tuple(label for label in labels if self.sizes[label] != 1)

    @property
    def sorts_rows(self) -> bool:
        """Whether the segments neither have layers of their own in order, nor read one stack."""
        group, layers = (self.product.group,), self._significant(self.layers)
        is_shared = layers == self._significant(group) and self.product.stack != RESULT
        return not is_shared and layers != self._significant((*self.segments, *group))

    @property
    def summed_segments(self) -> Labels:
        """Those that a ragged result lacks."""
        if self.product.stack == RESULT:
            return ()
        return self._significant(tuple(x for x in self.segments if x not in self.product.result))

    def _runs(self, role: str) -> Runs:
        """Of `a`, `b` or the result."""
        if role == self.product.stack:
            return (self.layers, *self._matrix.values())
        return (self.rows, self._matrix[role])

    def _partial_runs(self, role: str) -> Runs:
        """Of a decoder or a step's operand: those of its codes or the result where it varies."""
        owner = RESULT
        if role in DECODERS and (encoding := self.product.encoding):
            owner = next(x for x in encoding.roles if role in encoding.decoders(x))
        return tuple(x for x in self._runs(owner) if not set(x).isdisjoint(self.product.axes[role]))

    @cached_property
    def _folded_roles(self) -> dict[str, str]:
        """For each role of the layer product, the one that it comes from."""
        stack = self.product.stack
        a, b = self._matrix if stack == RESULT else (self._sides[0], stack)
        others = (x for x in self.product.axes if x not in ("a", "b", SIZES, OFFSET))
        return {"a": a, "b": b, **{role: role for role in others}}

    @property
    def takes_steps(self) -> bool:
        """Whether the call writes whole sums, and has one value of each scalar for them all."""
        product = self.product
        scalars = set(product.step_roles) - set(product.step_arrays)
        return not (self.summed_segments or any(product.axes[role] for role in scalars))

    def grouped(self, operands: Mapping[str, Any]) -> Grouped:
        product = self.product
        assert self.takes_steps or not product.steps
        name = {self.rows: product.row} | {run: run[0] for run in self._matrix.values() if run}
        sides = {x: name.get(self._matrix[x], y) for x, y in zip(self._sides, _ABSENT, strict=True)}

        def labels(role: str) -> Labels:
            if role not in product.arrays:
                return tuple(name[run] for run in self._partial_runs(role) if run != self.layers)
            if role == product.stack:
                return tuple(sides[side] for side in self._matrix)
            return (product.row, sides[role])

        encoding = product.encoding
        if encoding:
            kept = tuple(x for x in encoding.blocks if x[0] in sides.values())
            encoding = dataclasses.replace(encoding, blocks=kept)
        dtype = product.summed(operands).dtype if self.summed_segments else product.dtype
        fields = {"precision": product.precision, "options": product.options, "encoding": encoding}
        axes = {new: labels(old) for new, old in self._folded_roles.items()}
        scales = [x for x in axes if x in DECODERS and self.layers in self._partial_runs(x)]
        return Grouped(
            Product.labelled(axes, labels(RESULT), dtype=dtype, steps=product.steps, **fields),
            ragged="depth" if product.stack == RESULT else "rows",
            stacked=() if product.stack == RESULT else ("b", *scales),
            groups=self.count(self.layers) if self.sorts_rows else product.group_count,
        )

    def folded(self, operands: Mapping[str, jax.Array]) -> tuple[dict[str, Any], RowOrder | None]:
        """The operands of `grouped`, and the order into which their rows were sorted, if any."""
        product, folded, by_row = self.product, {}, []
        for new, old in self._folded_roles.items():
            runs = self._runs(old) if old in product.arrays else self._partial_runs(old)
            value = self._unblocked(old, operands[old]) if old in DECODERS else operands[old]
            folded[new] = self._merged(value, product.axes[old], runs)
            by_row += [new] * (self.rows in runs)
        sizes_runs = (self.segments, product.axes[SIZES][-1:])
        folded[SIZES] = self._merged(operands[SIZES], product.axes[SIZES], sizes_runs)
        if OFFSET in operands:
            folded[OFFSET] = self._merged(operands[OFFSET], product.axes[OFFSET], (self.segments,))
        if not self.sorts_rows:
            return folded, None
        count, shape = self.count(self.layers), [self.sizes[label] for label in self.layers]
        layers = lax.iota(np.int32, count).reshape(shape)
        layers = self._merged(layers, self.layers, (self.segments, (product.group,)))
        offset, rows = folded.pop(OFFSET, None), self.sizes[product.row]
        order = RowOrder.by_layer(folded[SIZES], offset, rows, layers, count)
        folded |= {role: order.sort(folded[role]) for role in by_row}
        return {**folded, SIZES: order.sizes[None]}, order

    def _unblocked(self, role: str, decoder: jax.Array) -> jax.Array:
        """With an entry for each index along the labels that merge."""
        encoding, labels = self.product.encoding, self.product.axes[role]
        assert encoding is not None
        shape = tuple(self.sizes[label] for label in labels)
        merged = (*self.layers, *self.rows)
        block = tuple(encoding.block(x) if x in merged else None for x in labels)
        lengths = [x if y else z for x, y, z in zip(shape, block, decoder.shape, strict=True)]
        return jnp.broadcast_to(blocks.spread(decoder, shape, block), lengths)

    def _merged(self, value: jax.Array, labels: Labels, runs: Runs) -> jax.Array:
        """With one axis for each run, and broadcast along the labels that it lacks."""
        order = tuple(itertools.chain(*runs))
        own = {**self.sizes, **dict(zip(labels, value.shape, strict=True))}
        present = tuple(label for label in order if label in labels)
        value = transposed(value, labels, present)
        value = lax.broadcast_in_dim(value, [own[x] for x in order], [*map(order.index, present)])
        return value.reshape([math.prod(own[label] for label in run) for run in runs])

    def multiply(self, operands: Mapping[str, jax.Array], multiply: Multiply) -> Arrays:
        folded, order = self.folded(operands)
        return tuple(self._unfolded(x, order) for x in multiply(self.grouped(operands), folded))

    def _unfolded(self, total: jax.Array, order: RowOrder | None) -> jax.Array:
        if order is not None and self.product.stack != RESULT:
            total = order.unsort(total)
        labels, result = tuple(itertools.chain(*self._runs(RESULT))), self.product.result
        total = total.reshape([self.sizes[label] for label in labels])
        extra = [axis for axis, label in enumerate(labels) if label not in result]
        total = (lax.reduce_sum if self.summed_segments else lax.squeeze)(total, extra)
        total = transposed(total, tuple(label for label in labels if label in result), result)
        return lax.convert_element_type(total, self.product.dtype)

    def moves(self) -> list[Reason]:
        """For `explain`: the copies that XLA makes."""
        product, clauses = self.product, []
        for role, labels in product.arrays.items():
            name, wanted = all_of([role]), sum(self._runs(role), ())
            if role != RESULT and not set(self._significant(wanted)) <= set(labels):
                clauses.append(Note.RAGGED_REPEATS(name))
            elif self._significant(labels) != self._significant(
                tuple(label for label in wanted if label in labels)
            ):
                clauses.append(Note.RAGGED_TRANSPOSES(name))
        if self.sorts_rows:
            clauses.append(Note.RAGGED_SORTS())
        if self.summed_segments:
            clauses.append(Note.RAGGED_SUMS())
        return clauses
