"""Puts `Rows` in place of each gather and scatter whose index names all rows equally often."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Var

from jaxgemm._accelerate.graph import RAGGED_DOT, Atom, Graph, Step, add_steps, renamed, variables
from jaxgemm._accelerate.rows.indices import MOVES, Indices, Move
from jaxgemm._base.meshes import has_shards, varying_alike, varying_over
from jaxgemm._base.tracing import at_any_depth
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._kinds.ragged.rows import Rows, places_of

sorts = at_any_depth(lambda eqn: eqn.primitive.name == "sort")
moves_rows = at_any_depth(lambda eqn: eqn.primitive.name in MOVES)
has_ragged_product = at_any_depth(
    lambda eqn: (
        eqn.primitive.name == RAGGED_DOT or isinstance(eqn.params.get("product"), RaggedProduct)
    )
)


def without_scatters(graph: Graph, indices: Indices, quantized: Collection[Var]) -> Graph:
    """A gather is replaced too, for the sake of its derivative."""
    steps: list[Step] = []
    consts, places = dict(graph.consts), dict[Var, Atom]()
    found = ((step, indices.move(step)) for step in graph.steps)
    moves = {step: x for step, x in found if x and _gains(step, x, indices, quantized)}

    def add(fn: Callable[..., Any], inputs: Sequence[Atom], step: Step) -> Atom:
        with step.eqn.ctx.manager:
            closed = jax.make_jaxpr(fn)(*(x.aval for x in inputs))
        return add_steps(closed, inputs, steps, consts, step.eqn.source_info)[0]

    for step in graph.steps:
        if (move := moves.get(step)) is None:
            steps.append(step)
            continue
        source = indices.permutation(step.inputs[1]) or step.inputs[1]
        if (own := indices.inverses.get(source)) and graph.can_precede([own], step, moves):
            places[source] = own
        elif source not in places:
            places[source] = add(functools.partial(_places, move), [source], step)
        first = len(steps)
        result = add(functools.partial(_moved, step, move), [places[source], *step.inputs], step)
        names = {result: step.outputs[0]}
        steps[first:] = (
            dataclasses.replace(x, outputs=renamed(x.outputs, names)) for x in steps[first:]
        )
    return Graph(steps, graph.outputs, consts, twins=graph.twins)


def _gains(step: Step, move: Move, indices: Indices, quantized: Collection[Var]) -> bool:
    result, even = step.outputs[0].aval, indices.fact(step.inputs[1])
    meshes = [jax.sharding.get_abstract_mesh(), *(x.aval.sharding.mesh for x in step.inputs)]
    if any(map(has_shards, meshes)) or any(x in quantized for x in variables(step.inputs)):
        return False
    if getattr(even, "is_ascending", False) or result.weak_type or 0 in result.shape:
        return False
    # Integers have no derivative, and an index is inverted faster by its scatter than by a sort.
    scatters_rows = step.name != "gather" and result.ndim > len(move.shape)
    return jnp.issubdtype(result.dtype, jnp.number if scatters_rows else jnp.inexact)


def _places(move: Move, index: jax.Array) -> jax.Array:
    return places_of(index.reshape(move.shape))


def _moved(
    step: Step, move: Move, places: jax.Array, whole: jax.Array, index: jax.Array, *updates: Any
) -> jax.Array:
    index, places = (x.reshape(move.shape) for x in (index, places))
    rows, result = Rows(index, places, move.repeats, scatters_on_a_mesh=True), step.outputs[0].aval
    if step.name == "gather":
        moved = rows.spread(whole)
    elif step.name == "scatter":
        moved = rows.collect(*updates)
    else:
        moved = lax.add(*varying_alike(whole, rows.collect(*updates)))
    moved = lax.convert_element_type(moved, result.dtype)
    return varying_over(moved, result.manual_axis_type.varying)
