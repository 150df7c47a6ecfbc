"""Rewrites JAX's linear calls, which hold a function beside its transpose.

JAX has transposed a solve's operator before it gets here, and transposes a call by swapping its
functions. So what is folded in them is at most differentiated and mapped, as any product is.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.graph import Step
from jaxgemm._accelerate.traced import Rewriter
from jaxgemm._base import compat
from jaxgemm._ops.trees import is_quantized

_TRANSPOSED = "a linear solve or a linear_call is transposed with respect to it"


def _rewritten(rewriter: Rewriter, jaxpr: Any, first: Sequence[Any]) -> tuple[Any, list[Any]]:
    """For these first arguments: the jaxpr, and the constants that it takes before their leaves."""
    given = itertools.zip_longest(first, jaxpr.in_avals)
    args = [x if is_quantized(x) else aval for x, aval in given]
    closed = rewriter.rewrite(jaxpr, args, range(len(jaxpr.out_avals))).closed
    return compat.closed_form(compat.with_constants_as_inputs(closed)), closed.consts


def _vectors(values: Sequence[Any]) -> list[Any]:
    return [packed.dequantized(value, _TRANSPOSED) for value in values]


def _linear_solve(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    """Its operator, its solver and their transposes each have constants of their own."""
    old, lengths = step.params["jaxprs"], step.params["const_lengths"]
    remaining, jaxprs, groups = iter(inputs), [], []
    for jaxpr, length in zip(old, lengths, strict=True):
        own = list(itertools.islice(remaining, length))
        jaxpr, consts = (None, []) if jaxpr is None else _rewritten(rewriter, jaxpr, own)
        jaxprs.append(jaxpr)
        groups.append([*consts, *jax.tree.leaves(own)])
    return step.bind(
        *itertools.chain(*groups),
        *_vectors(list(remaining)),
        jaxprs=type(old)(*jaxprs),
        const_lengths=type(lengths)(*map(len, groups)),
    )


def _linear_call(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    params = step.params
    first, second = params["num_callee_consts"], params["num_callee_consts"] + params["num_res"]
    own, residuals = jax.tree.leaves(inputs[:first]), jax.tree.leaves(inputs[first:second])
    callee, consts = _rewritten(rewriter, params["callee"], inputs[:second])
    types = jax.tree.map(jax.typeof, inputs[first:second])

    def transpose_thunk() -> tuple[Any, list[Any]]:
        jaxpr, given = params["transpose_thunk"]()
        given = list(map(rewriter.value_of, given))
        transpose, consts = _rewritten(rewriter, jaxpr, [*given, *types])
        return transpose, [*consts, *jax.tree.leaves(given)]

    return step.bind(
        *consts,
        *own,
        *residuals,
        *_vectors(inputs[second:]),
        callee=callee,
        transpose_thunk=transpose_thunk,
        num_callee_consts=len(consts) + len(own),
        num_res=len(residuals),
    )


RULES = {"custom_linear_solve": _linear_solve, "linear_call": _linear_call}
