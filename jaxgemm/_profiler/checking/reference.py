"""A problem worked out in f64, with the error that each of its steps is allowed."""

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

import jaxgemm
from jaxgemm._profiler.checking import verification
from jaxgemm._profiler.problems.arrays import TYPES
from jaxgemm._profiler.problems.operand import values_of

if TYPE_CHECKING:
    from jaxgemm._profiler.problems.gemm import GemmProblem


def bounds(
    problem: "GemmProblem",
    *inputs: Any,
    strict: jax.Array,
    postscaled: jax.Array,
    rounds_gate: jax.Array,
) -> verification.Bounds:
    """The least and greatest correct value of each element. Needs 64-bit mode."""
    a, b, c, bias, up = problem.named(inputs)
    a, b = (_in_f64(problem, operand, postscaled) for operand in (a, b))
    epilogue, result = problem.epilogue, problem.c.element
    if result.is_integer:
        exact = int(problem.alpha) * _exact_product(problem, a, b).astype(jnp.int64)
        if c is not None:
            exact += int(problem.beta) * c.astype(jnp.int64)
        wrapped = epilogue.activate((exact if bias is None else exact + bias).astype(result.dtype))
        return verification.Bounds(wrapped, wrapped)

    addends = [(problem.beta, c), (1.0, bias)]
    terms = [factor * x.astype(jnp.float64) for factor, x in addends if x is not None]
    # A peer rounds between the steps of an epilogue.
    peer_error = verification.partial_sum_error(result) if epilogue else 0
    error = jnp.where(strict, 0, peer_error)
    d = verification.added(_estimate(problem, a, b, strict), terms, error)
    if epilogue.activation:
        d = verification.activated(d, epilogue.activation)
    if up is not None:
        gate = verification.rounded(d, result.dtype, where=rounds_gate | problem.is_mixed)
        d = verification.multiplied(
            gate, _estimate(problem, a, _in_f64(problem, up, postscaled), strict)
        )
    return verification.rounded_bounds(d, result.dtype)


def _exact_product(problem: "GemmProblem", a: jax.Array, b: jax.Array) -> jax.Array:
    """Exact for integers: 8-bit products summed over any K stay below 2^53."""
    return jnp.einsum(problem.subscripts, a, b, precision="highest")


def _estimate(
    problem: "GemmProblem", a: jax.Array, b: jax.Array, strict: jax.Array
) -> verification.Estimate:
    """Of `alpha * A @ B`."""
    product = _exact_product(problem, a, b)
    typical = problem.outer(jnp.linalg.norm, a, b) / math.sqrt(problem.k)
    return verification.Estimate(
        problem.alpha * product, slack_of_sums(problem, product, typical, strict)
    )


def slack_of_sums(
    problem: "GemmProblem", sums: jax.Array, typical: jax.Array, strict: jax.Array
) -> jax.Array:
    """`typical` is the size that the terms of each sum would reach with random signs."""
    drift = jnp.where(strict, 0, _peer_drift(problem))
    drift += verification.SCALING_ERROR * problem.is_scaled_pair
    drift += verification.accumulation_error(
        problem.a.element, problem.b.element, problem.sum_type, problem.k
    )
    return abs(problem.alpha) * drift * (2 * typical + jnp.abs(sums))


def _peer_drift(problem: "GemmProblem") -> float:
    """A peer may round partial sums and dequantized operands, and need not promote fp8 sums."""
    roundings = [problem.c.element]
    if _scales_the_sum(problem):
        roundings.append(problem.wide_type)
    if problem.is_scaled_pair:
        roundings.append(TYPES["bf16"])
    unpromoted = verification.short_sum_error(problem.k) if problem.is_fp8 else 0
    return unpromoted + max(map(verification.partial_sum_error, roundings))


def _in_f64(problem: "GemmProblem", operand: Any, postscaled: jax.Array) -> jax.Array:
    is_converted = problem.is_mixed or problem.is_scaled_pair
    values = _as_multiplied(problem, operand, postscaled) if is_converted else operand
    return values.astype(jnp.float64)


def _as_multiplied(problem: "GemmProblem", operand: Any, postscaled: jax.Array) -> jax.Array:
    """In f32. Each weight is rounded to the wide type, unless its scale waits for a sum."""
    exact = values_of(operand, jnp.float32)
    is_weight = problem.is_mixed and isinstance(operand, jaxgemm.QuantizedArray)
    if not is_weight or _scales_the_sum(problem):
        return jax.lax.optimization_barrier(exact)
    rounded = jax.lax.optimization_barrier(exact.astype(problem.wide_type.dtype))
    return jnp.where(postscaled, exact, rounded.astype(jnp.float32))


def _scales_the_sum(problem: "GemmProblem") -> bool:
    """Whether a mixed problem has a scale, and it is the same all along K."""
    return problem.scaling is not None and not problem.scaling.varies_along(problem.k)
