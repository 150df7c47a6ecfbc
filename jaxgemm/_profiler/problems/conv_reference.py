"""A convolution's bounds, from one f64 matrix product for each tap of its filter."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxgemm._profiler.checking import reference, verification

if TYPE_CHECKING:
    from jaxgemm._profiler.problems.conv import ConvProblem, Span


def bounds(
    problem: "ConvProblem", a: jax.Array, w: jax.Array, strict: jax.Array
) -> verification.Bounds:
    """A pixel that no tap meets must be exactly 0. Needs 64-bit mode."""
    a, w = (jnp.stack([x, x * x]) for x in (a.astype(jnp.float64), w.astype(jnp.float64)))
    exact, squares = jax.vmap(lambda a, w: _sum_over_taps(problem, a, w))(a, w)
    slack = reference.slack_of_sums(problem.gemm, exact, jnp.sqrt(squares), strict)
    estimate = verification.Estimate(exact, slack)
    return verification.rounded_bounds(estimate, problem.result.element.dtype)


def _sum_over_taps(problem: "ConvProblem", a: jax.Array, w: jax.Array) -> jax.Array:
    along_h, along_w = problem.spans

    def add_tap(tap: jax.Array, total: jax.Array) -> jax.Array:
        r, s = jnp.divmod(tap, along_w.taps)
        pixels = (slice(None), _met_by(r, along_h)[:, None], _met_by(s, along_w))
        if problem.is_dgrad:
            return total.at[pixels].add(a @ w[r, s].T, mode="drop")
        return total + a.at[pixels].get(mode="fill", fill_value=0) @ w[r, s]

    zeros = jnp.zeros(problem.result.shape, jnp.float64)
    total: jax.Array = jax.lax.fori_loop(0, along_h.taps * along_w.taps, add_tap, zeros)
    return total


def _met_by(tap: jax.Array, span: "Span") -> jax.Array:
    """For each output, the place of this tap in the image. Padding lies past its end."""
    places = jnp.arange(span.outputs) * span.stride + tap * span.dilation - span.padding[0]
    return jnp.where(places < 0, span.size, jnp.minimum(places, span.size))
