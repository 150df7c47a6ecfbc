"""GPT-2 in plain JAX, without dropout. Nothing here knows of jaxgemm."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

Weights = dict[str, Any]


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    heads: int
    vocabulary: int
    positions: int


def random_weights(config: Config, key: jax.Array, dtype: Any) -> Weights:
    """With the layers stacked; `forward` takes a list of them."""
    width, keys = config.width, iter(jax.random.split(key, 10))

    def normal(*shape: int) -> jax.Array:
        return 0.02 * jax.random.normal(next(keys), shape, dtype)

    def linear(inputs: int, outputs: int) -> Weights:
        return {"w": normal(config.layers, inputs, outputs), "b": normal(config.layers, outputs)}

    def norm(*shape: int) -> Weights:
        return {"gain": jnp.ones(shape, dtype), "shift": jnp.zeros(shape, dtype)}

    return {
        "embedding": normal(config.vocabulary, width),
        "positions": normal(config.positions, width),
        "layers": {
            "attn_norm": norm(config.layers, width),
            "qkv": linear(width, 3 * width),
            "out": linear(width, width),
            "mlp_norm": norm(config.layers, width),
            "up": linear(width, 4 * width),
            "down": linear(4 * width, width),
        },
        "norm": norm(width),
    }


def forward(config: Config, weights: Weights, tokens: jax.Array) -> jax.Array:
    """The f32 logits of `[batch, length]` tokens."""
    batch, length = tokens.shape
    x = weights["embedding"][tokens] + weights["positions"][:length]
    for layer in weights["layers"]:
        qkv = _linear(layer["qkv"], _layer_norm(layer["attn_norm"], x))
        q, k, v = (y.reshape(batch, length, config.heads, -1) for y in jnp.split(qkv, 3, axis=-1))
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + _linear(layer["out"], attended.reshape(x.shape))
        hidden = jax.nn.gelu(_linear(layer["up"], _layer_norm(layer["mlp_norm"], x)))
        x = x + _linear(layer["down"], hidden)
    return (_layer_norm(weights["norm"], x) @ weights["embedding"].T).astype(jnp.float32)


def _linear(weights: Weights, x: jax.Array) -> jax.Array:
    return x @ weights["w"] + weights["b"]


def _layer_norm(weights: Weights, x: jax.Array) -> jax.Array:
    standardized = jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-5)
    return (standardized * weights["gain"] + weights["shift"]).astype(x.dtype)
