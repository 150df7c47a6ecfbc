"""What our primitives compute, as functions that take their operands and parameters.

A ragged product has none, as no interpreter that reads these has a rule for JAX's own.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Literal, Primitive

from jaxgemm._accelerate.calls.defined import run_solver, solver_p
from jaxgemm._base import compat
from jaxgemm._base.tracing import Arrays
from jaxgemm._explain.advice import advises_p
from jaxgemm._kinds.conv.reference import convolve_as_lax, fallback_p
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._kinds.ragged.rows import move_rows, move_rows_p
from jaxgemm._primitives import siblings
from jaxgemm._primitives.presplit import in_doubt, presplit_p
from jaxgemm._primitives.primitive import product_p
from jaxgemm._product.curves import chain_rule, chain_rule_p
from jaxgemm._product.product import Product
from jaxgemm._product.reference import on_xla
from jaxgemm._product.steps.residual import times_beta, times_beta_p
from jaxgemm._quant.decoding import dequantizes_p
from jaxgemm._quant.fp8_rounding import round_to_fp8_p
from jaxgemm._quant.rounding import round_on_xla

# Its results always come in a sequence.
Definition = Callable[..., Any]


def definitions(platform: str) -> dict[Primitive, Definition]:
    """Each binds JAX's primitives, or simpler ones of ours."""

    def product(*values: jax.Array, product: Product, out_sharding: Any) -> Arrays:
        if isinstance(product, RaggedProduct):
            raise NotImplementedError("This interpreter has no rule for a ragged product.")
        return on_xla(
            product, product.named(values), platform, None if product.encoding else out_sharding
        )

    def fallback(x: jax.Array, w: jax.Array, *, fallback: Any, **params: Any) -> Arrays:
        return convolve_as_lax(x, w, params, platform)

    table: dict[Primitive, Definition] = {
        product_p: product,
        siblings.siblings_p: siblings.apart,
        presplit_p: in_doubt,
        solver_p: run_solver,
        fallback_p: fallback,
        times_beta_p: lambda beta, c: [times_beta(beta, c)],
        chain_rule_p: lambda *values, **params: [chain_rule(*values, **params)],
        move_rows_p: lambda *values, **params: [move_rows(*values, **params)],
        dequantizes_p: lambda codes, **_: [codes],
        advises_p: lambda **_: [],
        round_to_fp8_p: lambda x, options, **params: round_on_xla(x, **params),
    }
    return {primitive: _inlined(definition) for primitive, definition in table.items()}


# The parameter that holds the body of each kind of call.
_BODIES = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def _inlined(fn: Callable[..., Any]) -> Callable[..., list[Any]]:
    """`fn` as the primitives within its calls. It takes arrays, and static keywords.

    jet and sparsify fail on a function with a custom derivative, such as an activation of ours.
    """
    return lambda *values, **params: evaluate(traced(fn, values, params), values, compat.bind)


def traced(fn: Callable[..., Any], values: Sequence[Any], params: dict[str, Any]) -> Any:
    return jax.make_jaxpr(functools.partial(fn, **params))(*map(jax.typeof, values))


def evaluate(body: Any, arguments: Sequence[Any], apply: Callable[..., list[Any]]) -> list[Any]:
    """`apply(eqn, *operands)` gives the results of each equation that is not a call."""
    closed = compat.closed_form(body)
    jaxpr, consts = closed.jaxpr, closed.consts
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*consts, *arguments), strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        with eqn.ctx.manager:
            if name := _BODIES.get(eqn.primitive.name):
                results = evaluate(eqn.params[name], read(eqn.invars), apply)
            else:
                results = apply(eqn, *read(eqn.invars))
        values.update(zip(eqn.outvars, results, strict=True))
    return read(jaxpr.outvars)
