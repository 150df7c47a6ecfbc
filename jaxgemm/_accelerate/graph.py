"""One jaxpr as a list of steps: small calls inlined, dead steps dropped, and every use indexed."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from jax import lax
from jax.extend.core import JaxprEqn, Literal, Var

from jaxgemm._base import compat
from jaxgemm._base.places import with_caller
from jaxgemm._base.tracing import nested_equations
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._primitives.primitive import product_p

Atom = Any  # a Var or a Literal, whose `.aval` is a ShapedArray wherever folding looks at it

RAGGED_DOT = "ragged_dot_general"  # its primitive is not public
LARGEST_INLINED = 48  # in equations: enough for an activation and its derivative
MOST_MOVED = 64  # steps that may move ahead of a product
MOST_VIEWS = 16  # steps followed from one value, since many products may hang on one long chain


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    eqn: JaxprEqn  # its variables may be stale: use `inputs` and `outputs`
    inputs: Sequence[Atom]
    outputs: Sequence[Atom]
    fusion: Any = None  # a `Fusion`, which runs in place of `eqn`
    siblings: tuple[Step, ...] = ()  # or these steps, side by side

    @property
    def name(self) -> str:
        return self.eqn.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.eqn.params

    def bind(self, *values: Any, **changes: Any) -> list[Any]:
        return compat.bind(self.eqn, *values, **changes)


def is_product(eqn: JaxprEqn) -> bool:
    """Of matrices. Convolutions have a pass of their own."""
    is_ours = eqn.primitive is product_p and not isinstance(eqn.params["product"], Convolution)
    return is_ours or is_lax_product(eqn)


def is_lax_product(eqn: JaxprEqn) -> bool:
    return eqn.primitive is lax.dot_general_p or eqn.primitive.name == RAGGED_DOT


def variables(atoms: Iterable[Atom]) -> list[Atom]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def renamed(atoms: Iterable[Atom], names: Mapping[Var, Atom]) -> list[Atom]:
    return [x if isinstance(x, Literal) else names.get(x, x) for x in atoms]


class Graph:
    def __init__(
        self,
        steps: Sequence[Step],
        outputs: Sequence[Atom],
        consts: Mapping[Var, Any],
        keeps_dead: bool = False,
        twins: Collection[Var] = (),
    ) -> None:
        """A fusion overrides any other step with the same output, and may be needed early.

        `twins` are the results of equal products that only XLA can merge. Their calls must be the
        same for that, so they take no epilogue and have no siblings.
        """
        self.outputs, self.consts, self.twins = outputs, consts, twins
        self.returned = set(variables(outputs))
        self._producers = {var: step for step in steps for var in step.outputs}
        self._producers |= {
            var: step for step in steps if step.fusion or step.siblings for var in step.outputs
        }
        self.positions: dict[Step, int] = {}
        live = set(steps) if keeps_dead else self._live(steps)
        for step in steps:
            if step in live:
                self._place(step)
        self.steps = list(self.positions)

    @functools.cached_property
    def _users(self) -> Mapping[Var, list[Step]]:
        users: dict[Var, list[Step]] = collections.defaultdict(list)
        for step in self.steps:
            for var in variables(step.inputs):
                users[var].append(step)
        return users

    @classmethod
    def of(cls, closed: Any) -> Graph:
        steps: list[Step] = []
        consts: dict[Var, Any] = {}
        outputs = add_steps(closed, closed.jaxpr.invars, steps, consts, scope=None)
        return cls(steps, outputs, consts)

    @classmethod
    def as_written(cls, closed: Any) -> Graph:
        """With no call inlined, and with its dead steps, which JAX lowers inside a loop."""
        jaxpr = closed.jaxpr
        steps = [Step(eqn, eqn.invars, eqn.outvars) for eqn in jaxpr.eqns]
        consts = dict(zip(jaxpr.constvars, closed.consts, strict=True))
        return cls(steps, jaxpr.outvars, consts, keeps_dead=True)

    def with_steps(self, steps: Sequence[Step]) -> Graph:
        return Graph(steps, self.outputs, self.consts, twins=self.twins)

    def inlining(self, jits: Collection[Step]) -> Graph:
        steps: list[Step] = []
        consts, names = dict(self.consts), dict[Var, Atom]()
        for step in self.steps:
            inputs = renamed(step.inputs, names)
            if step in jits:
                outputs = _add_jit(step.eqn, inputs, steps, consts)
                names.update(zip(step.outputs, outputs, strict=True))
            else:
                steps.append(dataclasses.replace(step, inputs=inputs))
        return Graph(steps, renamed(self.outputs, names), consts)

    def producer(self, atom: Atom) -> Step | None:
        return None if isinstance(atom, Literal) else self._producers.get(atom)

    def lineage(self, atom: Atom) -> Iterator[Step]:
        """Its producer, that step's first input's, and so on for a few steps."""
        for _ in range(MOST_VIEWS):
            if (step := self.producer(atom)) is None or not step.inputs:
                return
            yield step
            atom = step.inputs[0]

    def users(self, var: Var) -> Sequence[Step]:
        """In order, and once for each use."""
        return self._users.get(var, ())

    def is_used(self, var: Var) -> bool:
        return var in self._users or var in self.returned

    def only_user(self, var: Var) -> Step | None:
        users = self.users(var)
        return users[0] if len(users) == 1 and var not in self.returned else None

    def can_precede(self, atoms: Iterable[Atom], step: Step, fixed: Collection[Step] = ()) -> bool:
        """Whether these are made before `step`, or by a few steps with no product or effect.

        None of those may be `fixed`.
        """
        moved: set[Step] = set()
        pending = list(self._sources(atoms))
        while pending:
            source = pending.pop()
            if source in moved or self.positions[source] < self.positions[step]:
                continue
            is_fixed = source.eqn.effects or is_product(source.eqn) or source in fixed
            if is_fixed or len(moved) == MOST_MOVED:
                return False
            moved.add(source)
            pending += self._sources(source.inputs)
        return True

    def _sources(self, atoms: Iterable[Atom]) -> Iterator[Step]:
        return filter(None, map(self.producer, atoms))

    def _live(self, steps: Sequence[Step]) -> set[Step]:
        pending = [*self._sources(self.outputs), *(step for step in steps if step.eqn.effects)]
        live: set[Step] = set()
        while pending:
            if (step := pending.pop()) not in live:
                live.add(step)
                pending += self._sources(step.inputs)
        return live

    def _place(self, step: Step) -> None:
        """After all that it needs, which may be a long chain."""
        pending = [(step, self._sources(step.inputs))]
        while pending:
            last, sources = pending[-1]
            if source := next((x for x in sources if x not in self.positions), None):
                pending.append((source, self._sources(source.inputs)))
            else:
                self.positions.setdefault(last, len(self.positions))
                pending.pop()


def add_steps(
    closed: Any, arguments: Sequence[Atom], steps: list[Step], consts: dict[Var, Any], scope: Any
) -> list[Atom]:
    """Appends a jaxpr's steps and gives its outputs. `scope` is the source of its caller."""
    jaxpr = closed.jaxpr
    consts.update(zip(jaxpr.constvars, closed.consts, strict=True))
    atoms = dict(zip(jaxpr.invars, arguments, strict=True))
    for eqn in jaxpr.eqns:
        if scope is not None:
            names = scope.name_stack + eqn.source_info.name_stack
            inlined = with_caller(eqn.source_info, scope)
            eqn = eqn.replace(source_info=inlined.replace(name_stack=names))
        inputs = renamed(eqn.invars, atoms)
        if eqn.primitive.name in compat.PLAIN_CALLS:
            body = compat.closed_form(eqn.params["call_jaxpr"])
            outputs = add_steps(body, inputs, steps, consts, eqn.source_info)
        elif _is_small_jit(eqn):
            outputs = _add_jit(eqn, inputs, steps, consts)
        else:
            # One body may be inlined many times, and each copy needs its own variables.
            outputs = eqn.outvars if scope is None else [Var(var.aval) for var in eqn.outvars]
            steps.append(Step(eqn, inputs, outputs))
        atoms.update(zip(eqn.outvars, outputs, strict=True))
    return renamed(jaxpr.outvars, atoms)


def _add_jit(
    eqn: JaxprEqn, arguments: Sequence[Atom], steps: list[Step], consts: dict[Var, Any]
) -> list[Atom]:
    names = eqn.source_info.name_stack.extend(f"jit({eqn.params['name']})")
    source = eqn.source_info.replace(name_stack=names)
    return add_steps(eqn.params["jaxpr"], arguments, steps, consts, source)


def _is_small_jit(eqn: JaxprEqn) -> bool:
    """Such as `jax.nn.silu`: a plain call of a few equations, with no product."""
    if eqn.primitive.name != "jit" or eqn.effects or not compat.is_plain_jit(eqn):
        return False
    for count, inner in enumerate(nested_equations(eqn.params["jaxpr"].jaxpr)):
        if count == LARGEST_INLINED or is_product(inner):
            return False
    return True
