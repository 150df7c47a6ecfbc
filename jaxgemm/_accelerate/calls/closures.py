"""Gives derivative rules the values that they close over.

JAX calls a rule when it differentiates, which under `accelerate` is after `fn` has been traced. A
tracer in the rule's closure is then stale. So such tracers become further results of the trace,
and wherever one turns up as a constant, the value computed for it takes its place.
"""

from __future__ import annotations

import collections
import gc
import itertools
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSet, Sequence
from typing import Any

import jax
from jax.core import AbstractValue
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jax.extend.linear_util import WrappedFun, transformation2

from jaxgemm._base import compat

MOST_OBJECTS = 10_000  # searched from one rule, nearest first: its closure may hold a data set
_EARLY, _LATE = (frozenset(x.values()) for x in (compat.CUSTOM_RULES, compat.LATE_RULES))
_EMPTY = types.CellType()
_OPAQUE = (type, types.ModuleType, types.FrameType, *weakref.ProxyTypes, Jaxpr, AbstractValue)

# By the body of a function with a custom rule: that rule's variables when a call around it was met.
_nested: weakref.WeakKeyDictionary[Any, _FreeVariables] = weakref.WeakKeyDictionary()
_searched: weakref.WeakSet[Any] = weakref.WeakSet()


def call_capturing(fn: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, list[Any]]:
    """`fn(*args)` in the jaxpr now being traced, and the tracers of it that its rules can reach."""
    trace = compat.current_trace()
    compat.wrap_rules_from_now_on(_as_of_now, _note_nested_rules)
    results = fn(*args)
    seen: dict[int, Any] = {}
    captured = []
    for rule in _rules(compat.equations_so_far(trace)):
        for value in _reachable(rule, seen):
            if isinstance(value, _FreeVariables):
                value.find_rebound()
            elif isinstance(value, jax.core.Tracer):
                compat.revive(value)
                is_array = isinstance(value.aval, jax.core.ShapedArray)  # a Ref cannot be a result
                if is_array and compat.trace_of(value) is trace:
                    captured.append(value)
    return results, captured


class _FreeVariables:
    """Those of a rule, as they are at its function's call. A Python loop goes on to rebind them."""

    def __init__(self, rule: WrappedFun) -> None:
        cells = (x for x in _reachable(rule, {}) if isinstance(x, types.CellType))
        self._all = [(cell, cell.cell_contents) for cell in cells if cell != _EMPTY]
        self.rebound: list[tuple[types.CellType, Any]] = []

    def find_rebound(self) -> None:
        """Once, when the trace ends."""
        filled = (pair for pair in self._all if pair[0] != _EMPTY)
        self.rebound += [(cell, old) for cell, old in filled if cell.cell_contents is not old]
        self._all = []

    def swap(self) -> None:
        for index, (cell, other) in enumerate(self.rebound):
            self.rebound[index], cell.cell_contents = (cell, cell.cell_contents), other


def _as_of_now(rule: WrappedFun) -> WrappedFun:
    return _with_variables(rule, _FreeVariables(rule))


@transformation2
def _with_variables(rule: Callable[..., Any], variables: _FreeVariables, *args: Any) -> Any:
    if variables.rebound:  # the next order needs them too: a rule often calls its own function
        compat.wrap_rules_from_now_on(_as_of_now, _note_nested_rules)
    variables.swap()
    try:
        return rule(*args)
    finally:
        variables.swap()


def _note_nested_rules(params: Mapping[str, Any]) -> None:
    for inner in _with_nested([params], _searched):
        for name in inner.keys() & _EARLY:
            _nested[inner["call_jaxpr"]] = _FreeVariables(inner[name])


def with_rules_as_called(eqn: JaxprEqn) -> JaxprEqn:
    """A function with a custom rule, which may lie in a `jit`, a loop, a branch or a checkpoint."""
    variables = _nested.get(eqn.params["call_jaxpr"])
    if variables is None or not variables.rebound:
        return eqn
    rules = {x: _with_variables(eqn.params[x], variables) for x in eqn.params.keys() & _EARLY}
    return eqn.replace(params=eqn.params | rules)


def _rules(equations: Iterable[JaxprEqn]) -> Iterator[Any]:
    for params in _with_nested((eqn.params for eqn in equations), set()):
        yield from (x for name, x in params.items() if isinstance(x, WrappedFun) or name in _LATE)
        if params.keys() & _EARLY and params["call_jaxpr"] in _nested:
            yield _nested[params["call_jaxpr"]]


def _with_nested(
    outer: Iterable[Mapping[str, Any]], seen: MutableSet[Any]
) -> Iterator[Mapping[str, Any]]:
    """These equations' parameters, and those in each jaxpr within them that is not yet `seen`."""
    pending = list(outer)
    while pending:
        yield (params := pending.pop())
        for jaxpr in compat.held_jaxprs(params):
            if jaxpr not in seen:
                seen.add(jaxpr)
                pending += (eqn.params for eqn in jaxpr.eqns)


def _reachable(start: Any, seen: dict[int, Any]) -> Iterator[Any]:
    pending, room = collections.deque([start]), MOST_OBJECTS
    opaque = (*_OPAQUE, compat.trace_type())
    while pending:
        value = pending.popleft()
        if id(value) not in seen and not issubclass(type(value), opaque):
            seen[id(value)] = value
            yield value
            held = list(itertools.islice(filter(gc.is_tracked, _held_by(value)), room))
            room -= len(held)
            pending += held


def _held_by(value: Any) -> Sequence[Any]:
    if isinstance(value, types.FunctionType):  # without its module's globals
        return value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__
    held = gc.get_referents(value)
    if isinstance(value, jax.core.Tracer):  # one of `vmap` or `jvp` wraps others
        return [x for x in held if isinstance(x, jax.core.Tracer)]
    return held


class Closures:
    """The captured tracers of one call, which are the last results of its jaxpr."""

    def __init__(self, tracers: Sequence[Any], outer: Closures | None) -> None:
        self._tracers, self._outer = tracers, outer
        for tracer in tracers:
            compat.detach(tracer)
        self._atoms: dict[int, Any] = {}
        self._values: Mapping[Any, Any] = {}
        # The rewriter's cache. Its entries hold these values, so they must not outlive the call.
        self.functions: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def follow(self, outputs: Sequence[Any], values: Mapping[Any, Any]) -> None:
        """`values` will hold each of the jaxpr's `outputs` once it is computed."""
        self._atoms = dict(zip(map(id, self._tracers), outputs[-len(self._tracers) :], strict=True))
        self._values = values

    def value_of(self, constant: Any) -> Any:
        atom = self._atoms.get(id(constant))
        if atom is None:
            return self._outer.value_of(constant) if self._outer else constant
        return atom.val if isinstance(atom, Literal) else self._values.get(atom, constant)
