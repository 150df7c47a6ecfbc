"""Models of graphs and of molecules."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.arrays import BF16, Dense, Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import dense, layer_norm, mean_square, mlp
from benchmarks.programs.training import with_adam


@program(
    "message-passing",
    "An Adam step of 4 rounds of messages of 128, over 20011 nodes and 119873 edges",
    needs=("optax",),
)
def message_passing(small: bool) -> Setup:
    nodes, edges, width, depth = (7, 19, 8, 1) if small else (20_011, 119_873, 128, 4)

    def loss(params: Any, features: Array, ends: Array, targets: Array) -> Array:
        (encode_nodes, encode_edges, rounds, decode), (senders, receivers) = params, ends
        x = dense(encode_nodes, features)
        e = dense(encode_edges, features[senders, :3] - features[receivers, :3])
        for on_edges, on_nodes in rounds:
            ends_of_edges = jnp.concatenate([e, x[senders], x[receivers]], -1)
            e += layer_norm(mlp(on_edges, ends_of_edges, jax.nn.relu))
            received = jax.ops.segment_sum(e, receivers, nodes)
            x += layer_norm(mlp(on_nodes, jnp.concatenate([x, received], -1), jax.nn.relu))
        return mean_square(mlp(decode, x, jax.nn.relu) - targets)

    draw = Draws()
    rounds = [[draw.mlp(n * width, width, width) for n in (3, 2)] for _ in range(depth)]
    params = draw.dense(11, width), draw.dense(3, width), rounds, draw.mlp(width, width, 3)
    ends = draw.integers(2, edges, below=nodes)
    return with_adam(loss, params, draw.normal(nodes, 11), ends, draw.normal(nodes, 3))


@program(
    "triangle-updates",
    "4 outgoing and incoming triangle updates of a protein's 384 x 384 pairs, in bf16",
    held_out=True,
)
def triangle_updates(small: bool) -> Setup:
    residues, width, depth = (6, 8, 1) if small else (384, 128, 4)

    def update(w: list[Dense], pairs: Array, subscripts: str) -> Array:
        z = layer_norm(pairs)
        left, right = (jax.nn.sigmoid(dense(w[i], z)) * dense(w[i + 1], z) for i in (0, 2))
        triangles = layer_norm(jnp.einsum(subscripts, left, right))
        return pairs + jax.nn.sigmoid(dense(w[4], z)) * dense(w[5], triangles)

    def block(pairs: Array, w: list[Dense]) -> tuple[Array, None]:
        return update(w[6:], update(w[:6], pairs, "ikc,jkc->ijc"), "kjc,kic->ijc"), None

    draw = Draws(BF16)
    stack = [
        (draw.matrix(depth, width, width), draw.normal(depth, width, scale=0.02)) for _ in range(12)
    ]
    args = stack, draw.normal(residues, residues, width)
    return Setup(lambda stack, pairs: lax.scan(block, pairs, stack)[0], args)
