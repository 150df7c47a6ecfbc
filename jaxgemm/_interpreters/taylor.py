"""`jet`: each term of a product's series is a sum of our products. What follows it is JAX's.

A rule takes the operands and, for each, its Taylor coefficients from the first on.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Primitive, primitives

from jaxgemm._accelerate.calls.defined import run_solver, solver_p
from jaxgemm._base import compat, dtypes
from jaxgemm._base.tracing import Arrays
from jaxgemm._explain.advice import advises_p
from jaxgemm._interpreters.definitions import evaluate, traced
from jaxgemm._kinds.conv.reference import fallback_p
from jaxgemm._kinds.ragged.rows import move_rows_p
from jaxgemm._primitives import siblings
from jaxgemm._primitives.presplit import presplit_p
from jaxgemm._primitives.primitive import multiply, product_p
from jaxgemm._product import dequantization
from jaxgemm._product.curves import chain_rule, chain_rule_p
from jaxgemm._product.product import Product
from jaxgemm._product.steps.residual import times_beta_p
from jaxgemm._quant.decoding import dequantizes_p
from jaxgemm._quant.fp8_rounding import round_to_fp8_p
from jaxgemm._route.reasons import Dequantizes

Series = Sequence[Sequence[jax.Array]]


def register(module: Any) -> None:
    rules = module.jet_rules
    through = functools.partial(_through, module.jet)
    rules[product_p] = functools.partial(_product, through)
    rules[fallback_p] = functools.partial(_bilinear, fallback_p)
    rules[siblings.siblings_p] = functools.partial(through, siblings.apart)
    rules[presplit_p] = functools.partial(_constant, presplit_p)
    rules[solver_p] = functools.partial(through, run_solver)
    rules[move_rows_p] = _move_rows
    rules[times_beta_p] = _times_beta
    rules[chain_rule_p] = functools.partial(_chain_rule, through)
    rules[dequantizes_p] = lambda codes, series, **params: (
        dequantizes_p.bind(*codes, **params),
        series[0],
    )
    rules[advises_p] = lambda values, series, **params: (advises_p.bind(**params), [])
    rules[round_to_fp8_p] = functools.partial(_constant, round_to_fp8_p)
    # The derivative of an activation holds a checkpoint, where that of the plain one holds none.
    rules.setdefault(primitives.remat_p, functools.partial(through, primitives.remat_p.bind))


def _moves(value: jax.Array) -> bool:
    """jet fills every series with zeros, also for integers, and for a type that has no zero."""
    dtype = jax.typeof(value).dtype
    return dtypes.is_inexact(dtype) and dtype != dtypes.E8M0


class _Moving(NamedTuple):
    value: jax.Array
    terms: Sequence[jax.Array]


def _through(
    jet: Callable[..., Any], fn: Callable[..., Any], values: Arrays, series: Series, **params: Any
) -> tuple[Arrays, Series]:
    """The rule for a primitive that means `fn`.

    It goes an equation at a time, since the zeros that jet would give a constant are not sharded.
    """

    def joined(values: Arrays, series: Series) -> list[Any]:
        return [_Moving(*x) if _moves(x[0]) else x[0] for x in zip(values, series, strict=True)]

    def parted(operands: Sequence[Any]) -> tuple[Arrays, Series]:
        order = len(series[0])
        moving = [x if isinstance(x, _Moving) else _still(x, order) for x in operands]
        return tuple(x.value for x in moving), [list(x.terms) for x in moving]

    def apply(eqn: JaxprEqn, *operands: Any) -> list[Any]:
        bind = functools.partial(compat.bind, eqn)
        if not any(isinstance(x, _Moving) for x in operands):
            return bind(*operands)
        return joined(*jet(bind, *parted(operands), factorial_scaled=False))

    body = traced(fn, values, params)
    return parted(evaluate(body, joined(values, series), apply))


def _still(value: jax.Array, order: int) -> _Moving:
    return _Moving(value, [jnp.zeros_like(value)] * order)


def _constant(primitive: Primitive, values: Arrays, series: Series, **params: Any) -> Any:
    results = primitive.bind(*values, **params)
    return results, [_still(result, len(series[0])).terms for result in results]


def _cauchy_product(
    times: Callable[[jax.Array, jax.Array], jax.Array], values: Arrays, series: Series
) -> list[jax.Array]:
    """The coefficients of `times(a, b)` from the first on, for the first two operands."""
    a, b = ([x, *terms] if _moves(x) else [x] for x, terms in zip(values[:2], series, strict=False))

    def coefficient(order: int) -> jax.Array:
        pairs = [(x, b[order - i]) for i, x in enumerate(a) if 0 <= order - i < len(b)]
        return functools.reduce(jnp.add, (times(*pair) for pair in pairs))

    return [coefficient(order + 1) for order in range(len(series[0]))]


def _bilinear(primitive: Primitive, values: Arrays, series: Series, **params: Any) -> Any:
    """Any operands after the first two are group sizes."""
    if not any(map(_moves, values[:2])):
        return _constant(primitive, values, series, **params)

    def times(a: jax.Array, b: jax.Array) -> jax.Array:
        return primitive.bind(a, b, *values[2:], **params)[0]

    return [times(*values[:2])], [_cauchy_product(times, values, series)]


def _product(through: Callable[..., Any], values: Arrays, series: Series, **params: Any) -> Any:
    if params["product"].steps or params["product"].encoding:
        return through(_in_steps, values, series, **params)
    return _bilinear(product_p, values, series, **params)


def _in_steps(*values: jax.Array, product: Product, out_sharding: Any) -> Arrays:
    """As bare products of plain arrays, and then the epilogue."""
    operands = product.named(values)
    return product.in_two_passes(operands, lambda *x: multiply(*_decoded(*x), out_sharding))


def _decoded(
    product: Product, operands: Mapping[str, jax.Array]
) -> tuple[Product, Mapping[str, jax.Array]]:
    """jet does not tell a constant scale from one that moves, so it must see the decoding."""
    # Neither of a pair is rounded to 16 bits.
    is_pair = product.is_scaled_pair
    for role in product.quantized_roles:
        dtype = dtypes.FLOAT32 if is_pair else dequantization.decoded_type(product, operands, role)
        value = dequantization.decode(product, operands, role, product.sizes(operands), dtype)
        product, operands = dequantization.with_wide_operand(product, operands, role, value)
        product = product.noting(Dequantizes.FOR_JET(role))
    return product, operands


def _chain_rule(through: Callable[..., Any], values: Arrays, series: Series, **params: Any) -> Any:
    (result,), (terms,) = through(chain_rule, values, series, **params)
    return result, terms


def _move_rows(values: Arrays, series: Series, **params: Any) -> tuple[jax.Array, Arrays]:
    result, *terms = (move_rows_p.bind(x, *values[1:], **params) for x in (values[0], *series[0]))
    return result, tuple(terms)


def _times_beta(values: Arrays, series: Series) -> Any:
    beta, c = values
    if not _moves(c):
        return _still(times_beta_p.bind(beta, c), len(series[0]))
    read = jnp.where((beta == 0) & ~jnp.isfinite(c), jnp.zeros_like(c), c)
    return times_beta_p.bind(beta, c), _cauchy_product(times_beta_p.bind, (beta, read), series)
