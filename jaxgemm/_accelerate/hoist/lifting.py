"""Moves the copies out of a rewritten jaxpr, one level of calls at a time."""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Var

from jaxgemm._accelerate.graph import renamed
from jaxgemm._accelerate.hoist.invariants import MOST_BYTES, Loops, is_view
from jaxgemm._accelerate.traced import Rewriter, Traced
from jaxgemm._route.call import bytes_of

COPY = "jaxgemm_hoisted"  # the name of the `jit` that makes one

# A jaxpr that is called again keeps its body, which JAX then lowers once.
_known: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class _Lifted:
    body: Traced  # which takes the copies before its other inputs
    making: Traced | None = None  # of the copies, from those of its inputs that are `fixed`
    fixed: tuple[bool, ...] = ()

    def copies(self, args: Sequence[Any]) -> list[Any]:
        """From the body's other arguments, or at least from those that are fixed."""
        if self.making is None:
            return []
        return self.making(*itertools.compress(jax.tree.leaves(args), self.fixed))


def lifted_from_call(
    rewriter: Rewriter, jaxpr: Any, args: Sequence[Any]
) -> tuple[Traced, list[Any]]:
    """A call's body, rewritten, and the copies that it takes before its other arguments."""
    found = _lifted(rewriter.rewrite(jaxpr, args, loops=rewriter.loops), rewriter.loops, args)
    return found.body, found.copies(args)


def lifted_from_loop(
    body: Traced, rewrite: Callable[[Loops], Traced], loops: Loops, consts: Sequence[Any]
) -> tuple[Traced, list[Any]]:
    """Likewise, of `rewrite(loops)`. If its copies are too large together, the largest go."""
    while True:
        found = _lifted(body, loops, consts)
        sizes = sorted(map(bytes_of, found.making.results if found.making else ()))
        totals = itertools.accumulate(sizes)
        excess = [size for size, total in zip(sizes, totals, strict=True) if total > MOST_BYTES]
        if not excess:
            return found.body, found.copies(consts)
        if excess[0] > loops.most_bytes:  # those of an `accelerate` inside this one
            return body, []
        loops = dataclasses.replace(loops, most_bytes=int(excess[0]) - 1)
        body = rewrite(loops)


def _lifted(body: Traced, loops: Loops, args: Sequence[Any]) -> _Lifted:
    if loops.runs == 1:
        return _Lifted(body)
    pairs = zip(args, loops.turns, strict=False)
    fixed = tuple(turns > 1 for arg, turns in pairs for _ in jax.tree.leaves(arg))
    known = _known.setdefault(body.closed, {})
    if fixed not in known:
        known[fixed] = _split(body, fixed)
    return known[fixed] or _Lifted(body)


def _is_copy(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == "jit" and eqn.params["name"] == COPY


def _split(body: Traced, fixed: tuple[bool, ...]) -> _Lifted | None:
    jaxpr = body.closed.jaxpr
    given = list(itertools.compress(jaxpr.invars, fixed))
    # Several products may ask for the same copy.
    originals: dict[Var, Var] = {var: var for var in (*given, *jaxpr.constvars)}
    outer: dict[Any, JaxprEqn] = {}
    moved: dict[Var, Var] = {}
    for eqn in jaxpr.eqns:
        source = eqn.invars[0] if eqn.invars else None
        if not (
            isinstance(source, Var) and source in originals and (_is_copy(eqn) or is_view(eqn))
        ):
            continue
        key = eqn.primitive, tuple(eqn.params.items()), originals[source]
        first = outer.setdefault(key, eqn.replace(invars=[originals[source]]))
        originals[eqn.outvars[0]] = first.outvars[0]
        if _is_copy(eqn):
            moved[eqn.outvars[0]] = first.outvars[0]
    if not moved:
        return None

    copies: list[Any] = list(dict.fromkeys(moved.values()))
    needed, before = set(copies), []
    for eqn in reversed(outer.values()):
        if eqn.outvars[0] in needed:
            needed.update(eqn.invars)
            before.append(eqn)
    names = jaxpr.debug_info.with_unknown_names()
    making = Traced(body.closed, [var.aval for var in copies]).edited(
        invars=given, outvars=copies, eqns=before[::-1], effects=frozenset(), debug_info=names
    )
    rest = body.edited(
        invars=[*copies, *jaxpr.invars],
        outvars=renamed(jaxpr.outvars, moved),
        eqns=[
            eqn.replace(invars=renamed(eqn.invars, moved))
            for eqn in jaxpr.eqns
            if not (_is_copy(eqn) and eqn.outvars[0] in moved)
        ],
        debug_info=names,
    )
    return _Lifted(rest, making, fixed)
