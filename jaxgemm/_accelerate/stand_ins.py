"""Traces a function with arrays that stand in for its QuantizedArrays, where that changes nothing.

A direct call takes its types from whether an operand is quantized, and `jit`, `scan` and
`checkpoint` pass on no mark but a pytree's. So where that matters, the function is traced again
with the QuantizedArrays themselves, as it is under `jit`.
"""

import contextlib
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params
from jax.tree_util import PyTreeDef

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.graph import Step, is_lax_product, is_product
from jaxgemm._base import dtypes
from jaxgemm._ops.trees import is_quantized
from jaxgemm._route.reasons import Note

Inputs = frozenset[int]  # of a jaxpr, by position


class Trace(NamedTuple):
    closed: Any
    args: list[Any]  # for its inputs
    results: PyTreeDef  # of its outputs


def trace(fn: Callable[..., list[Any]], args: Sequence[Any]) -> Trace:
    quantized = {index for index, arg in enumerate(args) if is_quantized(arg)}
    if not quantized:
        return _trace(fn, args, ())
    try:
        first = _trace(fn, args, ())
    except Exception:  # such as a loop's carry, to which a direct call gave another type
        with contextlib.suppress(Exception):
            return _trace(fn, args, quantized)
        raise
    flow = _flow(first.closed.jaxpr)
    if quantized & flow.retyped:
        # Also those whose types agree so far, since an earlier result's may change.
        with contextlib.suppress(Exception):  # it takes only arrays, and so fails under `jit`
            return _trace(fn, args, quantized & flow.multiplied)
    return first


def _trace(fn: Callable[..., list[Any]], args: Sequence[Any], exposed: Collection[int]) -> Trace:
    """The `exposed` arguments stay QuantizedArrays."""
    structures = []

    def flat(*given: Any) -> list[Any]:
        leaves, structure = jax.tree.flatten(fn(*given))
        structures.append(structure)
        return leaves

    types = [x if i in exposed else packed.dense_type(x) for i, x in enumerate(args)]
    inputs = [y for i, x in enumerate(args) for y in (jax.tree.leaves(x) if i in exposed else [x])]
    return Trace(jax.make_jaxpr(flat)(*types), inputs, structures[-1])


class _Flow(NamedTuple):
    """Where a jaxpr's inputs get to, through the steps that would leave them packed."""

    outputs: list[Inputs]
    multiplied: Inputs  # by a direct call
    retyped: Inputs  # by one that would have other types if the input were quantized


_flows: weakref.WeakKeyDictionary[Jaxpr, _Flow] = weakref.WeakKeyDictionary()


def _flow(jaxpr: Jaxpr) -> _Flow:
    if jaxpr in _flows:
        return _flows[jaxpr]
    sources: dict[Any, Inputs] = {var: frozenset({i}) for i, var in enumerate(jaxpr.invars)}
    multiplied: set[int] = set()
    retyped: set[int] = set()

    def of(*atoms: Any) -> Inputs:
        return frozenset().union(*(sources.get(x, ()) for x in atoms if isinstance(x, Var)))

    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        if name in packed.LEAFWISE:
            sources.update(zip(eqn.outvars, map(of, eqn.invars), strict=True))
        elif name in packed.RULES:
            if not packed.is_lookup(Step(eqn, eqn.invars, eqn.outvars)):
                sources.update(dict.fromkeys(eqn.outvars, of(*eqn.invars[:1])))
        elif is_product(eqn) and not is_lax_product(eqn):
            operands = eqn.params["product"].named(eqn.invars)
            matrices = [operands[role] for role in ("a", "b", "up") if role in operands]
            multiplied |= of(*matrices)
            retyped |= of(*matrices) if _has_unlike_types(eqn, matrices) else set()
        for body, atoms in _bodies(eqn):
            inner = _flow(body)
            multiplied |= of(*(atoms[i] for i in inner.multiplied))
            retyped |= of(*(atoms[i] for i in inner.retyped))
            for var, inputs in zip(eqn.outvars, inner.outputs, strict=False):
                sources[var] = of(var, *(atoms[i] for i in inputs))
    _flows[jaxpr] = _Flow(list(map(of, jaxpr.outvars)), frozenset(multiplied), frozenset(retyped))
    return _flows[jaxpr]


def _has_unlike_types(eqn: JaxprEqn, matrices: Sequence[Any]) -> bool:
    """Or may have had: a product keeps neither a QuantizedArray's type nor one that was cast."""
    product = eqn.params["product"]
    if product.encoding or any(note.kind is Note.ROUNDS_AS_LAX for note in product.notes):
        return True
    return len({x.aval.dtype for x in matrices if not dtypes.is_narrow(x.aval.dtype)}) > 1


def _bodies(eqn: JaxprEqn) -> Iterator[tuple[Jaxpr, Sequence[Any]]]:
    """Each with the equation's inputs that it takes."""
    for body in jaxprs_in_params(eqn.params):
        atoms, count = list(eqn.invars), len(body.invars)
        if eqn.primitive.name == "while" and body is eqn.params["cond_jaxpr"].jaxpr:
            start = eqn.params["cond_nconsts"]
            del atoms[start : start + eqn.params["body_nconsts"]]
        if count <= len(atoms):
            yield body, atoms[len(atoms) - count :]
