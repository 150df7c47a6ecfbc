"""Which values of a jaxpr stay the same while the loops around it turn."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jax.extend.core import JaxprEqn, Literal, Var

from jaxgemm._accelerate.fold.views import is_exact_cast
from jaxgemm._accelerate.graph import Atom, Graph, Step

MOST_BYTES = 2**31  # of all the copies that one loop keeps
_USUAL_TURNS = 8  # of a loop whose length is not known
_MOST_TURNS = 1024  # past which a copy costs nothing that counts
# No slice, which may be a layer of a stack.
_VIEWS = ("copy", "pvary", "reshape", "squeeze", "stop_gradient", "transpose")


@dataclasses.dataclass(frozen=True)
class Loops:
    """Those around a jaxpr, as far out as a copy can be moved."""

    turns: tuple[int, ...] = ()  # for each input, the runs that see one value; if missing, 1
    runs: int = 1  # likewise, for its constants
    most_bytes: int = MOST_BYTES  # of one copy

    def within(self, length: Any, first: int, count: int) -> Loops:
        """Of the body of a loop, whose constants are `count` of these inputs from `first` on."""
        length = max(length, 1) if isinstance(length, int) else _USUAL_TURNS
        outer = (*self.turns[first : first + count], *[1] * count)[:count]
        turns = tuple(min(length * each, _MOST_TURNS) for each in outer)
        return Loops(turns, min(length * self.runs, _MOST_TURNS), self.most_bytes)


NO_LOOPS = Loops()


@dataclasses.dataclass(frozen=True)
class Invariants:
    loops: Loops
    turns: Mapping[Var, int]  # for each value of one graph that lasts for more than one

    @classmethod
    def of(cls, graph: Graph, invars: Sequence[Var], loops: Loops) -> Invariants:
        if loops.runs == 1:
            return cls(loops, {})
        given = zip(invars, loops.turns, strict=False)
        turns = {var: count for var, count in given if count > 1}
        turns |= dict.fromkeys(graph.consts, loops.runs)
        found = cls(loops, turns)
        for step in graph.steps:
            if step.inputs and (count := found.turns_of(step.inputs[0])) > 1 and is_view(step.eqn):
                turns[step.outputs[0]] = count
        return found

    def turns_of(self, atom: Atom) -> int:
        return 1 if isinstance(atom, Literal) else self.turns.get(atom, 1)

    def around(self, step: Step) -> Loops:
        """With the step's inputs for those of the jaxpr."""
        turns = tuple(map(self.turns_of, step.inputs)) if self.turns else ()
        return dataclasses.replace(self.loops, turns=turns)


def is_view(eqn: JaxprEqn) -> bool:
    """Whether it may leave a loop. A narrowing cast may not: a gradient would be summed narrow."""
    name = eqn.primitive.name
    if name == "broadcast_in_dim":
        return len(eqn.invars) == 1 and eqn.invars[0].aval.size == eqn.outvars[0].aval.size  # type: ignore[attr-defined]
    return name in _VIEWS or is_exact_cast(Step(eqn, eqn.invars, eqn.outvars))
