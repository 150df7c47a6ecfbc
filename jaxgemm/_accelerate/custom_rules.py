"""Rewrites functions that have custom derivative rules, and those rules when JAX asks for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jax.extend import linear_util

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.graph import Step
from jaxgemm._accelerate.state import call_keeping_state

if TYPE_CHECKING:
    from jaxgemm._accelerate.rewriter import Rewriter


def _accelerated(rewriter: Rewriter, fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: call_keeping_state(rewriter.call, fn, args, {})


def _custom_call(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    inputs = [packed.dequantized(x, "it is an argument of a custom rule") for x in inputs]
    params = step.eqn.primitive.get_bind_params(step.params)
    params["subfuns"] = tuple(
        linear_util.wrap_init(_accelerated(rewriter, fn.call_wrapped), debug_info=fn.debug_info)
        for fn in params["subfuns"]
    )
    return step.eqn.primitive.bind(*inputs, **params)


RULES = {"custom_jvp_call": _custom_call, "custom_vjp_call": _custom_call}
