"""The Llama architecture in plain JAX. Nothing here knows of jaxgemm.

Matrices are `[in, out]`. The layers are either a list, which is unrolled, or one dict of stacked
arrays, which is scanned; a KV cache is arranged as its layers are.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

Weights = dict[str, Any]
Cache = dict[str, jax.Array]  # "k" and "v", each [batch, position, head, feature]


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    heads: int
    kv_heads: int
    mlp_width: int
    vocabulary: int
    tied_embeddings: bool = False
    rope_theta: float = 500_000.0
    norm_epsilon: float = 1e-5

    @property
    def head_width(self) -> int:
        return self.width // self.heads


def random_layers(config: Config, key: jax.Array, dtype: Any) -> Weights:
    """Stacked."""
    width, kv_width = config.width, config.kv_heads * config.head_width
    shapes = {
        "q": (width, width),
        "k": (width, kv_width),
        "v": (width, kv_width),
        "o": (width, width),
        "gate": (width, config.mlp_width),
        "up": (width, config.mlp_width),
        "down": (config.mlp_width, width),
    }
    keys = jax.random.split(key, len(shapes))
    matrices = {
        name: _random_matrix(key, (config.layers, *shape), shape[0], dtype)
        for key, (name, shape) in zip(keys, shapes.items(), strict=True)
    }
    norms = {name: jnp.ones((config.layers, width), dtype) for name in ("attn_norm", "mlp_norm")}
    return matrices | norms


def random_weights(config: Config, key: jax.Array, dtype: Any) -> Weights:
    keys, width = jax.random.split(key, 3), config.width
    weights = {
        "embedding": _random_matrix(keys[0], (config.vocabulary, width), width, dtype),
        "layers": random_layers(config, keys[1], dtype),
        "norm": jnp.ones(width, dtype),
    }
    if not config.tied_embeddings:
        weights["head"] = _random_matrix(keys[2], (width, config.vocabulary), width, dtype)
    return weights


def _random_matrix(key: jax.Array, shape: tuple[int, ...], fan_in: int, dtype: Any) -> jax.Array:
    return (jax.random.normal(key, shape, jnp.float32) * fan_in**-0.5).astype(dtype)


def empty_cache(config: Config, batch: int, length: int, dtype: Any) -> Cache:
    """Stacked."""
    shape = (config.layers, batch, length, config.kv_heads, config.head_width)
    return {name: jnp.zeros(shape, dtype) for name in "kv"}


def forward(
    config: Config, weights: Weights, tokens: jax.Array, cache: Any = None, start: Any = 0
) -> tuple[jax.Array, Any]:
    """The f32 logits of `[batch, length]` tokens from position `start` on, and the new cache."""
    x, cache = run_layers(config, weights["layers"], weights["embedding"][tokens], cache, start)
    head = weights["embedding"].T if config.tied_embeddings else weights["head"]
    return (_rms_norm(config, x, weights["norm"]) @ head).astype(jnp.float32), cache


def run_layers(
    config: Config, layers: Any, x: jax.Array, cache: Any, start: Any
) -> tuple[jax.Array, Any]:
    if isinstance(layers, list):
        caches = []
        for index, layer in enumerate(layers):
            x, updated = _layer(config, layer, x, cache and cache[index], start, ())
            caches.append(updated)
        return x, cache and caches

    # The cache is carried, not scanned, so that XLA updates it in place.
    def body(carry: Any, scanned: Any) -> tuple[Any, None]:
        (x, cache), (index, layer) = carry, scanned
        return _layer(config, layer, x, cache, start, (index,)), None

    return jax.lax.scan(body, (x, cache), (jnp.arange(config.layers), layers))[0]


def _layer(
    config: Config, w: Weights, x: jax.Array, cache: Cache | None, start: Any, slot: tuple[Any, ...]
) -> tuple[jax.Array, Cache | None]:
    """`slot` is the layer's index in a stacked cache, and empty if the cache is its own."""
    batch, length, _ = x.shape
    positions = start + jnp.arange(length)
    h = _rms_norm(config, x, w["attn_norm"])
    q, k, v = ((h @ w[name]).reshape(batch, length, -1, config.head_width) for name in "qkv")
    q, k = _rotate(config, q, positions), _rotate(config, k, positions)
    if cache is None:
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True)
    else:
        corner = (*slot, 0, start, 0, 0)
        cache = {
            name: jax.lax.dynamic_update_slice(cache[name], new[(None,) * len(slot)], corner)
            for name, new in [("k", k), ("v", v)]
        }
        k, v = cache["k"][slot], cache["v"][slot]
        visible = jnp.arange(k.shape[1]) <= positions[:, None]
        attended = jax.nn.dot_product_attention(q, k, v, mask=visible[None, None])
    x = x + attended.reshape(x.shape) @ w["o"]
    h = _rms_norm(config, x, w["mlp_norm"])
    return x + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"], cache


def _rms_norm(config: Config, x: jax.Array, gain: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    mean_square = jnp.mean(jnp.square(wide), axis=-1, keepdims=True)
    return (wide * jax.lax.rsqrt(mean_square + config.norm_epsilon)).astype(x.dtype) * gain


def _rotate(config: Config, x: jax.Array, positions: jax.Array) -> jax.Array:
    """RoPE, which pairs each feature in a head's first half with one in its second."""
    half = config.head_width // 2
    angles = positions[:, None, None] * config.rope_theta ** (-jnp.arange(half) / half)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x.astype(jnp.float32), 2, axis=-1)
    rotated = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(rotated, axis=-1).astype(x.dtype)
