"""An operand as codes, scales and a zero point of the program, and a fusion that reads those."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgemm._accelerate.fold import views
from jaxgemm._accelerate.fold.decodings import Decoding
from jaxgemm._accelerate.fold.fusion import Fusion, View
from jaxgemm._accelerate.fold.strides import Strided
from jaxgemm._accelerate.graph import Atom, Step, add_steps
from jaxgemm._base import dtypes
from jaxgemm._ops.operands import as_one_product
from jaxgemm._ops.quantized import QuantizedOperand
from jaxgemm._product.product import Product
from jaxgemm._product.steps.scale import Scale
from jaxgemm._quant.storage import Storage

LEAST_BLOCK = 16  # codes for each scale: with fewer, there is little left to save

Values = Callable[[Atom], Any]


class Reading(NamedTuple):
    fusion: Fusion
    steps: list[Step]  # that make its scales and zero points


@dataclasses.dataclass(frozen=True)
class Table:
    """An array with one entry for each block of a view."""

    source: Strided
    counts: Mapping[int, int]  # of the blocks, for the labels along which it varies, as it lies

    @classmethod
    def of(cls, source: Strided, view: View) -> Table | None:
        if (axes := source.by_axis(view.shape)) is None:
            return None
        if any(run.stride for runs in axes for run in runs[1:]):
            return None
        pairs = zip(view.labels, axes, strict=True)
        varying = [(runs[0], label) for label, runs in pairs if runs and runs[0].stride]
        varying.sort(key=lambda pair: -pair[0].stride)
        counts = {label: run.size for run, label in varying}
        return cls(source, counts) if _keeps_its_shards(source.atom, counts, view) else None

    def value(self, values: Values, labels: tuple[int, ...]) -> jax.Array:
        """With an axis for each of these labels."""
        array = values(self.source.atom)
        array = functools.reduce(lax.convert_element_type, self.source.casts, array)
        own = list(self.counts)
        order = [own.index(label) for label in labels if label in own]
        array = array.reshape(tuple(self.counts.values())).transpose(order)
        return array.reshape([self.counts.get(label, 1) for label in labels])


def _keeps_its_shards(atom: Atom, counts: Mapping[int, int], view: View) -> bool:
    """Whether it is on every device, or needs no reshape and is split as the view is."""
    spec = atom.aval.sharding.spec
    if spec.reduced or spec.unreduced:
        return False
    if not any(views.mesh_axes(atom)):
        return True
    if views.long_sizes(atom.aval.shape) != tuple(counts.values()):
        return False
    own, theirs = (_splits(x) for x in (View(atom, tuple(counts), (*counts.values(),)), view))
    return own.items() <= theirs.items()


def _splits(view: View) -> dict[int, Any]:
    """By label. Where a view is split, it differs from its value only in axes of 1."""
    entries = views.mesh_axes(view.atom)
    pairs = zip(views.long_axes(view.shape), views.long_axes(view.atom.aval.shape), strict=False)
    return {view.labels[own]: entries[axis] for own, axis in pairs if entries[axis]}


@dataclasses.dataclass(frozen=True)
class Coded:
    codes: View
    dtype: np.dtype  # of the values, as the program has them
    scales: tuple[Table, ...]
    divisors: tuple[Table, ...] = ()
    zero: Table | None = None

    @classmethod
    def of(cls, decoding: Decoding, view: View) -> Coded | None:
        """For a view of the decoded values. None unless its labels describe every part."""
        codes = Table.of(decoding.codes, view)
        if codes is None or math.prod(codes.counts.values()) != math.prod(view.shape):
            return None
        atom, short = decoding.codes.atom, [x for x, size in view.sizes.items() if size == 1]
        labels = (*short, *codes.counts)
        stored = View(atom, labels, tuple(view.sizes[label] for label in labels))
        parts = [*decoding.factors, *filter(None, [decoding.zero])]
        tables = list(filter(None, (Table.of(part, view) for part in parts)))
        if len(tables) < len(parts):
            return None
        zero, count = tables.pop() if decoding.zero else None, len(decoding.scales)
        coded = cls(stored, view.dtype, tuple(tables[:count]), tuple(tables[count:]), zero)
        return coded if coded.has_blocks else None

    def tables(self) -> Iterator[Table]:
        return filter(None, (*self.scales, *self.divisors, self.zero))

    @functools.cached_property
    def counts(self) -> dict[int, int]:
        """Of the blocks, for the labels along which any table varies."""
        return {label: count for table in self.tables() for label, count in table.counts.items()}

    @property
    def has_blocks(self) -> bool:
        """The same in each table, and worth the name."""
        is_alike = all(table.counts.items() <= self.counts.items() for table in self.tables())
        entries = math.prod(self.counts.values())
        return is_alike and LEAST_BLOCK * entries <= math.prod(self.codes.shape)

    @property
    def has_groups(self) -> bool:
        """XLA's own products apply a scale as they read only if that is a mere broadcast."""
        return any(count != self.codes.sizes[label] for label, count in self.counts.items())

    def scale(self, values: Values) -> jax.Array:
        """All its factors in one. Several are joined in f32, which adds no rounding to speak of."""
        labels = self.codes.labels
        if len(self.scales) == 1 and not self.divisors:
            return self.scales[0].value(values, labels)
        scales, divisors = (
            [table.value(values, labels).astype(dtypes.FLOAT32) for table in tables]
            for tables in (self.scales, self.divisors)
        )
        scale = functools.reduce(jnp.multiply, scales) if scales else 1 / divisors.pop()
        return functools.reduce(jnp.divide, divisors, scale)

    def operand(self, values: Values, other: np.dtype) -> QuantizedOperand:
        """Against an operand of that type. Its codes are only a type."""
        view = self.codes
        shape = [self.counts.get(label, 1) for label in view.labels]
        block = tuple(
            size // self.counts[label] if label in self.counts else None
            for label, size in view.sizes.items()
        )
        scale = jnp.broadcast_to(self.scale(values), shape)
        zero = jnp.broadcast_to(self._zero(self.zero, values), shape) if self.zero else None
        stored = Storage.as_given(_type_of(view), scale, zero, block, self.dtype)
        is_rounded, is_wide = (self.dtype.itemsize < other.itemsize, self.dtype == dtypes.FLOAT32)
        return QuantizedOperand(stored, is_rounded, is_wide)

    def _zero(self, table: Table, values: Values) -> jax.Array:
        """In a byte where that is known to hold it, which the kernels subtract fastest."""
        zero, code_type = table.value(values, self.codes.labels), self.codes.dtype
        if zero.dtype in dtypes.PACKED_TYPES:
            return zero.astype(dtypes.byte_type(zero.dtype))
        number = getattr(table.source.atom, "val", None)
        if number is None or table.source.casts or not dtypes.is_integer(code_type):
            return zero
        limits, number = jnp.iinfo(code_type), float(np.asarray(number, zero.dtype))
        is_code = number.is_integer() and limits.min <= number <= limits.max
        return zero.astype(dtypes.byte_type(code_type)) if is_code else zero


def _type_of(view: View) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(view.shape, view.dtype)


def encoded(step: Step, fusion: Fusion, coded: Mapping[str, Coded]) -> Reading | None:
    """With the operands of these roles quantized. None if no one product takes them."""
    fusion = fusion.with_operands(**{role: x.codes for role, x in coded.items()})
    found = []

    def decoders(values: Values) -> dict[str, jax.Array]:
        operands: dict[str, Any] = {role: _type_of(view) for role, view in fusion.operands.items()}
        for role, own in coded.items():
            other = fusion.operands["b" if role == "a" else "a"]
            operands[role] = own.operand(values, other.dtype)
        if (apart := as_one_product(fusion.labelled_product(), operands)) is None:
            return {}
        found.append(apart[0])
        return {role: leaf for role, leaf in apart[1].items() if role not in fusion.operands}

    atoms, steps = _made_from_tables(step, decoders, coded)
    if not found:
        return None
    # The product has numbered its labels anew.
    product, number = found[0], {label: i for i, label in enumerate(fusion.result.labels)}
    given = {**fusion.operands, **{role: View.of(atom, ()) for role, atom in atoms.items()}}
    operands = {x: dataclasses.replace(view, labels=product.axes[x]) for x, view in given.items()}
    result, *saved = (
        dataclasses.replace(view, labels=tuple(map(number.__getitem__, view.labels)))
        for view in (fusion.result, *fusion.saved)
    )
    changes = {"operands": operands, "result": result, "saved": tuple(saved)}
    return Reading(fusion.replace(product=product, **changes), steps)


def scaling_the_sum(step: Step, fusion: Fusion, role: str, coded: Coded) -> Reading | None:
    """With raw codes, and their scale as a step, which rounds no weight. None if it cannot wait."""
    product, sizes = fusion.product, coded.codes.sizes
    other = fusion.operands["b" if role == "a" else "a"].labels
    can_wait = all(x in fusion.result.labels and sizes[x] == n for x, n in coded.counts.items())
    has_room = product.branch_count == 1 and not (product.steps_of(Scale) or product.names)
    if coded.zero or type(product) is not Product or not (can_wait and has_room):
        return None
    shape = [size if x in coded.counts or x not in other else 1 for x, size in sizes.items()]
    atoms, steps = _made_from_tables(
        step, lambda values: {role: jnp.broadcast_to(coded.scale(values), shape)}, {role: coded}
    )
    kept = {label: size for label, size in zip(sizes, shape, strict=True) if size != 1}
    scale = View(atoms[role], tuple(kept), tuple(kept.values()))
    longer = fusion.then(Scale(keeps_sum_as=dtypes.FLOAT32), d_scale=scale)
    return Reading(longer.with_operands(**{role: coded.codes}), steps)


def _made_from_tables(
    step: Step, make: Callable[[Values], dict[str, jax.Array]], coded: Mapping[str, Coded]
) -> tuple[dict[str, Atom], list[Step]]:
    """The variables for its results, and the steps that make them."""
    atoms = {id(x.source.atom): x.source.atom for own in coded.values() for x in own.tables()}

    def flat(*arrays: jax.Array) -> dict[str, jax.Array]:
        values = dict(zip(atoms, arrays, strict=True))
        return make(lambda atom: values[id(atom)])

    with step.eqn.ctx.manager:
        closed, results = jax.make_jaxpr(flat, return_shape=True)(*(x.aval for x in atoms.values()))
    steps: list[Step] = []
    assert not closed.consts
    outputs = add_steps(closed, list(atoms.values()), steps, {}, step.eqn.source_info)
    return jax.tree.unflatten(jax.tree.structure(results), outputs), steps
