"""In which form a product reads an operand best, if a copy of that costs little.

That is so if one copy serves many turns of a loop, or if the pass that makes the operand writes it.

The copy is transposed, widened, or padded with zeros. Along K the other operand gets zeros too, so
those meet only each other. Along M or N, the result's padding is cut off.

An operand of full f32 that a loop keeps may also be split into its terms once.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.devices import planning_device
from jaxgemm._base.precision import is_algorithm, is_full_f32
from jaxgemm._product.arrays import RESULT, Labels
from jaxgemm._product.context import Context, Copying
from jaxgemm._product.encoding import TWINS
from jaxgemm._product.product import Product
from jaxgemm._product.steps import Factor
from jaxgemm._route.call import Types, bytes_of
from jaxgemm._route.conversion import Convert, Split
from jaxgemm._route.estimate import joined_time, pass_time
from jaxgemm._route.exactness import must_be_exact
from jaxgemm._route.reasons import Note, Reason, all_of
from jaxgemm._route.route import Route, route

if TYPE_CHECKING:
    from jaxgemm._native import Device

_WORTH_A_COPY = 0.95  # of the time without one, since it holds memory for the whole loop
_LEAST_SAVING = 2  # microseconds, outside a loop
_PRESPLIT_LAUNCHES = 4  # two passes, and two memsets
_ALIGNMENTS = (16, 128)  # in bytes: what the fastest loads need, and a cache line
_LONG_ROW_LINES = 64  # such a row is padded to whole lines, so that its products share one copy


@dataclasses.dataclass(frozen=True)
class Copy:
    """It knows no labels, so two products that want the same one get it."""

    old: jax.ShapeDtypeStruct
    order: tuple[int, ...]  # of the old axes
    new: jax.ShapeDtypeStruct

    def __call__(self, value: jax.Array) -> jax.Array:
        value = lax.transpose(value.reshape(self.old.shape), self.order)
        value = lax.convert_element_type(value, self.new.dtype)
        widths = [(0, new - old, 0) for old, new in zip(value.shape, self.new.shape, strict=True)]
        zero = np.zeros((), self.new.dtype)
        return value if value.shape == self.new.shape else lax.pad(value, zero, widths)

    def labels(self, old: Labels) -> Labels:
        return tuple(old[axis] for axis in self.order)

    def verbs(self) -> list[str]:
        changes = {
            "transposes": list(self.order) != sorted(self.order),
            "widens": self.old.dtype != self.new.dtype,
            "pads": self.old.size != self.new.size,
        }
        return [verb for verb, applies in changes.items() if applies]


class Source(NamedTuple):
    """Of an operand."""

    turns: int = 1  # of loops, that read it unchanged
    is_made: bool = False  # by a pass, for products alone
    is_chain: bool = False  # whether each value of that pass has one use

    @property
    def is_cheap_to_pad(self) -> bool:
        return self.turns > 1 or self.is_made

    @property
    def is_cheap_to_transpose(self) -> bool:
        """XLA moves a transpose up through a pass, and makes one for each use of a value."""
        return self.turns > 1 or self.is_chain


class Preparation(NamedTuple):
    copies: Mapping[str, Copy]
    copying: Copying
    notes: tuple[Reason, ...]


def preparation(
    product: Product, types: Types, sources: Mapping[str, Source], most_bytes: int
) -> Preparation | None:
    """None if no copy pays."""
    card = planning_device(product.options.device).name
    return _preparation(product, tuple(types.items()), tuple(sources.items()), most_bytes, card)


@functools.lru_cache(maxsize=1024)  # every layer of a model asks the same
def _preparation(
    product: Product,
    types: Sequence[tuple[str, Any]],
    sources: Sequence[tuple[str, Source]],
    most_bytes: int,
    card: str,
) -> Preparation | None:
    # With a context, so that XLA's time is that of the program as it was written.
    context = product.context or Context(product.dtype)
    product = dataclasses.replace(product.untimed(), context=context)
    device = planning_device(product.options.device)
    return _Chooser(product, dict(types), dict(sources), most_bytes, device).best()


class Presplitting(NamedTuple):
    role: str
    shape: tuple[int, int, int]  # of the operand, with K in the middle
    size: int  # of its terms, in bytes
    making: float  # in microseconds, for each use


def presplitting(
    product: Product, types: Types, turns: Mapping[str, int], most_bytes: int
) -> Presplitting | None:
    """Of the operand that saves the most, if that pays. Each is read unchanged for its `turns`."""
    if not is_full_f32(product.precision, types["a"].dtype, types["b"].dtype):
        return None
    card = planning_device(product.options.device).name
    return _presplitting(product, tuple(types.items()), tuple(turns.items()), most_bytes, card)


@functools.lru_cache(maxsize=1024)
def _presplitting(
    product: Product,
    operands: Sequence[tuple[str, Any]],
    turns: Sequence[tuple[str, int]],
    most_bytes: int,
    card: str,
) -> Presplitting | None:
    product, types = product.untimed(), dict(operands)
    device = planning_device(product.options.device)
    if (usual := route(product, types, device).call) is None:
        return None
    best, least = None, _WORTH_A_COPY * usual.time
    for role, count in turns:
        call = route(product, types, device, role).call
        if not (call and 0 < call.plan.presplit_bytes <= most_bytes):
            continue
        making = (usual.time - call.time + _PRESPLIT_LAUNCHES * pass_time(0, device)) / count
        if call.time + making < least:
            shape = _around_k(product, role, types[role].shape)
            best = Presplitting(role, shape, call.plan.presplit_bytes, making)
            least = call.time + making
    return best


def _around_k(product: Product, role: str, shape: Sequence[int]) -> tuple[int, int, int]:
    """A plan reads terms only where the contracted axes lie side by side."""
    pairs = zip(product.axes[role], shape, strict=True)
    k = [i for i, (label, size) in enumerate(pairs) if label in product.contracted and size > 1]
    first, end = k[0], k[-1] + 1
    return math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:])


@dataclasses.dataclass(frozen=True)
class _Chooser:
    product: Product
    types: Types
    sources: Mapping[str, Source]
    most_bytes: int
    device: Device

    def best(self) -> Preparation | None:
        found = route(self.product, self.types, self.device)
        if found.call is None or found.work is None:
            return None
        if not (found.rewrites or found.call.plan.workspace_bytes) and found.work.xla.is_aligned:
            return None
        written = found.work.estimate(self.device)
        best, least = None, _WORTH_A_COPY * written.ours
        if not self._is_in_a_loop:
            least -= _LEAST_SAVING
        if least < found.work.xla.least_time(self.device):
            return None
        for copies in self._candidates(found):
            product, types = self._reading(copies)
            if must_be_exact(self.product, self.types) and not must_be_exact(product, types):
                continue  # padded, it would pass for a product that XLA rounds
            if (after := route(product, types, self.device)).call and after.work:
                ours, _, plain = after.work.estimate(self.device)
                cuts = product.result_shape(types) != self.product.result_shape(self.types)
                making = sum(self._time(*each) for each in copies.items())
                making += cuts * self._cutting_time(after.work.xla.result_bytes)
                # What XLA fuses in the plain program does not depend on our copies.
                making += found.work.lost_fusion(self.device) - after.work.lost_fusion(self.device)
                if ours + making < least:
                    notes = (*self._notes(copies), *[Note.CUTS_RESULT()] * cuts)
                    best = Preparation(copies, Copying(making, written.plain - plain), notes)
                    least = ours + making
        return best

    def _candidates(self, found: Route) -> Iterator[dict[str, Copy]]:
        axes, sizes = self.product.axes, self.product.sizes(self.types)
        for casts, a, b in itertools.product(self._casts(found), *map(self._orders, "ab")):
            orders = {role: {"a": a, "b": b}.get(_side(role), axes[role]) for role in axes}
            types = {role: casts.get(_side(role), self.types[role].dtype) for role in axes}
            for padded in self._paddings(orders, types):
                copies = {}
                for role, own in self.types.items():
                    shape = tuple((sizes | padded)[label] for label in orders[role])
                    order = tuple(map(axes[role].index, orders[role]))
                    copy = Copy(own, order, jax.ShapeDtypeStruct(shape, types[role]))
                    if copy.verbs():
                        copies[role] = copy
                lasting = (x for role, x in copies.items() if self.sources[role].turns > 1)
                kept = (bytes_of(x.new) for x in lasting)
                if copies and max(kept, default=0) <= self.most_bytes:
                    yield copies

    def _casts(self, found: Route) -> Iterator[dict[str, np.dtype]]:
        """Only to f32, which is exact, and in which a gradient is then summed over the turns."""
        yield {}
        if is_algorithm(self.product.precision) or not self._is_in_a_loop:
            return
        for rewrite in found.rewrites:
            if isinstance(rewrite, Split):  # tf32 does as much arithmetic, and splits nothing
                yield {"a" if rewrite.role == "b" else "b": dtypes.FLOAT32}
            elif isinstance(rewrite, Convert) and set(rewrite.casts.values()) == {dtypes.FLOAT32}:
                yield dict(rewrite.casts)

    @property
    def _is_in_a_loop(self) -> bool:
        return any(source.turns > 1 for source in self.sources.values())

    def _sources(self, side: str) -> list[Source]:
        return [source for role, source in self.sources.items() if _side(role) == side]

    def _may_pad(self, side: str) -> bool:
        return all(source.is_cheap_to_pad for source in self._sources(side))

    def _may_transpose(self, side: str) -> bool:
        return all(source.is_cheap_to_transpose for source in self._sources(side))

    def _orders(self, side: str) -> list[Labels]:
        """As it lies, K-major, and with K before its free axes. Each group then merges."""
        product, own = self.product, self.product.axes[side]
        if not self._may_transpose(side):
            return [own]
        batch = product.groups()[0]
        free = tuple(x for x in product.result if x in own and x not in batch)
        other = product.axes["b" if side == "a" else "a"]
        both_move = all(map(self._may_transpose, "ab"))
        k = product.contracted if both_move else tuple(x for x in other if x in product.contracted)
        return list(dict.fromkeys([own, (*batch, *free, *k), (*batch, *k, *free)]))

    def _paddings(
        self, orders: Mapping[str, Labels], types: Mapping[str, np.dtype]
    ) -> list[dict[int, int]]:
        """None, and each that aligns the rows of an operand that is cheap to copy."""
        sizes, lengths = self.product.sizes(self.types), dict[tuple[int, int], None]()
        for side in filter(self._may_pad, "ab"):
            steps = [alignment // types[side].itemsize for alignment in _ALIGNMENTS]
            for label in [label for label in orders[side] if sizes[label] > 1][-1:]:
                if sizes[label] % steps[0] and self._can_pad(label):
                    own = steps[1:] if sizes[label] >= _LONG_ROW_LINES * steps[1] else steps
                    lengths |= {(label, -(-sizes[label] // step) * step): None for step in own}
        return [{}, *({label: length} for label, length in lengths)]

    def _can_pad(self, label: int) -> bool:
        """An infinity makes the result's padding NaN, so no derivative may read the result."""
        product = self.product
        if label in product.contracted:
            return True
        is_learned = any(step.role in product.axes for step in product.steps_of(Factor))
        return product.is_linear and not is_learned and label not in product.groups()[0]

    def _reading(self, copies: Mapping[str, Copy]) -> tuple[Product, Types]:
        axes = self.product.axes
        axes |= {role: copy.labels(axes[role]) for role, copy in copies.items()}
        types = {role: copy.new for role, copy in copies.items()}
        return self.product.relabelled(axes), {**self.types, **types}

    def _time(self, role: str, copy: Copy) -> float:
        passes = 1 + ({"transposes", "pads"} <= set(copy.verbs()))  # XLA does not fuse those two
        moved = bytes_of(copy.old) + bytes_of(copy.new)
        turns, is_made, _ = self.sources[role]
        if is_made:
            joined = joined_time(moved, self.device) if "transposes" in copy.verbs() else 0
            return joined + (passes - 1) * pass_time(moved, self.device)
        return passes * pass_time(moved, self.device) / turns

    def _cutting_time(self, result_bytes: float) -> float:
        assert self.product.context is not None
        is_joined = RESULT in self.product.context.beside_passes
        moved = 2 * result_bytes
        return joined_time(moved, self.device) if is_joined else pass_time(moved, self.device)

    def _notes(self, copies: Mapping[str, Copy]) -> Iterator[Reason]:
        for role, copy in copies.items():
            turns, is_made, _ = self.sources[role]
            kind = Note.HOISTS if turns > 1 else Note.JOINS if is_made else Note.MATCHES
            yield kind(all_of(copy.verbs()), role)


def _side(role: str) -> str:
    """`up` lies as `b` does."""
    return TWINS.get(role, role)
