"""Rewrites functions that have custom derivative rules, and those rules when JAX asks for them.

A rule is written for arrays. So where an argument is quantized, the function gets a new rule over
the leaves, which applies JAX's own `jvp` or `vjp` to the old one, accelerated.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend import linear_util
from jax.interpreters import ad

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.calls import derivatives
from jaxgemm._accelerate.calls.closures import with_rules_as_called
from jaxgemm._accelerate.graph import Step
from jaxgemm._accelerate.state import call_keeping_state
from jaxgemm._base import dtypes
from jaxgemm._ops.trees import is_quantized

if TYPE_CHECKING:
    from jaxgemm._accelerate.rewriter import Rewriter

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
    params = step.eqn.primitive.get_bind_params(step.params)
    # The body is a jaxpr already. To trace it again would cost each level all those below it.
    functions = [body, *(_accelerated(rewriter, fn.call_wrapped) for fn in params["subfuns"][1:])]
    params["subfuns"] = tuple(
        linear_util.wrap_init(new, debug_info=old.debug_info)
        for new, old in zip(functions, params["subfuns"], strict=True)
    )
    return step.eqn.primitive.bind(*inputs, **params)


def _dense(results: Sequence[Any]) -> list[Any]:
    return [packed.dequantized(result, _RETURNED) for result in results]


def _values(array: Any, *leaves: Any) -> jax.Array:
    return packed.dequantized(jax.tree.unflatten(jax.tree.structure(array), leaves), _LEARNED)


def _with_jvp(rewriter: Rewriter, step: Step, call: Callable[..., Any], tree: Any) -> Any:
    def rule(leaves: Sequence[Any], leaf_tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        args, tangents = tree.unflatten(leaves), {}
        for index, (arg, given) in enumerate(zip(args, tree.unflatten(leaf_tangents), strict=True)):
            moving = derivatives.nonzero(jax.tree.leaves(given))
            if moving and is_quantized(arg):
                values = functools.partial(_values, arg)
                args[index], tangents[index] = derivatives.jvp(values, jax.tree.leaves(arg), moving)
            elif moving:
                tangents[index] = given
        results, result_tangents = _accelerated(rewriter, derivatives.jvp)(
            step.bind, args, tangents
        )
        return _dense(results), _dense(result_tangents)

    function = jax.custom_jvp(call)
    function.defjvp(rule, symbolic_zeros=True)
    return function


def _with_vjp(rewriter: Rewriter, step: Step, call: Callable[..., Any], tree: Any) -> Any:
    def vjp(args: list[Any], moving: list[int]) -> tuple[list[Any], Any]:
        return jax.vjp(derivatives.of_some(step.bind, args), {x: args[x] for x in moving})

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


RULES = {"custom_jvp_call": _custom_call, "custom_vjp_call": _custom_call}
