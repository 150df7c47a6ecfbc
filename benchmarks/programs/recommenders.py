"""Ranking and retrieval."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.programs.arrays import F32, Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import mlp


@program("dlrm", "Gradients of a DLRM with 26 embeddings of 128, on 16384 clicks in f32")
def dlrm(small: bool) -> Setup:
    batch, tables, rows, width = (4, 3, 10, 8) if small else (16384, 26, 10_000, 128)
    pairs = np.triu_indices(tables + 1, 1)

    def loss(params: Any, counts: Array, categories: Array, clicked: Array) -> Array:
        embeddings, bottom, top = params
        x = mlp(bottom, counts, jax.nn.relu)
        features = jnp.concatenate([x[:, None], embeddings[jnp.arange(tables), categories]], 1)
        interactions = (features @ features.mT)[:, *pairs]
        logits = mlp(top, jnp.concatenate([x, interactions], 1), jax.nn.relu)[:, 0]
        return jnp.mean(jax.nn.softplus(logits) - clicked * logits)

    draw = Draws()
    params = (
        draw.normal(tables, rows, width, scale=0.1),
        draw.mlp(13, 4 * width, 2 * width, width),
        draw.mlp(width + len(pairs[0]), 8 * width, 8 * width, 4 * width, 2 * width, 1),
    )
    inputs = draw.normal(batch, 13), draw.integers(batch, tables, below=rows)
    clicked = draw.integers(batch, below=2).astype(F32)
    return Setup(loss, (params, *inputs, clicked), jax.value_and_grad)


@program(
    "alternating-least-squares",
    "The normal equations of 16384 users with 200 ratings each, at rank 64",
    held_out=True,
)
def alternating_least_squares(small: bool) -> Setup:
    users, rated, items, rank = (3, 5, 20, 4) if small else (16384, 200, 100_000, 64)

    def solve_users(factors: Array, seen: Array, ratings: Array) -> Array:
        rows, shared = factors[seen], 0.01 * factors.T @ factors + 0.1 * jnp.eye(rank)
        matrices = jnp.einsum("uri,urj->uij", rows, rows) + shared
        sides = jnp.einsum("uri,ur->ui", rows, ratings)
        return jax.vmap(lambda a, b: jax.scipy.linalg.solve(a, b, assume_a="pos"))(matrices, sides)

    draw = Draws()
    factors, seen = draw.normal(items, rank, scale=0.1), draw.integers(users, rated, below=items)
    return Setup(solve_users, (factors, seen, draw.normal(users, rated)))
