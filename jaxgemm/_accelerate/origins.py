"""Where a jaxpr's values come from and go, beyond what their types show."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Var

from jaxgemm._accelerate.graph import Atom, Graph, Step, variables
from jaxgemm._accelerate.neighbours import before_updates, feeds_only_passes, is_layer
from jaxgemm._base import compat
from jaxgemm._base.tracing import Shape


class Origin(NamedTuple):
    is_layer: bool = False  # of a stack, in a loop
    copies: int = 1  # that the `vmap`s outside `accelerate` make of it
    is_looped: bool = False  # carried or kept by a loop


@dataclasses.dataclass(frozen=True)
class Given:
    """What a step tells the jaxprs that it runs."""

    origins: tuple[Origin, ...] = ()  # of their last inputs, which are the step's last
    is_differentiated: bool = False  # by a transformation outside `accelerate`
    passed_on: frozenset[int] = frozenset()  # which of their outputs feed only passes
    # The shapes of its mapped inputs, each with its copies. A rule or a solver may be traced before
    # `vmap` reaches it, and takes other arguments: tangents, residuals and iterates of such shapes.
    mapped: frozenset[tuple[Shape, int]] = frozenset()


NOTHING_GIVEN = Given()


@dataclasses.dataclass(frozen=True)
class Origins:
    """What lies around one jaxpr. It steers only which products are taken."""

    layers: Collection[Var] = ()
    copies: Mapping[Var, int] = dataclasses.field(default_factory=dict)
    is_differentiated: bool = False
    passed_on: Collection[int] = ()
    looped: Collection[Var] = ()

    @classmethod
    def of(cls, inputs: Sequence[Var], values: Mapping[Var, Any], given: Given) -> Origins:
        """A transformation shows in the values, but not in a nested jaxpr's, which are traced."""
        told = dict(zip(reversed(inputs), reversed(given.origins), strict=False))
        copies, is_differentiated = {var: x.copies for var, x in told.items()}, False
        for var, value in values.items():
            for leaf in jax.tree.leaves(value):
                size, has_tangent = compat.transformations_of(leaf)
                copies[var] = max(size, copies.get(var, 1))
                is_differentiated |= has_tangent
        if given.mapped and not given.origins and set(copies.values()) <= {1}:
            by_shape = dict(sorted(given.mapped, key=operator.itemgetter(1)))
            copies = {var: by_shape.get(_shape(var), 1) for var in values}
        return cls(
            {var for var, origin in told.items() if origin.is_layer},
            {var: count for var, count in copies.items() if count > 1},
            is_differentiated or given.is_differentiated,
            given.passed_on,
            {var for var, origin in told.items() if origin.is_looped},
        )

    @property
    def is_transformed(self) -> bool:
        return self.is_differentiated or bool(self.copies)

    def through(self, steps: Sequence[Step]) -> Origins:
        """Of all their values. Whatever is computed from a mapped value is mapped."""
        copies = dict(self.copies)
        for step in steps if copies else ():
            count = math.lcm(*(copies.get(var, 1) for var in variables(step.inputs)))
            copies |= dict.fromkeys(step.outputs, count) if count > 1 else {}
        return dataclasses.replace(self, copies=copies)

    def copies_of(self, atom: Atom) -> int:
        return self.copies.get(atom, 1) if isinstance(atom, Var) else 1

    def is_looped(self, graph: Graph, atom: Atom) -> bool:
        if not self.looped:
            return False
        whole = before_updates(graph, atom)
        return isinstance(whole, Var) and whole in self.looped

    def given_to(self, graph: Graph, step: Step) -> Given:
        found = [
            Origin(is_layer(graph, x, self.layers), self.copies_of(x), self.is_looped(graph, x))
            for x in step.inputs
        ]
        first_carried = first_scanned = len(found)
        if step.name == "scan":
            first_carried, count = compat.scan_counts(step.params)
            first_scanned = first_carried + count
        elif step.name == "while":
            first_carried = step.params["cond_nconsts"] + step.params["body_nconsts"]
        if step.name in ("scan", "while"):
            found[:first_carried] = (x._replace(is_looped=True) for x in found[:first_carried])
        carried = Origin(copies=math.lcm(*(x.copies for x in found)), is_looped=True)
        found[first_carried:first_scanned] = [carried] * (first_scanned - first_carried)
        found[first_scanned:] = (Origin(True, x.copies) for x in found[first_scanned:])
        mapped = frozenset((_shape(x), n) for x in step.inputs if (n := self.copies_of(x)) > 1)
        inlined = enumerate(step.outputs if step.name == "jit" else ())  # by XLA
        passed_on = (i for i, var in inlined if feeds_only_passes(graph, var, self.passed_on))
        return Given(tuple(found), self.is_differentiated, frozenset(passed_on), mapped)


def _shape(atom: Atom) -> Shape:
    return getattr(atom.aval, "shape", ())
