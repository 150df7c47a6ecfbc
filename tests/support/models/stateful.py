"""Checks on NNX models, which change as they run."""

import jax
import jax.numpy as jnp

from tools.fuzz.oracles.bound import assert_result_as_accurate_as_plain


def state_of(nnx, *nodes):
    def as_numbers(leaf):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(leaf) if is_key else leaf

    return jax.tree.map(as_numbers, nnx.state(nodes))


def assert_like_plain(nnx, got, fn, model, x):
    """`got` stands for `fn(model, x)`, which may change its copy of the model."""
    graph, state = nnx.split(model)
    assert_result_as_accurate_as_plain(
        got, lambda state, x: fn(nnx.merge(graph, state, copy=True), x), state, x
    )
