"""Rewrites functions that have custom rules, and those rules when JAX asks for them.

A rule is written for arrays. So where an argument is quantized, the function gets a new rule over
the leaves, which applies the old one, accelerated.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.calls.closures import with_rules_as_called
from jaxgemm._accelerate.calls.leaves import (
    LEARNED,
    jvp_of_some,
    of_some,
    values_of,
    with_mapped_axes,
    with_tangents,
)
from jaxgemm._accelerate.graph import Step, is_product
from jaxgemm._accelerate.hoist.lifting import lifted_from_call
from jaxgemm._accelerate.state import call_keeping_state
from jaxgemm._accelerate.traced import Rewriter
from jaxgemm._base import compat, dtypes
from jaxgemm._base.tracing import at_any_depth
from jaxgemm._ops.trees import is_quantized

_RETURNED = "a function with a custom rule returns it"
_has_product = at_any_depth(is_product)


def accelerated(rewriter: Rewriter, fn: Callable[..., Any]) -> Callable[..., Any]:
    """A rule over pytrees, rewritten whenever it is called."""
    call = functools.partial(rewriter.call, is_rule=True)
    return lambda *args: call_keeping_state(call, fn, args, {})


def _custom_call(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    step = dataclasses.replace(step, eqn=with_rules_as_called(step.eqn))
    jaxpr = step.params["call_jaxpr"]

    def body(*args: Any) -> list[Any]:
        return dense(rewriter.evaluate(jaxpr, args))

    if any(map(is_quantized, inputs)):
        leaves, tree = jax.tree.flatten(inputs)
        with_rule = _with_jvp if step.name == "custom_jvp_call" else _with_vjp
        return with_rule(rewriter, step, lambda *x: body(*jax.tree.unflatten(tree, x)), tree)(
            *leaves
        )
    # The body is a jaxpr already. To trace it again would cost each level all those below it.
    call: Callable[..., Any] = body
    if rewriter.loops.runs > 1 and _has_product(step.eqn):
        # It closes over the copies. The rules do not see those, and read the originals.
        lifted, copies = lifted_from_call(rewriter, jaxpr, inputs)
        call = functools.partial(lambda *x: dense(lifted(*x)), *map(lax.stop_gradient, copies))
    wrap = functools.partial(accelerated, rewriter)
    return step.eqn.primitive.bind(*inputs, **compat.custom_call_parameters(step.eqn, call, wrap))


def dense(results: Any) -> Any:
    return jax.tree.map(lambda x: packed.dequantized(x, _RETURNED), results, is_leaf=is_quantized)


def _with_jvp(rewriter: Rewriter, step: Step, call: Callable[..., Any], tree: Any) -> Any:
    def rule(leaves: Sequence[Any], leaf_tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        args, tangents = with_tangents(tree, leaves, leaf_tangents)
        return dense(accelerated(rewriter, jvp_of_some)(step.bind, args, tangents))

    function = jax.custom_jvp(call)
    function.defjvp(rule, symbolic_zeros=True)
    return function


def _with_vjp(rewriter: Rewriter, step: Step, call: Callable[..., Any], tree: Any) -> Any:
    def vjp(args: list[Any], moving: list[int]) -> tuple[list[Any], Any]:
        return jax.vjp(of_some(step.bind, args), {x: args[x] for x in moving})

    def forward(*leaves: Any) -> tuple[list[Any], Any]:
        args = tree.unflatten([leaf.value for leaf in leaves])
        moving, to_leaves = [], {}
        for index, flags in enumerate(tree.unflatten([leaf.perturbed for leaf in leaves])):
            arg, is_perturbed = args[index], any(jax.tree.leaves(flags))
            if is_perturbed and is_quantized(arg):
                values = functools.partial(values_of, jax.tree.structure(arg), LEARNED)
                args[index], to_leaves[index] = jax.vjp(values, *jax.tree.leaves(arg))
            # Every array, since JAX may pair one call's residuals with another's backward rule.
            is_array = index >= step.params["num_consts"] and not is_quantized(arg)
            if is_perturbed or (is_array and dtypes.is_inexact(arg.dtype)):
                moving.append(index)
        results, pull = accelerated(rewriter, vjp)(args, moving)
        return dense(results), (pull, to_leaves)

    def backward(residuals: Any, cotangents: list[Any]) -> tuple[Any, ...]:
        pull, to_leaves = residuals
        arrays = [
            ad.instantiate_zeros(ad.Zero(x.aval)) if isinstance(x, SymbolicZero) else x
            for x in cotangents
        ]
        (found,) = accelerated(rewriter, pull)(arrays)
        leaves: list[Any] = []
        for index, arg in enumerate(tree.children()):
            if index in to_leaves:
                leaves += to_leaves[index](found[index])
            else:
                leaves += dense([found.get(index)]) * arg.num_leaves
        return tuple(leaves)

    function = jax.custom_vjp(call)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function


def _custom_vmap(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    params = step.params
    leaves = jax.tree.leaves(inputs)
    tree: Any = jax.tree.structure(inputs)
    in_tree, out_tree = params["in_tree"], params["out_tree"]

    def body(*leaves: Any) -> Any:
        return out_tree.unflatten(dense(rewriter.evaluate(params["call"], tree.unflatten(leaves))))

    def own_rule(size: Any, mapped: list[bool], args: list[Any]) -> Any:
        found = params["rule"](size, list(in_tree.unflatten(mapped)), *in_tree.unflatten(args))
        return jax.tree.flatten(found)  # a QuantizedArray of its own making is only a pytree

    @functools.wraps(params["rule"], updated=())  # JAX's messages name it
    def rule(size: Any, is_mapped: Sequence[bool], *leaves: Any) -> Any:
        args, axes = with_mapped_axes(tree, leaves, [0 if x else None for x in is_mapped])
        call = accelerated(rewriter.for_batches(), own_rule)
        results, form = call(size, [x is not None for x in axes], args)
        return form.unflatten(dense(results))

    function = jax.custom_batching.custom_vmap(body)
    function.def_vmap(rule)
    return jax.tree.leaves(function(*leaves))


RULES = {**dict.fromkeys(compat.CUSTOM_RULES, _custom_call), "custom_vmap_call": _custom_vmap}
