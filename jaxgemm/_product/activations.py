"""The activations and the gate on XLA's ops, and their derivatives."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgemm._base.tracing import Arrays

Activation = Callable[[jax.Array], jax.Array]

_SATURATED = 1024.0  # from here on each curve is 0 or 1, even in float64


def _times_curve(curve: Activation) -> Activation:
    """`x * curve(x)`, with no `inf * 0` in its value or in any derivative."""

    def activation(x: jax.Array) -> jax.Array:
        limit = lax.full_like(x, _SATURATED)  # of x's shape, as jet's rule for a minimum needs
        bounded = lax.min(limit, lax.max(-limit, x))
        return lax.select(x >= _SATURATED, x, bounded * curve(bounded))

    return activation


def _tanh_curve(x: jax.Array) -> jax.Array:
    # Equal to (1 + tanh(u)) / 2, which would cancel for negative x.
    return lax.logistic(2 * math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))


def _normal_curve(x: jax.Array) -> jax.Array:
    return 0.5 * lax.erfc(-math.sqrt(0.5) * x)


ACTIVATIONS: dict[str, Activation] = {
    "relu": jax.nn.relu,
    "gelu": _times_curve(_tanh_curve),
    "gelu_exact": _times_curve(_normal_curve),
    "silu": _times_curve(lax.logistic),
}


def _activated(name: str | None, x: jax.Array) -> jax.Array:
    return x if name is None else ACTIVATIONS[name](x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def activate(name: str | None, dtype: np.dtype, rounds_gate: bool, sums: Arrays) -> Arrays:
    """From the wide `(z,)` or `(gate, up)`: the result and then each of those, as `dtype`."""
    result = _activated(name, sums[0])
    if len(sums) == 2:
        result = (result.astype(dtype).astype(result.dtype) if rounds_gate else result) * sums[1]
    return tuple(x.astype(dtype) for x in (result, *sums))


@activate.defjvp
def _activate_jvp(
    name: str | None,
    dtype: np.dtype,
    rounds_gate: bool,
    primals: tuple[Arrays],
    tangents: tuple[Arrays],
) -> tuple[Arrays, Arrays]:
    results = activate(name, dtype, rounds_gate, *primals)
    rounded = [tangent.astype(dtype) for tangent in tangents[0]]
    return results, (result_tangent(name, results[1:], rounded), *rounded)


def result_tangent(
    name: str | None, saved: Sequence[jax.Array], tangents: Sequence[jax.Array | None]
) -> jax.Array:
    """From the saved `(z,)` or `(gate, up)` and their tangents, of which one may be None."""

    # Recomputed, so that the backward pass keeps what was saved, not f32 slopes.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def chain_rule(saved: Sequence[jax.Array], tangents: Sequence[jax.Array | None]) -> jax.Array:
        dtype = saved[0].dtype
        wide = np.dtype(np.float32) if dtype.itemsize < 4 else dtype
        (z, *up), (z_dot, *up_dot) = jax.tree.map(lambda x: x.astype(wide), (saved, tangents))
        terms = []
        if z_dot is not None:
            term = _times_slope(name, z, z_dot)
            terms.append(term * up[0] if up else term)
        if up and up_dot[0] is not None:
            terms.append(_activated(name, z) * up_dot[0])
        return functools.reduce(lax.add, terms).astype(dtype)

    return chain_rule(saved, tangents)


def _times_slope(name: str | None, z: jax.Array, tangent: jax.Array) -> jax.Array:
    if name is None:
        return tangent
    if name == "relu":  # a select, so that an infinite tangent stays out where z <= 0
        return lax.select(z > 0, tangent, jnp.zeros_like(z))
    _, slope = jax.jvp(ACTIVATIONS[name], (z,), (jnp.ones_like(z),))
    return slope * tangent
