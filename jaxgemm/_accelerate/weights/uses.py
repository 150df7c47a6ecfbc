"""Follows a jaxpr's inputs, through all that leaves a weight packed, to their uses."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Jaxpr, Literal
from jax.sharding import NamedSharding

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.depth import with_spare_frames
from jaxgemm._accelerate.graph import Graph, Step, is_product
from jaxgemm._accelerate.weights.moves import (
    Joined,
    Layer,
    Move,
    Output,
    Rearranged,
    Sharded,
    Stacked,
)
from jaxgemm._base import compat
from jaxgemm._explain.bodies import REMAT3, bodies_of, kind_of_call
from jaxgemm._explain.sites import Written
from jaxgemm._explain.walk import JAX_PRODUCTS

MOST_ROUTER_COLUMNS = 1024
_SELECTIONS = ("top_k", "approx_top_k", "sort", "argmax", "argmin")
_CUSTOM_CALLS = (*compat.CUSTOM_RULES, "custom_vmap_call")
_CALLS = (*compat.PLAIN_CALLS, "jit", "remat2", REMAT3, *_CUSTOM_CALLS)
_UNCHANGING = ("copy", "name", "stop_gradient", "pvary", *packed.LEAFWISE)


class Read(NamedTuple):
    """By a product, which sums these axes of what the moves give. A lookup sums none."""

    moves: tuple[Move, ...]
    summed: tuple[int, ...] = ()
    batch: tuple[int, ...] = ()  # with a ragged product's groups


@dataclasses.dataclass
class Uses:
    """Of one input."""

    reads: dict[Read, None] = dataclasses.field(default_factory=dict)  # in the program's order
    is_weight: bool = False  # whether a product reads it as a matrix
    is_router: bool = False
    unpacked_as: str = ""  # why it would be dequantized, whatever its blocks
    partners: set[int] = dataclasses.field(default_factory=set)  # the inputs that it multiplies
    types: set[np.dtype] = dataclasses.field(default_factory=set)  # of its products' operands


class _View(NamedTuple):
    input: int
    moves: tuple[Move, ...] = ()


@dataclasses.dataclass(eq=False)
class _Value:
    sources: list[_Value] = dataclasses.field(default_factory=list)  # with no product between
    view: _View | None = None
    narrow_weights: tuple[int, ...] = ()  # of the product that made it, if that may be a router

    def after(self, *moves: Move) -> _Value:
        return _Value([self], self.view and _View(self.view.input, (*self.view.moves, *moves)))


def uses_of(jaxpr: Jaxpr, inputs: Collection[int]) -> dict[int, Uses]:
    """For the inputs at these positions."""
    walk = _Walk()
    given = [_Value(view=_View(i) if i in inputs else None) for i in range(len(jaxpr.invars))]
    walk.through(jaxpr, given)
    pending, seen = list(walk.selected), set(walk.selected)
    while pending:
        value = pending.pop()
        for index in value.narrow_weights:
            walk.uses[index].is_router = True
        pending += (source for source in value.sources if source not in seen)
        seen.update(value.sources)
    return {index: walk.uses[index] for index in inputs}


class _Walk:
    def __init__(self) -> None:
        self.uses: dict[int, Uses] = collections.defaultdict(Uses)
        self.selected: list[_Value] = []

    @with_spare_frames()
    def through(self, jaxpr: Jaxpr, given: Sequence[_Value]) -> list[_Value]:
        values = dict(zip(jaxpr.invars, given, strict=True))
        steps = [Step(eqn, eqn.invars, eqn.outvars) for eqn in jaxpr.eqns]

        def read(atom: Any) -> _Value:
            return _Value() if isinstance(atom, Literal) else values.get(atom) or _Value()

        for step in Graph(steps, jaxpr.outvars, {}).steps:
            results = self._step(step, list(map(read, step.inputs)))
            values.update(zip(step.outputs, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _step(self, step: Step, inputs: list[_Value]) -> list[_Value]:
        if is_product(step.eqn):
            return self._product(step, inputs)
        if step.name in _SELECTIONS:
            self.selected += inputs
        if (results := self._call(step, inputs)) is not None:
            return results
        if step.name in packed.RULES and any(value.view for value in inputs):
            return self._moved(step, inputs)
        self._unpack(inputs, f"{step.name} needs its values")
        is_sum = step.name in JAX_PRODUCTS or "product" in step.params
        return [_Value([] if is_sum else inputs) for _ in step.outputs]

    def _unpack(self, values: Iterable[_Value], why: str) -> None:
        for value in values:
            if value.view:
                uses = self.uses[value.view.input]
                uses.unpacked_as = uses.unpacked_as or why

    def _product(self, step: Step, inputs: list[_Value]) -> list[_Value]:
        product, written = step.params.get("product"), Written.of_equation(step.eqn)
        operands = product.named(inputs) if product else dict(zip("ab", inputs, strict=False))
        matrices = {role: operands.pop(role) for role in ("a", "b", "up") if role in operands}
        self._unpack(operands.values(), "a product's epilogue needs its values")
        narrow = []
        for role, value in matrices.items():
            if value.view is None:
                continue
            side, uses = int(role != "a"), self.uses[value.view.input]
            shape, (summed, batch) = written.arrays[side].shape, written.axes_of(side)
            summed = tuple(axis for axis in summed if shape[axis] != 1)
            columns = math.prod(n for i, n in enumerate(shape) if i not in (*summed, *batch))
            if not summed or not isinstance(columns, int) or columns == 1:
                self._unpack([value], "a product takes it as a vector")
                continue
            uses.is_weight = True
            uses.reads[Read(value.view.moves, summed, batch)] = None
            uses.types.update(operand.dtype for operand in written.arrays[:2])
            others = (x for key, x in matrices.items() if (key == "a") != (role == "a"))
            uses.partners.update(other.view.input for other in others if other.view)
            if columns <= MOST_ROUTER_COLUMNS:
                narrow.append(value.view.input)
        return [_Value([*operands.values()], None, tuple(narrow)) for _ in step.outputs]

    def _moved(self, step: Step, inputs: list[_Value]) -> list[_Value]:
        params, (first, *_), result = step.params, inputs, step.outputs[0].aval
        if step.name in _UNCHANGING or (step.name == "device_put" and len(inputs) == 1):
            return inputs
        self._unpack(inputs[step.name != "device_put" :], f"{step.name} needs its values")
        if step.name == "broadcast_in_dim" and result.size != step.inputs[0].aval.size:
            self._unpack(inputs, "it is broadcast")
        elif step.name in ("sharding_constraint", "reshard"):
            target = params.get("sharding", result.sharding)
            if not isinstance(target, NamedSharding):
                return [first]
            return [first.after(Sharded.over(target.mesh, target.spec, result.ndim))]
        elif step.name.startswith("all_gather"):
            joined = Joined(params["all_gather_dimension"], params["axis_size"], params["tiled"])
            return [first.after(joined)]
        elif packed.is_lookup(step) and first.view:
            self.uses[first.view.input].reads[Read((*first.view.moves, Rearranged.by(step)))] = None
        elif first.view and step.name != "device_put":
            move = Rearranged.by(step)
            return [first.after(move, Output(index)) for index in range(len(step.outputs))]
        return [_Value(inputs) for _ in step.outputs]

    def _call(self, step: Step, inputs: list[_Value]) -> list[_Value] | None:
        """None unless it holds jaxprs that weights enter packed."""
        kind, params = kind_of_call(step.eqn), step.params
        if kind == "scan":
            return self._scan(step, inputs)
        if kind == "while":
            first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            carry = self._loop(params["body_jaxpr"], inputs[first:second], inputs[second:], [])
            self.through(params["cond_jaxpr"].jaxpr, [*inputs[:first], *carry])
            return carry
        if kind == "cond":
            branches = [self.through(body, inputs[1:]) for body in bodies_of(step.eqn)]
            return [self._either(x, "a branch returns it") for x in zip(*branches, strict=True)]
        if kind == "shard_map":
            return self._shard_map(step, inputs)
        bodies = bodies_of(step.eqn) if kind in _CALLS else []
        if len(bodies) != 1 or len(bodies[0].invars) != len(inputs):
            return None
        results = self.through(bodies[0], inputs)
        if kind in _CUSTOM_CALLS:
            self._unpack(results, "a function with a custom rule returns it")
        return results

    def _either(self, values: Sequence[_Value], why: str) -> _Value:
        if all(value.view == values[0].view for value in values):
            return _Value(list(values), values[0].view)
        self._unpack(values, why)
        return _Value(list(values))

    def _loop(
        self, closed: Any, consts: list[_Value], first: list[_Value], slices: list[_Value]
    ) -> list[_Value]:
        """The last carry, and then the body's other results."""
        carry = [value.after() for value in first]
        results = self.through(closed.jaxpr, [*consts, *carry, *slices])
        for index, value in enumerate(carry):
            value.sources.append(results[index])
            results[index] = self._either([value, results[index]], "a loop changes it")
        return results

    def _scan(self, step: Step, inputs: list[_Value]) -> list[_Value]:
        consts, carried = compat.scan_counts(step.params)
        layers = [value.after(Layer()) for value in inputs[consts + carried :]]
        carry = inputs[consts : consts + carried]
        results = self._loop(step.params["jaxpr"], inputs[:consts], carry, layers)
        stacked = Stacked(step.params["length"])
        return [*results[:carried], *(value.after(stacked) for value in results[carried:])]

    def _shard_map(self, step: Step, inputs: list[_Value]) -> list[_Value]:
        params = step.params

        def split(spec: Any, atom: Any) -> Sharded:
            return Sharded.over(params["mesh"], spec, atom.aval.ndim, is_manual=True)

        entering = zip(inputs, params["in_specs"], step.inputs, strict=True)
        shards = [x.after(split(spec, atom)) if x.view else x for x, spec, atom in entering]
        results = self.through(bodies_of(step.eqn)[0], shards)
        for index, (spec, atom) in enumerate(zip(params["out_specs"], step.outputs, strict=True)):
            if results[index].view:
                counts = enumerate(split(spec, atom).counts)
                results[index] = results[index].after(*(Joined(*x) for x in counts if x[1] > 1))
        return results
