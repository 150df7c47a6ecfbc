"""A decoder layer in the style of Llama and Qwen, whose parts the programs vary."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.programs.arrays import BF16, Draws
from benchmarks.programs.definition import Function
from benchmarks.programs.layers import mean_square, rms_norm, rope

HEAD_WIDTH = 128

Weights = dict[str, Any]


class Widths(NamedTuple):
    model: int
    heads: int
    kv_heads: int
    mlp: int


TINY = Widths(256, 2, 1, 256)
QWEN_0_6B = Widths(1024, 16, 8, 3072)
QWEN_1_7B = Widths(2048, 16, 8, 6144)
LLAMA_1B = Widths(2048, 16, 8, 8192)
LLAMA_8B = Widths(4096, 32, 8, 14336)


def layer_weights(draw: Draws, widths: Widths, *stack: int) -> Weights:
    d, q, kv = widths.model, widths.heads * HEAD_WIDTH, widths.kv_heads * HEAD_WIDTH
    shapes = {"q": (d, q), "k": (d, kv), "v": (d, kv), "o": (q, d)}
    shapes |= {"gate": (d, widths.mlp), "up": (d, widths.mlp), "down": (widths.mlp, d)}
    matrices = {name: draw.matrix(*stack, *shape) for name, shape in shapes.items()}
    return matrices | {name: draw.gain(*stack, d) for name in ("norm1", "norm2")}


def random_layers(
    small: bool, widths: Widths, depth: int, tokens: tuple[int, int]
) -> tuple[list[Weights], Array]:
    """Layers in bf16, and their input."""
    if small:
        widths, depth, tokens = TINY, 2, (1, 128)
    draw = Draws(BF16)
    return [layer_weights(draw, widths) for _ in range(depth)], draw.normal(*tokens, widths.model)


def causal(q: Array, k: Array, v: Array) -> tuple[Array, None]:
    """cuDNN's on a GPU, where the program therefore has no products for attention."""
    implementation: Any = "cudnn" if jax.default_backend() == "gpu" else None
    attend = jax.nn.dot_product_attention
    return attend(q, k, v, is_causal=True, implementation=implementation), None


def swiglu(w: Weights, x: Array, dot: Function) -> Array:
    return dot(jax.nn.silu(dot(x, w["gate"])) * dot(x, w["up"]), w["down"])


def block(
    w: Weights,
    x: Array,
    positions: Array,
    attend: Function = causal,
    dot: Function = jnp.matmul,
    feed_forward: Function = swiglu,
) -> tuple[Array, Any]:
    """The new `x`, and the cache that `attend` returns beside its result."""
    h = rms_norm(x, w["norm1"])
    q, k, v = (dot(h, w[name]).reshape(*x.shape[:2], -1, HEAD_WIDTH) for name in "qkv")
    attended, cache = attend(rope(q, positions), rope(k, positions), v)
    x = x + dot(attended.reshape(*x.shape[:2], -1), w["o"])
    return x + feed_forward(w, rms_norm(x, w["norm2"]), dot), cache


def run_layers(layers: list[Weights], x: Array, **parts: Function) -> Array:
    """Unrolled, over whole sequences. `parts` are those of `block`."""
    for w in layers:
        x, _ = block(w, x, jnp.arange(x.shape[1]), **parts)
    return x


def layers_loss(layers: list[Weights], x: Array, **parts: Function) -> Array:
    return mean_square(run_layers(layers, x, **parts))
