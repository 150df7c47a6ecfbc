"""Inference in which attention is written as einsums."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.programs import transformer
from benchmarks.programs.arrays import BF16, F32, Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import rms_norm, rope
from benchmarks.programs.transformer import Weights, random_layers, run_layers


def _softmax(logits: Array, mask: Array, axis: int = -1) -> Array:
    return jax.nn.softmax(jnp.where(mask, logits.astype(F32), -1e30), axis).astype(BF16)


@program(
    "prefill-heads-last",
    "4 x 1024 tokens through 4 layers of Qwen3 0.6B, with scores as `BTKGH,BSKH->BTSKG`",
)
def prefill_heads_last(small: bool) -> Setup:
    def attend(q: Array, k: Array, v: Array) -> tuple[Array, None]:
        batch, length, kv_heads, width = k.shape
        q = q.reshape(batch, length, kv_heads, -1, width)
        logits = jnp.einsum("BTKGH,BSKH->BTSKG", q, k) * width**-0.5
        shares = _softmax(logits, jnp.tri(length, dtype=bool)[:, :, None, None], axis=2)
        return jnp.einsum("BTSKG,BSKH->BTKGH", shares, v), None

    args = random_layers(small, transformer.QWEN_0_6B, 4, (4, 1024))
    return Setup(functools.partial(run_layers, attend=attend), args)


@program(
    "prefill-gemma",
    "2 x 2048 tokens through 4 layers of Gemma 2 2B, whose gate and up are `[2, F, D]`",
    held_out=True,
)
def prefill_gemma(small: bool) -> Setup:
    batch, length, depth = (1, 16, 1) if small else (2, 2048, 4)
    d, heads, kv_heads, width, hidden = (32, 4, 2, 16, 64) if small else (2304, 8, 4, 256, 9216)

    def prefill(layers: list[Weights], x: Array) -> Array:
        positions = jnp.arange(length)
        for w in layers:
            h = rms_norm(x)
            q = rope(jnp.einsum("BTD,NDH->BTNH", h, w["q"]), positions) * width**-0.5
            k, v = jnp.einsum("BSD,CKDH->CBSKH", h, w["kv"])
            q = q.reshape(batch, length, kv_heads, -1, width)
            logits = 50 * jnp.tanh(jnp.einsum("BTKGH,BSKH->BTKGS", q, rope(k, positions)) / 50)
            shares = _softmax(logits, jnp.tri(length, dtype=bool)[:, None, None])
            h = jnp.einsum("BTKGS,BSKH->BTKGH", shares, v).reshape(batch, length, heads, width)
            x += rms_norm(jnp.einsum("BTNH,NHD->BTD", h, w["o"]))
            both = jnp.einsum("BTD,NFD->BTNF", rms_norm(x), w["gating"])
            x += rms_norm((jax.nn.gelu(both[:, :, 0]) * both[:, :, 1]) @ w["down"])
        return x

    draw = Draws(BF16)
    layers = [
        {
            "q": draw.matrix(heads, d, width),
            "kv": draw.matrix(2, kv_heads, d, width),
            "o": draw.matrix(heads, width, d),
            "gating": draw.matrix(2, d, hidden).mT,
            "down": draw.matrix(hidden, d),
        }
        for _ in range(depth)
    ]
    return Setup(prefill, (layers, draw.normal(batch, length, d)))


@program(
    "decode-latent-attention",
    "A token for 32 sequences of 4096, through the latent attention of 4 DeepSeek-V3 layers",
)
def decode_latent_attention(small: bool) -> Setup:
    batch, length, depth, d, heads = (2, 8, 1, 32, 2) if small else (32, 4096, 4, 7168, 128)
    q_rank, rank, width, rotary = (24, 16, 8, 4) if small else (1536, 512, 128, 64)

    def attend(w: Weights, x: Array, cache: Any, position: Array) -> tuple[Array, Any]:
        q = jnp.einsum("btr,hrq->bthq", rms_norm(x @ w["q_down"]), w["q_up"])
        new = x @ w["kv_down"]
        latents = cache[0].at[:, position].set(rms_norm(new[..., :rank]))
        keys = cache[1].at[:, position].set(rope(new[:, :, None, rank:], position)[:, :, 0])
        absorbed = jnp.einsum("bthq,hcq->bthc", q[..., :width], w["k_up"])
        logits = jnp.einsum("bthc,bsc->bhts", absorbed, latents)
        logits += jnp.einsum("bthr,bsr->bhts", rope(q[..., width:], position), keys)
        shares = _softmax(logits * (width + rotary) ** -0.5, jnp.arange(length) <= position)
        mixed = jnp.einsum("bhts,bsc->bthc", shares, latents)
        values = jnp.einsum("bthc,hcv->bthv", mixed, w["v_up"])
        return jnp.einsum("bthv,hvd->btd", values, w["o"]), [latents, keys]

    def step(caches: Any, layers: list[Weights], x: Array, position: Array) -> tuple[Any, Array]:
        updated = []
        for w, cache in zip(layers, caches, strict=True):
            y, new = attend(w, rms_norm(x), cache, position)
            x += y
            updated.append(new)
        return updated, x

    draw = Draws(BF16)
    shapes = {
        "q_down": (d, q_rank),
        "q_up": (heads, q_rank, width + rotary),
        "kv_down": (d, rank + rotary),
        "k_up": (heads, rank, width),
        "v_up": (heads, rank, width),
        "o": (heads, width, d),
    }
    layers = [{name: draw.matrix(*shape) for name, shape in shapes.items()} for _ in range(depth)]
    caches = [[draw.normal(batch, length, n) for n in (rank, rotary)] for _ in layers]
    args = caches, layers, draw.normal(batch, 1, d), jnp.array([length - 1])
    return Setup(step, args, donate_argnums=(0,), compared=lambda result: result[1])
