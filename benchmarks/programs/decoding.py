"""Loops of whole decoding steps. Tokens are given, so that rounding cannot change the path."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

import jaxgemm
from benchmarks.programs import transformer
from benchmarks.programs.arrays import BF16, F32, Draws
from benchmarks.programs.definition import Function, Setup, program
from benchmarks.programs.layers import rms_norm
from benchmarks.programs.transformer import HEAD_WIDTH, TINY, Weights, Widths, block, layer_weights

_STEPS, _CACHE_LENGTH, _FIRST_POSITION = 16, 256, 200


def decoding(
    small: bool,
    widths: Widths,
    depth: int,
    batch: int,
    store: Function = lambda w: w,
    dot: Function = jnp.matmul,
) -> Setup:
    """`store` turns each matrix into what `dot` takes."""
    widths, depth, vocabulary = (TINY, 2, 304) if small else (widths, depth, 32768)
    draw = Draws(BF16)
    layers = [layer_weights(draw, widths) for _ in range(depth)]
    weights = {"layers": layers, "head": draw.matrix(widths.model, vocabulary)}
    weights = jax.tree.map(lambda w: store(w) if w.ndim == 2 else w, weights)
    caches = [draw.normal(2, batch, _CACHE_LENGTH, widths.kv_heads, HEAD_WIDTH) for _ in layers]

    def generate(weights: Weights, caches: list[Array], inputs: Array) -> Array:
        def step(carry: Any, x: Array) -> tuple[Any, Array]:
            (position, caches), updated = carry, []
            for w, cache in zip(weights["layers"], caches, strict=True):
                attend = functools.partial(_attend_to_cache, cache, position)
                x, new = block(w, x, position[None], attend, dot)
                updated.append(new)
            return (position + 1, updated), dot(rms_norm(x), weights["head"]).astype(F32).max(-1)

        return lax.scan(step, (jnp.int32(_FIRST_POSITION), caches), inputs)[1]

    return Setup(generate, (weights, caches, draw.normal(_STEPS, batch, 1, widths.model)))


def _attend_to_cache(
    cache: Array, position: Array, q: Array, k: Array, v: Array
) -> tuple[Array, Array]:
    cache = lax.dynamic_update_slice(cache, jnp.stack([k, v]), (0, 0, position, 0, 0))
    mask = (jnp.arange(_CACHE_LENGTH) <= position)[None, None, None]
    return jax.nn.dot_product_attention(q, cache[0], cache[1], mask=mask), cache


@jax.jit
def _int4(w: Array) -> jaxgemm.QuantizedArray:
    return jaxgemm.quantize(w, jnp.int4, block=(128, 1))


@program("decode-8b", "16 tokens of one sequence through 12 layers of Llama 3 8B")
def decode_8b(small: bool) -> Setup:
    return decoding(small, transformer.LLAMA_8B, 12, batch=1)


@program("decode-8b-int4", "As decode-8b, with int4 weights against plain bf16")
def decode_8b_int4(small: bool) -> Setup:
    return decoding(small, transformer.LLAMA_8B, 12, batch=1, store=_int4)


@program("decode-0.6b", "16 tokens of 4 sequences through 14 layers of Qwen3 0.6B")
def decode_0_6b(small: bool) -> Setup:
    return decoding(small, transformer.QWEN_0_6B, 14, batch=4)


@program(
    "decode-1.7b-int4",
    "As decode-0.6b for Qwen3 1.7B, with int4 weights against plain bf16",
    held_out=True,
    target=1.01,
)
def decode_1_7b_int4(small: bool) -> Setup:
    return decoding(small, transformer.QWEN_1_7B, 14, batch=4, store=_int4)
