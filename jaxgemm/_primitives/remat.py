"""Makes `jax.checkpoint` ask its policy about our products as it would about JAX's own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.ad_checkpoint import Offloadable, Saveable
from jax.extend.core import JaxprEqn, Primitive, Var
from jax.interpreters.partial_eval import partial_eval_jaxpr_custom_rules

from jaxgemm._primitives.primitive import product_p
from jaxgemm._product.product import Product

Split = tuple[JaxprEqn | None, JaxprEqn | None, list[bool], list[bool], list[Any]]


def _split(
    ask: Callable[..., Any],
    policy: Callable[..., Any],
    unknown: Sequence[bool],
    present: Sequence[bool],
    eqn: JaxprEqn,
) -> Split:
    """The equations of the forward and the backward pass, and the values that pass between them.

    The lists of flags say, for each output, whether only the backward pass has it, and whether
    that pass has it at all. `unknown` and `present` say the same of the inputs.
    """
    yes, no = [True] * len(eqn.outvars), [False] * len(eqn.outvars)
    needed = [x for x, has in zip(eqn.invars, present, strict=True) if not has]
    if any(unknown):
        return None, eqn, yes, yes, needed
    verdict = ask(policy, eqn)
    if isinstance(verdict, Offloadable):
        forward, backward = _offloaded(eqn, verdict)
        return forward, backward, no, yes, list(backward.invars)
    if verdict is True or verdict is Saveable:
        return eqn, None, no, no, []
    return eqn, eqn, no, yes, needed


def _verdict(policy: Callable[..., Any], eqn: JaxprEqn) -> Any:
    product: Product = eqn.params["product"]
    operands = product.named(atom.aval for atom in eqn.invars)
    primitive, params = product.as_lax(operands, eqn.params["out_sharding"])
    return policy(primitive, operands["a"], operands["b"], **params)


def _offloaded(eqn: JaxprEqn, verdict: Offloadable) -> tuple[JaxprEqn, JaxprEqn]:
    """A rule gives one equation a pass, so the product and its copy share a call."""

    def product_and_copy(*operands: jax.Array) -> list[jax.Array]:
        results = eqn.primitive.bind(*operands, **eqn.params)
        return [*results, *jax.device_put(results, _space(verdict.dst))]

    def reload(*copies: jax.Array) -> Any:
        return jax.device_put(copies, _space(verdict.src))

    forward = as_call(eqn, product_and_copy, eqn.invars)
    copies = [Var(var.aval) for var in forward.outvars[len(eqn.outvars) :]]
    backward = as_call(eqn, reload, copies)
    return forward.replace(outvars=[*eqn.outvars, *copies]), backward.replace(outvars=eqn.outvars)


def as_call(eqn: JaxprEqn, fn: Callable[..., Any], inputs: Sequence[Any]) -> JaxprEqn:
    """One equation that applies `fn` to these variables, in the context of `eqn`."""
    with eqn.ctx.manager:
        (call,) = jax.make_jaxpr(jax.jit(fn))(*(atom.aval for atom in inputs)).eqns
    return call.replace(invars=list(inputs), source_info=eqn.source_info)


def _space(memory_kind: str) -> Any:
    return jax.memory.Space.Device if memory_kind == "device" else jax.memory.Space.Host


def register(primitive: Primitive, ask: Callable[..., Any]) -> None:
    """`ask(policy, eqn)` gives the policy's answer for the JAX primitive that it stands for."""
    partial_eval_jaxpr_custom_rules[primitive] = functools.partial(_split, ask)


register(product_p, _verdict)
