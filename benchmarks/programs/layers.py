"""Layers and losses that several programs share, in plain JAX."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.arrays import F32, Dense
from benchmarks.programs.definition import Function


def dense(layer: Dense, x: Array) -> Array:
    return x @ layer[0] + layer[1]


def mlp(layers: Sequence[Dense], x: Array, activation: Function = jnp.tanh) -> Array:
    for layer in layers[:-1]:
        x = activation(dense(layer, x))
    return dense(layers[-1], x)


def layer_norm(x: Array) -> Array:
    y = x.astype(F32)
    y = y - y.mean(-1, keepdims=True)
    return (y * lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)


def rms_norm(x: Array, gain: Array | int = 1) -> Array:
    y = x.astype(F32)
    return (y * lax.rsqrt(jnp.mean(y * y, -1, keepdims=True) + 1e-6)).astype(x.dtype) * gain


def rope(x: Array, positions: Array) -> Array:
    """Of `[batch, length, heads, features]`."""
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * 1e6 ** (-jnp.arange(half) / half)
    cos, sin, (a, b) = jnp.cos(angles), jnp.sin(angles), jnp.split(x.astype(F32), 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def mean_square(x: Array) -> Array:
    return jnp.square(x.astype(F32)).mean()


def cross_entropy(logits: Array, labels: Array) -> Array:
    import optax

    return optax.softmax_cross_entropy_with_integer_labels(logits.astype(F32), labels).mean()
