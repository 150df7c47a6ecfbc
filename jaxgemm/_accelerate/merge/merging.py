"""Merges the steps of a graph that are computed alike, if some product is among them."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Var

from jaxgemm._accelerate.graph import Graph, Step, is_product, renamed, variables
from jaxgemm._accelerate.merge.numbering import DEEPEST, Meanings, Values, is_plain_call


def merged(graph: Graph) -> tuple[Graph, frozenset[int]]:
    """With the `jit`s that hold such a product inlined; and the `id` of each one's jaxpr."""
    inlined: frozenset[int] = frozenset()
    if sum(is_product(x.eqn) or is_plain_call(x) for x in graph.steps) < 2:
        return graph, inlined
    repeating = Values(graph).repeating_steps()
    for _ in range(DEEPEST):
        if not (calls := set(filter(is_plain_call, repeating))):
            break
        graph = graph.inlining(calls)
        inlined |= {id(call.params["jaxpr"]) for call in calls}
        repeating = Values(graph).repeating_steps()
    if not repeating:
        return graph, inlined
    graph = _reading(graph, _originals(graph))
    # Twins have the same operands only if what feeds them folds nothing for one of them alone.
    has_twins = any(is_product(step.eqn) for step in Values(graph).repeating_steps())
    twins = {step.outputs[0] for step in repeating if has_twins}
    return Graph(graph.steps, graph.outputs, graph.consts, twins=twins), inlined


def _originals(graph: Graph) -> dict[Var, Var]:
    """For each variable that another may stand for, that one."""
    numbers, donated = Meanings(graph).numbers, set(_donated(graph))
    first: dict[int, Var] = {}
    # One of our own products that saves more serves those that save less.
    savers = (x for x in graph.steps if is_product(x.eqn) and len(x.outputs) > 1)
    made = [var for step in (*savers, *graph.steps) for var in step.outputs if var not in donated]
    found = {var: first.setdefault(numbers[var], var) for var in made}
    return {
        var: original
        for var, original in found.items()
        if original is not var and (var not in graph.returned or _can_be_copied(var.aval))
    }


def _donated(graph: Graph) -> Iterator[Var]:
    """Their buffers may be gone before a later step could read them."""
    for step in graph.steps:
        if step.name == "device_put" or any(step.params.get("donated_invars", ())):
            yield from variables(step.inputs)


def _can_be_copied(aval: Any) -> bool:
    return isinstance(aval, ShapedArray) and jnp.issubdtype(aval.dtype, jnp.number)


def _reading(graph: Graph, originals: Mapping[Var, Var]) -> Graph:
    # An eager caller may donate each result, so each keeps a buffer of its own.
    copies = {var: Var(var.aval) for var in originals if var in graph.returned}
    steps = []
    for step in graph.steps:
        steps.append(dataclasses.replace(step, inputs=renamed(step.inputs, originals)))
        for var in filter(copies.__contains__, step.outputs):
            copy = step.eqn.replace(primitive=lax.copy_p, params={}, effects=frozenset())
            steps.append(Step(copy, [originals[var]], [copies[var]]))
    return Graph(steps, renamed(graph.outputs, copies), graph.consts)
