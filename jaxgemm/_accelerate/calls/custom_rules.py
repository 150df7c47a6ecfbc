"""Rewrites functions that have custom derivative rules, and those rules when JAX asks for them.

A rule is written for arrays. So where an argument is quantized, the function gets a new rule over
the leaves, which applies JAX's own `jvp` or `vjp` to the old one, accelerated.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.calls.closures import with_rules_as_called
from jaxgemm._accelerate.graph import Step
from jaxgemm._accelerate.state import call_keeping_state
from jaxgemm._accelerate.traced import Rewriter
from jaxgemm._base import compat, dtypes
from jaxgemm._ops.trees import is_quantized

_RETURNED = "a function with a custom derivative returns it"
_LEARNED = "its scale has a derivative, through a custom rule"


def _accelerated(rewriter: Rewriter, fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: call_keeping_state(rewriter.call, fn, args, {})


def _custom_call(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    step = dataclasses.replace(step, eqn=with_rules_as_called(step.eqn))

    def body(*args: Any) -> list[Any]:
        return _dense(rewriter.evaluate(step.params["call_jaxpr"], args))

    if any(map(is_quantized, inputs)):
        leaves, tree = jax.tree.flatten(inputs)
        with_rule = _with_jvp if step.name == "custom_jvp_call" else _with_vjp
        return with_rule(rewriter, step, lambda *x: body(*jax.tree.unflatten(tree, x)), tree)(
            *leaves
        )
    # The body is a jaxpr already. To trace it again would cost each level all those below it.
    wrap = functools.partial(_accelerated, rewriter)
    return step.eqn.primitive.bind(*inputs, **compat.custom_call_parameters(step.eqn, body, wrap))


def _dense(results: Sequence[Any]) -> list[Any]:
    return [packed.dequantized(result, _RETURNED) for result in results]


def _values(array: Any, *leaves: Any) -> jax.Array:
    return packed.dequantized(jax.tree.unflatten(jax.tree.structure(array), leaves), _LEARNED)


def _with_jvp(rewriter: Rewriter, step: Step, call: Callable[..., Any], tree: Any) -> Any:
    def rule(leaves: Sequence[Any], leaf_tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        args, tangents = tree.unflatten(leaves), {}
        for index, (arg, given) in enumerate(zip(args, tree.unflatten(leaf_tangents), strict=True)):
            parts = enumerate(jax.tree.leaves(given))
            moving = {i: x for i, x in parts if not isinstance(x, SymbolicZero)}
            if moving and is_quantized(arg):
                values = functools.partial(_values, arg)
                args[index], tangents[index] = _jvp(values, jax.tree.leaves(arg), moving)
            elif moving:
                tangents[index] = given
        results, result_tangents = _accelerated(rewriter, _jvp)(step.bind, args, tangents)
        return _dense(results), _dense(result_tangents)

    function = jax.custom_jvp(call)
    function.defjvp(rule, symbolic_zeros=True)
    return function


def _with_vjp(rewriter: Rewriter, step: Step, call: Callable[..., Any], tree: Any) -> Any:
    def vjp(args: list[Any], moving: list[int]) -> tuple[list[Any], Any]:
        return jax.vjp(_of_some(step.bind, args), {x: args[x] for x in moving})

    def forward(*leaves: Any) -> tuple[list[Any], Any]:
        args = tree.unflatten([leaf.value for leaf in leaves])
        moving, to_leaves = [], {}
        for index, flags in enumerate(tree.unflatten([leaf.perturbed for leaf in leaves])):
            arg, is_perturbed = args[index], any(jax.tree.leaves(flags))
            if is_perturbed and is_quantized(arg):
                values = functools.partial(_values, arg)
                args[index], to_leaves[index] = jax.vjp(values, *jax.tree.leaves(arg))
            # Every array, since JAX may pair one call's residuals with another's backward rule.
            is_array = index >= step.params["num_consts"] and not is_quantized(arg)
            if is_perturbed or (is_array and dtypes.is_inexact(arg.dtype)):
                moving.append(index)
        results, pull = _accelerated(rewriter, vjp)(args, moving)
        return _dense(results), (pull, to_leaves)

    def backward(residuals: Any, cotangents: list[Any]) -> tuple[Any, ...]:
        pull, to_leaves = residuals
        arrays = [
            ad.instantiate_zeros(ad.Zero(x.aval)) if isinstance(x, SymbolicZero) else x
            for x in cotangents
        ]
        (found,) = _accelerated(rewriter, pull)(arrays)
        leaves: list[Any] = []
        for index, arg in enumerate(tree.children()):
            if index in to_leaves:
                leaves += to_leaves[index](found[index])
            else:
                leaves += _dense([found.get(index)]) * arg.num_leaves
        return tuple(leaves)

    function = jax.custom_vjp(call)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function


def _of_some(fn: Callable[..., Any], args: Sequence[Any]) -> Callable[[dict[int, Any]], Any]:
    """`fn` as a function of some of its arguments, by position. The others are these."""
    return lambda given: fn(*(given.get(index, arg) for index, arg in enumerate(args)))


def _jvp(fn: Callable[..., Any], args: Sequence[Any], tangents: dict[int, Any]) -> tuple[Any, Any]:
    """Along only the arguments that have a tangent."""
    return jax.jvp(_of_some(fn, args), ({index: args[index] for index in tangents},), (tangents,))


RULES = dict.fromkeys(compat.CUSTOM_RULES, _custom_call)
